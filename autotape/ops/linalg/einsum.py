"""Einstein summation, as diagonals, sums and a sequence of products of two operands."""

import sys
from collections.abc import Callable, Collection, Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.gradients.core_ops import cast, sum_over, with_shape
from autotape.gradients.declare import op
from autotape.ir.caches import memoized
from autotape.ir.call import Call
from autotape.ir.forms import rules
from autotape.ir.forms.contraction import contraction
from autotape.ir.forms.conversion import on_operands_as
from autotape.ir.op import Form
from autotape.ir.spec import Spec, make_spec
from autotape.ops.elementwise.casts import astype, like
from autotape.ops.linalg.einsum_parsing import Labels, from_sublists, label_sizes, parse
from autotape.ops.shaping.diagonals import diagonal
from autotape.ops.shaping.shapes import permute_dims
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of

Term = tuple[Tensor, Labels]
_MOST_OPERANDS_FOR_FULL_SEARCH = 5


def _contracted(x: Spec, y: Spec, *, left: tuple, right: tuple, result: tuple) -> Spec:
    pairs = set(zip((*left, *right), x.shape + y.shape, strict=True))
    sizes, (dtype, weak) = dict(pairs), rules.promoted([x, y])
    rules.require(len(sizes) == len(pairs) and dtype.kind in "fc" and dtype.itemsize >= 4)
    rules.require(not (x.weak or y.weak))
    return make_spec(tuple([sizes[label] for label in result]), dtype, weak)


def _numpy_contraction(call: Call) -> Callable[..., Any]:
    function = contraction(*(spec.shape for spec in call.inputs), **call.attrs)
    return on_operands_as(call.outputs[0].dtype, function, call.inputs)


@op(
    "Contract",
    lambda g, y, left, right, result: contract(g, y, left=result, right=right, result=left),
    lambda g, x, left, right, result: contract(x, g, left=left, right=result, result=right),
    bilinear=True,
    form=Form(_contracted, _numpy_contraction),
)
def contract(
    x: Any,
    y: Any,
    *,
    left: tuple[Hashable, ...],
    right: tuple[Hashable, ...],
    result: tuple[Hashable, ...],
) -> Any:
    """A product in which each label has one size, and is once in at least two of the tuples."""
    return jnp.einsum(x, left, y, right, result)


@memoized("einsum plans", 1024)
def _plan(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> tuple[Any, ...]:
    inputs, output = parse(subscripts, [len(shape) for shape in shapes])
    sizes = label_sizes(inputs, shapes)
    if len(inputs) <= 2:
        return inputs, output, sizes, [(0, 1)] * (len(inputs) - 1)
    number = list(sizes).index
    arguments: list[Any] = []
    for labels in inputs:
        stand_in = np.broadcast_to(False, [max(sizes[label], 1) for label in labels])
        arguments += [stand_in, list(map(number, labels))]
    search = "optimal" if len(inputs) <= _MOST_OPERANDS_FOR_FULL_SEARCH else "greedy"
    path, _ = np.einsum_path(*arguments, list(map(number, output)), optimize=(search, sys.maxsize))
    return inputs, output, sizes, path[1:]


def _with_distinct_labels(x: Tensor, labels: Labels, sizes: dict[str, int]) -> Term:
    """Drops the axes that broadcast, and takes the diagonal of those that share a label."""
    labels = tuple(c for c, size in zip(labels, x.shape, strict=True) if size == sizes[c])
    x = with_shape(x, tuple(sizes[label] for label in labels))
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [i for i, label in enumerate(labels) if label == repeated[0]][:2]
        x = diagonal(x, 0, *pair)
        labels = (*(label for i, label in enumerate(labels) if i not in pair), repeated[0])
    return x, labels


def _summed(term: Term, kept: Collection[str]) -> Term:
    x, labels = term
    axes = tuple(i for i, label in enumerate(labels) if label not in kept)
    return (like(sum_over(x, axes), x) if axes else x), tuple(c for c in labels if c in kept)


def _product(first: Term, second: Term, kept: set[str]) -> Term:
    x, left = _summed(first, kept.union(second[1]))
    y, right = _summed(second, kept.union(left))
    shared = [label for label in left if label in right]
    result = tuple(label for label in dict.fromkeys((*shared, *left, *right)) if label in kept)
    return contract(x, y, left=left, right=right, result=result), result


def einsum(*arguments: Any, dtype: Any = None, optimize: Any = True) -> Tensor:
    """NumPy's Einstein summation.

    Args:
        *arguments: The subscripts and then the operands, or each operand and a list of integer
            labels in turn.
        dtype: The dtype to compute in.
        optimize: Ignored. Operands are multiplied in pairs, in an order chosen to be cheap.

    >>> at.einsum("bij,bj->bi", at.ones((5, 2, 3)), at.ones((5, 3))).shape
    (5, 2)
    """
    if arguments and isinstance(arguments[0], str):
        subscripts, operands = arguments[0], list(arguments[1:])
    else:
        subscripts, given = from_sublists(arguments)
        operands = list(given)
    tensors = [to_tensor(x) if dtype is None else astype(x, dtype) for x in operands]
    inputs, output, sizes, path = _plan(subscripts, tuple(x.shape for x in tensors))
    if len({x.dtype for x in tensors}) > 1:  # Before any operand is summed in a narrower dtype
        common = jnp.result_type(*(spec_of(x).abstract() for x in tensors))
        tensors = [x if x.dtype == common else cast(x, common) for x in tensors]
    terms = [_with_distinct_labels(x, own, sizes) for x, own in zip(tensors, inputs, strict=True)]
    for group in path:
        term, *others = reversed([terms.pop(i) for i in sorted(group, reverse=True)])
        while others:
            other = others.pop()
            term = _product(term, other, set(output).union(*(t[1] for t in terms + others)))
        terms.append(term)
    x, labels = _summed(terms[0], output)
    return x if labels == output else permute_dims(x, [labels.index(label) for label in output])
