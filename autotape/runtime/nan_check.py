"""Looks for NaN in the results of a backward pass, which runs the pending ops."""

from collections.abc import Sequence

import numpy as np

from autotape.runtime.rows import Gathered
from autotape.runtime.state import local
from autotape.runtime.tensor import Tensor
from autotape.support.contexts import overriding


def may_hold_nan(tensors: Sequence[Tensor | None], drops_tape: bool = False) -> bool:
    """True also if they have no values to look at. One that failed raises when it is read.

    With `drops_tape`, what a tape saved is needed only if the answer is True. So a program need not
    give it as results, which would keep XLA from fusing and from reusing memory.
    """
    present = [part for x in tensors if x is not None and x._spec.size for part in _parts(x)]
    state = local.state
    if any([x._is_tracer or x._spec.across and x._spec.across.spans_processes for x in present]):
        return True
    if not state.log.interprets:  # One number comes back from the device for each.
        present = [(x != x).any() for x in present]
    with overriding(state.log, exports_tensors_only=drops_tape and not state.recorders):
        state.log.flush()
    state.log.ends_before_a_tape = True  # The update that follows is then a log of its own.
    values = [np.asarray(x._stored()) for x in present if x._failure is None]
    return any([value.any() if value.dtype == bool else _has_nan(value) for value in values])


def _parts(x: Tensor) -> list[Tensor]:
    return [rows for _, rows in x._log.terms] if type(x._log) is Gathered else [x]


def _has_nan(values: np.ndarray) -> bool:
    if values.dtype.char not in "fd":
        return bool(np.isnan(values).any())
    return bool(np.isnan(values.max(initial=0)))  # One pass, with no temporary array
