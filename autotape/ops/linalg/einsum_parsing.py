"""Turns the arguments of `einsum` into one label for each axis."""

import collections
import re
import string
from collections.abc import Sequence
from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.ops.arguments import integer

# The axes under an ellipsis are labelled "0", "1" and so on, from the right.
Labels = tuple[str, ...]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and operands of a call such as `einsum(x, [0, 1], y, [1], [0])`."""

    def letter(label: Any) -> str:
        if label is ...:
            return "..."
        if not 0 <= integer("einsum", label) < len(_LETTERS):
            raise InvalidArgumentError(f"einsum got the label {label}. Use labels from 0 to 51.")
        return _LETTERS[label]

    if len(arguments) < 2:
        raise InvalidArgumentError('einsum needs subscripts and operands, as in einsum("ij", x).')
    subscripts = ",".join("".join(map(letter, labels)) for labels in arguments[1::2])
    if len(arguments) % 2:
        subscripts += "->" + "".join(map(letter, arguments[-1]))
    return subscripts, arguments[:-1:2]


def _split(term: str) -> tuple[str, ...]:
    match = _TERM.fullmatch(term)
    if match is None:
        raise InvalidArgumentError(
            f"einsum cannot read {term!r}. Use letters and at most one '...' for each operand."
        )
    return match.groups()


def _unnamed(count: int) -> Labels:
    return tuple(str(i) for i in reversed(range(count)))


def _operand_labels(term: str, ndim: int) -> Labels:
    before, dots, after = _split(term)
    extra = ndim - len(before + after)
    if extra < 0 or (extra and not dots):
        raise InvalidArgumentError(
            f"einsum got {term!r} for an operand of {ndim} dimensions. Give one letter to each "
            "axis, or use '...'."
        )
    return (*before, *_unnamed(extra), *after)


def parse(subscripts: str, ndims: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each operand, and of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ndims):
        raise InvalidArgumentError(
            f"einsum got {len(ndims)} operands for {subscripts!r}. Pass {len(terms)}."
        )
    inputs = list(map(_operand_labels, terms, ndims))
    counts = collections.Counter(label for labels in inputs for label in labels)
    batch = _unnamed(sum(label.isdigit() for label in counts))
    if not arrow:
        return inputs, (*batch, *sorted(c for c, n in counts.items() if n == 1 and c.isalpha()))
    before, dots, after = _split(right)
    output = (*before, *(batch if dots else ()), *after)
    if len(set(output)) != len(output) or not set(output) <= set(counts):
        raise InvalidArgumentError(
            f"einsum cannot make the output of {subscripts!r}. Use only the operands' letters, "
            "each at most once."
        )
    return inputs, output


def label_sizes(inputs: Sequence[Labels], shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """The size of each label. A size of 1 broadcasts between operands, but not within one."""
    sizes: dict[str, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        for label, size in zip(labels, shape, strict=True):
            known = sizes.get(label, 1)
            if size != shape[labels.index(label)] or (known != 1 and size not in (1, known)):
                raise InvalidArgumentError(
                    f"einsum got different sizes for {label if label.isalpha() else '...'!r} in "
                    f"the shapes {list(shapes)}. Give axes with one label the same size."
                )
            sizes[label] = size if known == 1 else known
    return sizes
