"""Runs a function written for one element on a whole batch."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from autotape.errors import InvalidArgumentError
from autotape.gradients.arguments import mirrored
from autotape.gradients.batching import BatchAxis, open_batch
from autotape.ops.arguments import one_axis
from autotape.ops.casts import asarray
from autotape.ops.shapes import moveaxis
from autotape.runtime.tensor import Tensor, spec_of


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Maps `f` over an axis of its arguments, with one batched op for each op that it calls.

    `in_axes` and `out_axes` are an axis, None for "not mapped", or nests of those that are
    prefixes of the arguments and of the result. Keyword arguments are mapped over axis 0.

    `f` runs once, so a random draw or an assignment in it happens once, for the whole batch. For
    noise that differs between elements, draw it outside and pass it as a mapped argument.
    """
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        axes = _axis_per_leaf("in_axes", (in_axes, 0), (args, kwargs))
        batches = {
            i: _axis_first(leaves[i], axis) for i, axis in enumerate(axes) if axis is not None
        }
        sizes = sorted({len(batch) for batch in batches.values()})
        if len(sizes) != 1:
            raise InvalidArgumentError(
                f"vmap needs mapped axes that all have one size, but their sizes are {sizes}. "
                "Check in_axes, and give None for an argument that is shared."
            )
        with open_batch(sizes[0]) as batch_axis:
            for position, batch in batches.items():
                leaves[position] = batch_axis.enter(batch)
            args, kwargs = jax.tree.unflatten(structure, leaves)
            result = f(*args, **kwargs)
            results, structure = jax.tree.flatten(result)
            pairs = zip(results, _axis_per_leaf("out_axes", out_axes, result), strict=True)
            return jax.tree.unflatten(structure, [_result(y, a, batch_axis) for y, a in pairs])

    return mapped


def _axis_per_leaf(name: str, axes: Any, nest: Any) -> list[Any]:
    prefix, structure = jax.tree.flatten(axes, is_leaf=lambda axis: axis is None)
    parts = mirrored(structure, nest, f"{name} must be a prefix of its nest")
    return [axis for axis, part in zip(prefix, parts, strict=True) for _ in jax.tree.leaves(part)]


def _axis_first(leaf: Any, axis: Any) -> Tensor:
    tensor = asarray(leaf)
    if tensor.ndim == 0:
        raise InvalidArgumentError("vmap cannot map over a scalar. Give None in in_axes for it.")
    return moveaxis(tensor, axis, 0) if one_axis("vmap", axis, tensor.ndim) else tensor


def _result(leaf: Any, axis: Any, batch_axis: BatchAxis) -> Any:
    if axis is not None:
        stacked = batch_axis.leave(asarray(leaf))
        return moveaxis(stacked, 0, axis) if one_axis("vmap", axis, stacked.ndim) else stacked
    if isinstance(leaf, Tensor) and batch_axis in spec_of(leaf).axes:
        raise InvalidArgumentError(
            "out_axes is None for a result that differs across the batch. Give it an axis."
        )
    return leaf
