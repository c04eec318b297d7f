"""Sorting. A sorted element's gradient goes to where it came from; equal elements keep order."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ops.arguments import integer, integers, one_axis
from autotape.ops.axes import with_axis
from autotape.ops.indexing.taking import gather_along_axis
from autotape.ops.sorting import sorting_forms
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor

_LARGE = 4096


def _order(x: Any, *, axis: int, descending: bool) -> Any:
    return jnp.argsort(x, axis, stable=True, descending=descending).astype(int)


# An op has one estimate of cost, and only a large sort is a reason to stay in the interpreter.
_argsort = op("ArgSort", form=sorting_forms.ORDER)(_order)
_large_argsort = op("LargeArgSort", form=sorting_forms.LARGE_ORDER)(_order)


def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Tensor:
    """The indices that sort `x`, with NaN as the largest.

    Args:
        x, axis, kind, descending, stable: As for `sort`.

    >>> at.argsort([2.0, 3.0, 1.0])
    Tensor([2, 0, 1], shape=(3,), dtype=int32)
    """
    x, axis = with_axis("argsort", x, axis)
    return (_argsort if x.size < _LARGE else _large_argsort)(
        x, axis=axis, descending=bool(descending)
    )


def sort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Tensor:
    """`x` sorted along `axis`, with NaN as the largest.

    Args:
        x, axis: The tensor, and an axis, or None to flatten it.
        kind, stable: Ignored, since every sort is stable.
        descending: Puts the largest first.

    >>> at.sort([2.0, 3.0, 1.0], descending=True)
    Tensor([3., 2., 1.], shape=(3,), dtype=float32)
    """
    x, axis = with_axis("sort", x, axis)
    return gather_along_axis(x, argsort(x, axis, descending=descending), axis)


def argpartition(x: Any, /, kth: Any, axis: int | None = -1) -> Tensor:
    """Indices that put the elements of rank `kth` in their sorted places. It sorts fully."""
    x, axis = with_axis("partition", x, axis)
    size = x.shape[axis]
    if x.size and not all(-size <= rank < size for rank in integers("partition", kth)):
        raise InvalidArgumentError(f"partition got kth={kth}. Use ranks below the size, {size}.")
    return argsort(x, axis)


def partition(x: Any, /, kth: Any, axis: int | None = -1) -> Tensor:
    """`x` with the elements of rank `kth` in their sorted places. It sorts fully."""
    x, axis = with_axis("partition", x, axis)
    return gather_along_axis(x, argpartition(x, kth, axis), axis)


@op("ArgTopK", form=sorting_forms.TOP)
def _arg_top_k(x: Any, *, k: int, axis: int) -> Any:
    if jnp.issubdtype(x.dtype, jnp.floating):
        # top_k ranks by bits, in which 0.0 is above -0.0 and a NaN may be below everything.
        x = jnp.where(jnp.isnan(x), jnp.nan, jnp.where(x == 0, 0, x))
    return jnp.moveaxis(lax.top_k(jnp.moveaxis(x, axis, -1), k)[1], -1, axis).astype(int)


def top_k(x: Any, /, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` largest values along `axis`, largest first, and their indices.

    Args:
        x, k, axis: The tensor, how many values to keep, and along which axis.

    >>> values, indices = at.top_k([2.0, 3.0, 1.0], 2)
    >>> values.tolist(), indices.tolist()
    ([3.0, 2.0], [1, 0])
    """
    x = to_tensor(x)
    axis = one_axis("top_k", axis, x.ndim)
    indices = _arg_top_k(x, k=integer("top_k", k), axis=axis)
    return gather_along_axis(x, indices, axis), indices
