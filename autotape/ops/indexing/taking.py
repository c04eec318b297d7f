"""Functions that pick elements by position."""

from collections.abc import Iterable
from typing import Any

from autotape.errors import BadIndexError, InvalidArgumentError
from autotape.ops.arguments import in_range
from autotape.ops.axes import on_axis, with_axis
from autotape.ops.elementwise.casts import asarray, astype
from autotape.ops.elementwise.selection import clip
from autotape.ops.indexing.gather import gather
from autotape.ops.indexing.index_parsing import parse_index
from autotape.ops.shaping.joining import stack, tensors_of
from autotape.ops.shaping.ranges import along, iota
from autotape.ops.shaping.shapes import broadcast_arrays
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def index_tensor(name: str, indices: Any) -> Tensor:
    """Integer indices; booleans count as 0 and 1, and an empty list has no dtype to object to."""
    tensor = to_tensor(indices)
    if tensor.dtype.kind in "iu":
        return tensor
    if tensor.dtype == bool or tensor.size == 0:
        return astype(tensor, int)
    raise BadIndexError(f"{name} got indices of dtype {tensor.dtype}. Use integers.")


def _brought_in_range(name: str, indices: Tensor, size: int, mode: str) -> Tensor:
    if mode not in ("raise", "wrap", "clip"):
        raise InvalidArgumentError(f'{name} got mode={mode!r}. Use "raise", "wrap" or "clip".')
    if mode == "raise" or size == 0:
        return indices
    indices = astype(indices, int)
    return indices % size if mode == "wrap" else clip(indices, 0, size - 1)


def take(x: Any, /, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    """The elements at `indices` along `axis`, or of the flattened tensor.

    Args:
        x, axis: The tensor, and the axis that the axes of `indices` replace.
        indices: Integers, of any shape.
        mode: For an index out of range: "raise", "wrap" or "clip".

    >>> at.take([10, 20, 30], [2, 0])
    Tensor([30, 10], shape=(2,), dtype=int32)
    """
    x, axis = with_axis("take", x, axis)
    indices = _brought_in_range("take", index_tensor("take", indices), x.shape[axis], mode)
    return on_axis(x, axis, indices)


def take_along_axis(x: Any, /, indices: Any, axis: int | None = -1) -> Tensor:
    """Each line of `x` along `axis`, read at the matching line of `indices`.

    Args:
        x, indices: They have equally many axes, which broadcast except for `axis`.
        axis: The axis to index; None flattens `x`.

    >>> at.take_along_axis(at.asarray([[1, 2], [3, 4]]), at.asarray([[1], [0]])).tolist()
    [[2], [3]]
    """
    x, axis = with_axis("take_along_axis", x, axis)
    indices = index_tensor("take_along_axis", indices)
    if indices.ndim != x.ndim:
        raise InvalidArgumentError(
            f"take_along_axis got indices of shape {indices.shape} for a tensor of shape "
            f"{x.shape}. Give both the same number of axes."
        )
    return gather_along_axis(x, in_range(indices, -x.shape[axis], x.shape[axis], "Index"), axis)


def gather_along_axis(x: Any, indices: Tensor, axis: int | None) -> Tensor:
    """`take_along_axis`, for indices that are known to be in range, as those of a sort are."""
    x, axis = with_axis("take_along_axis", x, axis)
    index = [indices if i == axis else iota(*along(i, x.ndim, n)) for i, n in enumerate(x.shape)]
    return gather(x, *parse_index(x.shape, tuple(index)).arrays)


def choose(a: Any, choices: Iterable[Any], *, mode: str = "raise") -> Tensor:
    """Element by element, the entry of `choices` that `a` names. All are broadcast together."""
    indices, parts = index_tensor("choose", a), tensors_of("choose", choices)
    indices = _brought_in_range("choose", indices, len(parts), mode)
    indices, *options = broadcast_arrays(in_range(indices, 0, len(parts), "Choice"), *parts)
    return gather_along_axis(stack(options), indices[None], 0)[0]


def compress(condition: Any, a: Any, axis: int | None = None) -> Tensor:
    """The slices along `axis` for which the vector `condition` holds."""
    mask = to_tensor(condition)._data_for_shape("compress")
    if mask.ndim != 1:
        raise InvalidArgumentError(
            f"compress needs a vector of conditions, not shape {mask.shape}."
        )
    return take(a, asarray(mask.nonzero()[0]), axis)
