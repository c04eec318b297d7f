"""What a random draw does inside `vmap`, or for a parallel operand."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.gradients.batching import BatchAxis
from autotape.ops.elementwise.casts import astype
from autotape.ops.random.sampling import split_key
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.state import open_axes
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.support.contexts import Context, overriding


class _Place(threading.local):
    positions: dict[BatchAxis, Tensor | None] = {}
    across: Any = None  # The devices of the operands of the draw that is being made


_place = _Place()


def as_chunk(axis: BatchAxis, positions: Tensor | None) -> Context:
    """A context in which the batch's elements have these positions in a larger one, if any."""
    return overriding(_place, positions=_place.positions | {axis: positions})


def draws_per_device(x: Any) -> bool:
    """Whether `x` is a parallel operand whose devices each get their own draws."""
    across: Any = spec_of(x).across if isinstance(x, Operand) else None
    return across is not None and across.draws_differ


def per_device(draw: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function's draws differ on each device, if one of its arguments is parallel."""

    @functools.wraps(draw)
    def for_operands(*args: Any, **kwargs: Any) -> Any:
        for x in (*args, *kwargs.values()):
            if draws_per_device(x):
                with overriding(_place, across=spec_of(x).across):
                    return draw(*args, **kwargs)
        return draw(*args, **kwargs)

    return for_operands


def key_per_element(key: Tensor) -> Tensor:
    """`key`, made different for each device, and each element of the batches that asked for it."""
    if _place.across is not None and spec_of(key).across is None:
        key = split_key(key + astype(_place.across.device.device_ids, np.uint32))[1]
    for axis in open_axes():
        if not isinstance(axis, BatchAxis) or axis.randomness == "same":
            continue
        positions = _place.positions.get(axis)
        if positions is None:
            positions = to_tensor(np.arange(axis.size, dtype=np.uint32))
        key = split_key(key + axis.enter(positions))[1]
    return key
