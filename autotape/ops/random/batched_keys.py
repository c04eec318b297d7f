"""What a random draw does inside `vmap`."""

import threading

import numpy as np

from autotape.errors import GradientWarning
from autotape.gradients.batching import BatchAxis
from autotape.ops.random.sampling import split_key
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.state import open_axes
from autotape.runtime.tensor import Tensor
from autotape.support.contexts import Context, overriding
from autotape.support.location import warn_user


class _Chunks(threading.local):
    positions: dict[BatchAxis, Tensor | None] = {}


_chunks = _Chunks()


def as_chunk(axis: BatchAxis, positions: Tensor | None) -> Context:
    """A context in which the batch's elements have these positions in a larger one, if any."""
    return overriding(_chunks, positions=_chunks.positions | {axis: positions})


def key_per_element(key: Tensor) -> Tensor:
    """`key`, made different for each element of the open batches that asked for that."""
    for axis in open_axes():
        if not isinstance(axis, BatchAxis) or axis.randomness == "same":
            continue
        if axis.randomness is None:
            warn_user(
                "All elements of a vmap's batch share this random draw, such as a dropout mask. "
                'Pass randomness="different" to vmap, or randomness="same" if that is meant.',
                GradientWarning,
            )
            continue
        positions = _chunks.positions.get(axis)
        if positions is None:
            positions = to_tensor(np.arange(axis.size, dtype=np.uint32))
        key = split_key(key + axis.enter(positions))[1]
    return key
