"""Runs a function written for one element on a whole batch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.arguments import mirrored
from autotape.gradients.batching import BatchAxis, open_batch
from autotape.gradients.keys import key_kind, without_key
from autotape.gradients.traced_key import as_key
from autotape.ir.settings import in_64_bits, wide_enough
from autotape.ops.arguments import integer, one_axis
from autotape.ops.elementwise.casts import asarray
from autotape.ops.random.batched_keys import as_chunk
from autotape.ops.shaping.joining import concat
from autotape.ops.shaping.shapes import moveaxis
from autotape.runtime.dispatch import Now
from autotape.runtime.module import is_module
from autotape.runtime.mutable import Mutable, lowered
from autotape.runtime.tensor import Tensor, spec_of
from autotape.support.portable import transformation
from autotape.transforms.array_calls import as_argument, of_same_kind, write_back
from autotape.transforms.host_draws import refusing_host_draws
from autotape.transforms.nests import Template
from autotape.transforms.tracing.atomic import atomically
from autotape.transforms.tracing.open_trace import OpenTrace
from autotape.transforms.tracing.subgraph import Subgraph


@transformation
def vmap(
    f: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    randomness: str = "different",
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Maps `f` over an axis of its arguments, with one batched op for each op that it calls.

    `f` runs once, so an assignment in it happens once, for the whole batch.

    Args:
        f: A function of one element.
        in_axes: An axis, None for "not mapped", or a nest of those that is a prefix of the
            arguments. Keyword arguments are mapped over axis 0.
        out_axes: Likewise for the result.
        randomness: Whether the elements get "different" random draws or the "same". A draw
            from NumPy's generators cannot differ, so it needs "same".
        chunk_size: How many elements to compute at a time, to bound the memory.

    >>> at.vmap(at.dot, in_axes=(0, None))(at.eye(2), at.asarray([3.0, 4.0]))
    Tensor([3., 4.], shape=(2,), dtype=float32)
    """
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    if randomness not in ("different", "same"):
        raise InvalidArgumentError(f'randomness is {randomness!r}; use "different" or "same".')
    if chunk_size is not None and integer("vmap", chunk_size) < 1:
        raise InvalidArgumentError(f"chunk_size is {chunk_size}; use at least 1, or None.")

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        axes = _axis_per_leaf("in_axes", (in_axes, 0), (args, kwargs))
        places = [i for i, axis in enumerate(axes) if axis is not None]
        given = list(leaves)
        leaves = [x if a is None else as_argument(x) for x, a in zip(leaves, axes, strict=True)]
        models = list(leaves)
        batches = [_axis_first(leaves[i], axes[i]) for i in places]
        sizes = sorted({len(batch) for batch in batches})
        if len(sizes) != 1:
            raise InvalidArgumentError(
                f"vmap needs mapped axes that all have one size, but their sizes are {sizes}. "
                "Check in_axes, and give None for an argument that is shared."
            )

        def on_batches(parts: Sequence[Tensor], positions: Tensor | None = None) -> Any:
            """The result, and by position the arrays that `f` wrote into."""
            with open_batch(len(parts[0]), randomness=randomness) as axis:
                for place, part in zip(places, parts, strict=True):
                    leaves[place] = _element(models[place], part, axis)
                args, kwargs = jax.tree.unflatten(structure, leaves)
                with as_chunk(axis, positions):
                    result = f(*args, **kwargs)
                results, of_result = jax.tree.flatten(result)
                pairs = zip(results, _axis_per_leaf("out_axes", out_axes, result), strict=True)
                written = {
                    i: _result(x, 0, axis)
                    for i in places
                    if isinstance(x := leaves[i], Mutable) and x._storage.was_written
                }
                batched = [_result(y, a, axis) for y, a in pairs]
                return jax.tree.unflatten(of_result, batched), written

        def run() -> Any:
            if chunk_size is None or chunk_size >= sizes[0]:
                return on_batches(batches)
            return _in_chunks(on_batches, batches, int(chunk_size), (out_axes, 0))

        if randomness == "same":
            result, written = run()
        else:
            shared = [x for x, axis in zip(given, axes, strict=True) if axis is None]
            result, written = refusing_host_draws((f, *shared), run, _shared_draw)
        for place, value in written.items():
            if any(
                i != place and np.may_share_memory(given[place], x)
                for i, x in enumerate(given)
                if isinstance(x, Mutable | np.ndarray)
            ):
                raise InvalidArgumentError(
                    "A function under vmap wrote into an argument that shares memory with another. "
                    "Pass a copy."
                )
            write_back(given[place], in_64_bits(moveaxis, lowered(value), 0, axes[place]))
        return result

    return mapped


