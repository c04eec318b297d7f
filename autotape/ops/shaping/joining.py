"""Ops that join several tensors into one."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import CONCAT
from autotape.gradients.declare import add_rule
from autotape.ir.spec import Spec
from autotape.ops.arguments import one_axis
from autotape.ops.axes import span
from autotape.ops.indexing.index_parsing import parse_index
from autotape.ops.indexing.slices import read_slice
from autotape.ops.shaping.shapes import ravel
from autotape.runtime.dispatch import STACK, to_tensor
from autotape.runtime.tensor import Tensor


def tensors_of(name: str, arrays: Iterable[Any]) -> list[Tensor]:
    parts = [part if type(part) is Tensor else to_tensor(part) for part in arrays]
    if not parts:
        raise InvalidArgumentError(f"{name} got no tensors. Pass at least one.")
    return parts


def _stack_gradient(g: Tensor, axis: int, wanted: Sequence[bool]) -> list[Any]:
    box, offsets, *_ = parse_index(g.shape, (*[slice(None)] * axis, 0))
    if not offsets:  # There is only one part.
        return [read_slice(g, box=box)]
    return [read_slice(g, i, box=box) if want else None for i, want in enumerate(wanted)]


def _concat_gradient(
    g: Tensor, parts_spec: Sequence[Spec], axis: int, wanted: Sequence[bool]
) -> list[Any]:
    ends = itertools.accumulate((spec.shape[axis] for spec in parts_spec), initial=0)
    pairs = zip(itertools.pairwise(ends), wanted, strict=True)
    return [span(g, axis, *bounds) if want else None for bounds, want in pairs]


_concat = add_rule(CONCAT, joint=_concat_gradient, holomorphic=False)


def concat(arrays: Iterable[Any], /, axis: int | None = 0) -> Tensor:
    """The tensors joined along an existing axis; with `axis=None`, flattened first.

    Args:
        arrays, axis: Their shapes may differ only along `axis`.

    >>> at.concat([at.zeros(2), at.ones(1)])
    Tensor([0., 0., 1.], shape=(3,), dtype=float32)
    """
    parts = tensors_of("concat", arrays)
    if axis is None:
        return _concat(*map(ravel, parts), axis=0)
    return _concat(*parts, axis=one_axis("concat", axis, parts[0].ndim))


_stack = add_rule(STACK, joint=_stack_gradient, holomorphic=False)


def stack(arrays: Iterable[Any], /, axis: int = 0) -> Tensor:
    """The tensors joined along a new axis.

    Args:
        arrays, axis: Tensors of one shape, and the new axis's position.

    >>> at.stack([at.arange(2), at.arange(2)], axis=1).tolist()
    [[0, 0], [1, 1]]
    """
    parts = tensors_of("stack", arrays)
    axis = one_axis("stack", axis, parts[0].ndim + 1)
    return _stack(*parts, axis=axis)
