"""NumPy's stacking and splitting families."""

import itertools
from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.ops.arguments import integer, integers
from autotape.ops.axes import on_axis, with_axis
from autotape.ops.shaping.joining import concat, tensors_of
from autotape.ops.shaping.shapes import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    ndim,
    reshape,
    shape,
    with_rank,
)
from autotape.runtime.tensor import Tensor


def vstack(arrays: Any, /) -> Tensor:
    """The tensors joined as rows."""
    return concat(map(atleast_2d, arrays))


def hstack(arrays: Any, /) -> Tensor:
    """The tensors joined along axis 1, or end to end if they are vectors."""
    parts = tensors_of("hstack", map(atleast_1d, arrays))
    return concat(parts, int(parts[0].ndim > 1))


def dstack(arrays: Any, /) -> Tensor:
    """The tensors joined along axis 2."""
    return concat(map(atleast_3d, arrays), 2)


def column_stack(arrays: Any, /) -> Tensor:
    """The tensors joined along axis 1, with vectors as columns."""
    return concat([x if ndim(x) > 1 else atleast_2d(x).T for x in arrays], 1)


def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    """`arr` followed by `values` along `axis`, or both flattened."""
    return concat([arr, values], axis)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along `axis`."""
    x, axis = with_axis("unstack", x, axis)
    return tuple(on_axis(x, axis, i) for i in range(x.shape[axis]))


def _split(x: Any, sections: Any, axis: int, equal: bool) -> list[Tensor]:
    x, axis = with_axis("split", x, axis)
    size = x.shape[axis]
    if ndim(sections):
        cuts = [0, *integers("split", sections), size]
    else:
        count = integer("split", sections)
        if count < 1 or (equal and size % count):
            raise InvalidArgumentError(
                f"Cannot split size {size} into {count} parts. Use a positive count that divides "
                "it, or array_split for unequal parts."
            )
        cuts = [i * (size // count) + min(i, size % count) for i in range(count + 1)]
    return [on_axis(x, axis, slice(*ends)) for ends in itertools.pairwise(cuts)]


def split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`x` cut at the given indices, or into that many equal parts.

    Args:
        x, axis: The tensor, and the axis to cut.
        indices_or_sections: A list of positions, or a count that divides the axis.

    >>> [part.tolist() for part in at.split(at.arange(4), [1])]
    [[0], [1, 2, 3]]
    """
    return _split(x, indices_or_sections, axis, equal=True)


def array_split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`split`, but the first parts may be one longer."""
    return _split(x, indices_or_sections, axis, equal=False)


def vsplit(x: Any, /, indices_or_sections: Any) -> list[Tensor]:
    """`split` along axis 0."""
    return split(x, indices_or_sections, 0)


def hsplit(x: Any, /, indices_or_sections: Any) -> list[Tensor]:
    """`split` along axis 1, or along a vector."""
    return split(x, indices_or_sections, int(ndim(x) > 1))


def dsplit(x: Any, /, indices_or_sections: Any) -> list[Tensor]:
    """`split` along axis 2."""
    return split(x, indices_or_sections, 2)


def _depth(blocks: Any) -> int:
    depths = set(map(_depth, blocks)) if isinstance(blocks, list) else {-1}
    if len(depths) != 1:
        raise InvalidArgumentError("block needs non-empty lists, all nested to the same depth.")
    return depths.pop() + 1


def block(arrays: Any) -> Tensor:
    """Nested lists of tensors as one; the innermost lists are joined along the last axis."""

    def rank(blocks: Any) -> int:
        return max(map(rank, blocks)) if isinstance(blocks, list) else ndim(blocks)

    def joined(blocks: Any, depth: int) -> Tensor:
        if depth == 0:
            return reshape(blocks, with_rank(shape(blocks), axes))
        return concat([joined(part, depth - 1) for part in blocks], -depth)

    axes = max(_depth(arrays), rank(arrays))
    return joined(arrays, _depth(arrays))