def _shared_draw() -> Exception:
    return InvalidArgumentError(
        "A function under vmap drew from NumPy's or Python's generators, or made one without a "
        "seed, so the whole batch would share one draw. Draw from at.random, or pass "
        'randomness="same".'
    )


def _element(model: Any, batch: Tensor, axis: BatchAxis) -> Any:
    if (kind := key_kind(model)) is not None:
        return as_key(axis.enter(batch), kind)
    if not isinstance(model, Mutable):
        return axis.enter(batch)
    return of_same_kind(model, in_64_bits(axis.enter, batch))


def _in_chunks(run: Callable[..., Any], batches: list[Tensor], size: int, out_axes: Any) -> Any:
    """Traces `run` once, so that every chunk starts from the same Variables and generators."""
    total = len(batches[0])
    batches = [*batches, asarray(np.arange(total, dtype=np.uint32))]
    trace, template = OpenTrace("a vmap with chunk_size", readable=True), Template()
    *parts, positions = parameters = [trace.parameter(_rows(batch, 0, size)) for batch in batches]
    body = Subgraph(
        "Chunk", trace, parameters, lambda _: template.extract(run(parts, positions)), Now.AS_A_LOG
    )
    chunks = []

    def run_all() -> None:
        shared = body.implicit_inputs(batches)
        for start in range(0, total, size):
            # The last chunk repeats some elements, to have the shape that was traced.
            first = min(start, total - size)
            outputs = body.apply([*(_rows(batch, first, size) for batch in batches), *shared])
            chunks.append(template.fill(outputs[: len(body.results)]))
        body.commit(outputs)

    atomically(body, run_all)

    def joined(axis: Any, *pieces: Any) -> Any:
        if axis is None:
            return pieces[0]
        last = pieces[-1][(slice(None),) * (axis % pieces[0].ndim) + (slice(-total % size, None),)]
        parts = [*pieces[:-1], last]
        if isinstance(last, Mutable):
            return last._like(in_64_bits(lambda: concat(lowered(parts), axis=axis)))
        return concat(parts, axis=axis)

    axes = _axis_per_leaf("out_axes", out_axes, chunks[0])
    leaves = map(joined, axes, *map(jax.tree.leaves, chunks))
    return jax.tree.unflatten(jax.tree.structure(chunks[0]), leaves)


def _rows(batch: Tensor, first: int, count: int) -> Tensor:
    with wide_enough([spec_of(batch)]):
        return batch[first : first + count]


def _axis_per_leaf(name: str, axes: Any, nest: Any) -> list[Any]:
    prefix, structure = jax.tree.flatten(axes, is_leaf=lambda axis: axis is None)
    parts = mirrored(structure, nest, f"{name} must be a prefix of its nest")
    return [axis for axis, part in zip(prefix, parts, strict=True) for _ in jax.tree.leaves(part)]


def _axis_first(leaf: Any, axis: Any) -> Tensor:
    if isinstance(leaf, Mutable):
        return in_64_bits(_axis_first, lowered(leaf), axis)
    if is_module(leaf):
        raise InvalidArgumentError(
            f"vmap cannot map over a {type(leaf).__name__}, which is a Module. Give None in "
            "in_axes for it, or close over it. For an ensemble, map at.functional_call over "
            "stacked values."
        )
    if key_kind(leaf) is not None and leaf.ndim:
        return _axis_first(without_key(leaf), one_axis("vmap", axis, leaf.ndim))
    tensor = asarray(leaf)
    if tensor.ndim == 0:
        raise InvalidArgumentError("vmap cannot map over a scalar. Give None in in_axes for it.")
    return moveaxis(tensor, axis, 0) if one_axis("vmap", axis, tensor.ndim) else tensor


def _result(leaf: Any, axis: Any, batch_axis: BatchAxis) -> Any:
    if axis is not None and isinstance(leaf, Mutable):
        return of_same_kind(leaf, in_64_bits(_result, lowered(leaf), axis, batch_axis))
    if axis is not None:
        stacked = batch_axis.leave(asarray(leaf))
        return moveaxis(stacked, 0, axis) if one_axis("vmap", axis, stacked.ndim) else stacked
    if isinstance(leaf, Tensor | Mutable) and batch_axis in spec_of(leaf).axes:
        raise InvalidArgumentError(
            "out_axes is None for a result that differs across the batch. Give it an axis."
        )
    return leaf
