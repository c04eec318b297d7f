"""Reversing, rotating, repeating, inserting and deleting elements."""

from typing import Any

import numpy as np

from autotape.errors import InvalidArgumentError, OutOfRangeError
from autotape.gradients.core_ops import broadcast_to, with_shape
from autotape.gradients.declare import op
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ops.arguments import integer, integers, several_axes, shape_of
from autotape.ops.axes import on_axis, with_axis, with_length
from autotape.ops.elementwise.casts import astype, identity
from autotape.ops.indexing.subscripts import storable
from autotape.ops.indexing.taking import index_tensor
from autotape.ops.shaping.joining import concat
from autotape.ops.shaping.shapes import moveaxis, ravel, swapaxes, with_rank
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Operand, Tensor


def flip(x: Any, /, axis: Any = None) -> Tensor:
    """`x` in reverse order along `axis`, or along all axes.

    Args:
        x, axis: The tensor, and an axis, a tuple of axes or None.

    >>> at.flip([1, 2, 3])
    Tensor([3, 2, 1], shape=(3,), dtype=int32)
    """
    x = to_tensor(x)
    axes = several_axes("flip", axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def fliplr(x: Any, /) -> Tensor:
    """`x` with its columns, axis 1, in reverse order."""
    return flip(x, 1)


def flipud(x: Any, /) -> Tensor:
    """`x` with its rows, axis 0, in reverse order."""
    return flip(x, 0)


def rot90(x: Any, /, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    """`x` turned `k` times by a right angle, from the first of `axes` towards the second."""
    x = to_tensor(x)
    plane, turns = several_axes("rot90", axes, x.ndim), integer("rot90", k) % 4
    if len(plane) != 2:
        raise InvalidArgumentError(f"rot90 got the axes {axes}. Name two axes.")
    flipped = flip(x, [(), plane[1], plane, plane[0]][turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


@op(
    "Roll",
    lambda g, shift, axis: _roll(g, -shift, axis=axis),
    holomorphic=False,
    form=families.custom(lambda x, shift, *, axis: rules.strong(x), passes=2),
)
def _roll(x: Any, shift: Any, *, axis: int) -> Any:
    return namespace(x).roll(x, shift, axis) if x.size else x


def roll(x: Any, /, shift: Any, axis: Any = None) -> Tensor:
    """`x` shifted in a circle along each of `axis`, or as if it were flat.

    Args:
        x, axis: The tensor, and an axis, a tuple of axes or None.
        shift: Places to move towards the end: one number, or one for each axis.

    >>> at.roll([1, 2, 3], 1)
    Tensor([3, 1, 2], shape=(3,), dtype=int32)
    """
    x = to_tensor(x)
    if axis is None:
        return with_shape(roll(ravel(x), shift, 0), x.shape)
    several = isinstance(shift, tuple | list) or getattr(shift, "ndim", 0) > 0
    shifts, axes = list(shift) if several else [shift], integers("roll", axis)
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if len(shifts) != len(axes):
        raise InvalidArgumentError("roll needs one shift for each axis, or one for all.")
    for amount, named in zip(shifts, axes, strict=True):
        x, named = with_axis("roll", x, named)
        if isinstance(amount, Operand):
            amount = astype(index_tensor("roll", amount), int)
        else:
            amount = integer("roll", amount) % max(x.shape[named], 1)
        x = _roll(x, amount, axis=named)
    return x


def tile(x: Any, /, reps: Any) -> Tensor:
    """`x` laid side by side `reps[i]` times along axis `i`, counted from the last.

    Args:
        x, reps: The tensor, and a count or a tuple of counts.

    >>> at.tile([1, 2], 2)
    Tensor([1, 2, 1, 2], shape=(4,), dtype=int32)
    """
    x, counts = to_tensor(x), shape_of("tile", reps)
    pairs = list(zip(with_rank(counts, x.ndim), with_rank(x.shape, len(counts)), strict=True))
    spaced = with_shape(x, tuple(n for _, size in pairs for n in (1, size)))
    copies = broadcast_to(spaced, tuple(n for pair in pairs for n in pair))
    return with_shape(copies, tuple(count * size for count, size in pairs))


def _host_integers(name: str, values: Any) -> np.ndarray:
    if isinstance(values, int):
        return np.asarray(values)
    if isinstance(values, Operand):
        values = values._data_for_shape(name)
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "biu":
        raise InvalidArgumentError(f"{name} needs integers, but got {array.dtype}.")
    return array if array.dtype == bool else array.astype(int)


def repeat(x: Any, /, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element along `axis`, or of the flattened tensor, `repeats` times in a row.

    Args:
        x, axis: The tensor, and an axis or None.
        repeats: One count, or one for each element along `axis`.

    >>> at.repeat([1, 2], [2, 1])
    Tensor([1, 1, 2], shape=(3,), dtype=int32)
    """
    x, axis = with_axis("repeat", x, axis)
    counts, size = _host_integers("repeat", repeats), x.shape[axis]
    if counts.shape not in ((), (1,), (size,)) or (counts < 0).any():
        raise InvalidArgumentError(
            f"repeat got the counts {counts}. Give one count or {size}, and none negative."
        )
    if counts.size != 1:
        return on_axis(x, axis, np.repeat(np.arange(size), counts))
    before, after, count = x.shape[:axis], x.shape[axis + 1 :], int(counts.item())
    copies = broadcast_to(with_shape(x, (*before, size, 1, *after)), (*before, size, count, *after))
    return with_shape(copies, (*before, size * count, *after))


def _edited(name: str, size: int, where: Any, *inserted: Any) -> np.ndarray:
    """What NumPy's function makes of the positions along an axis."""
    try:
        return getattr(np, name)(np.arange(size), where, *inserted)
    except IndexError as error:
        raise OutOfRangeError(f"{name}: {error}. Use positions within the axis.") from None
    except ValueError as error:
        raise InvalidArgumentError(f"{name} cannot use the positions {where}: {error}") from None


def delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    """`arr` without the slices along `axis` that an index, slice or mask `obj` names."""
    x, axis = with_axis("delete", arr, axis)
    where = obj if isinstance(obj, slice) else _host_integers("delete", obj)
    return on_axis(x, axis, _edited("delete", x.shape[axis], where))


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    """`arr` with `values` put before the positions `obj` along `axis`."""
    x, axis = with_axis("insert", arr, axis)
    size, values = x.shape[axis], storable(values, x)
    where = np.arange(size)[obj] if isinstance(obj, slice) else _host_integers("insert", obj)
    where = np.flatnonzero(where) if where.dtype == bool else where
    values = with_shape(values, with_rank(values.shape, x.ndim))
    if where.ndim == 0:
        values = moveaxis(values, 0, axis)
    count = values.shape[axis] if where.size == 1 else where.size
    if count == 0:
        return identity(x)
    values = broadcast_to(values, with_length(x, axis, count))
    order = _edited("insert", size, where, size + np.arange(count))
    return on_axis(concat([x, values], axis), axis, order)
