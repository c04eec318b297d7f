"""The hot path: `dispatch.apply` written out for logged ops with one or two inputs.

A PyTorch op costs 3-5 µs, and the general path about as much; this one costs under 2. It handles
only an open log with room in it, and hands everything else to the general path.
"""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import ref

from autotape.runtime.dispatch import apply, notify, to_tensor
from autotape.runtime.op import Attrs, Op
from autotape.runtime.settings import FLAGS
from autotape.runtime.state import local
from autotape.runtime.tensor import Tensor

_x64, _device, _precision, _dtypes, _ranks = FLAGS
ABSENT: Any = object()


def fast_function(op: Op) -> Callable[..., Tensor]:
    """`f(x, y=absent, attrs=None, key=None)`, for an op with one output.

    `key` is hashed in place of `attrs`, so it must determine them.
    """

    def function(
        x: Any, y: Any = ABSENT, attrs: Attrs | None = None, key: Hashable = None, /
    ) -> Tensor:
        state = local.state
        log = state.log
        flags = (_x64.value, _device.value, _precision.value, _dtypes.value, _ranks.value)
        if log.flag_values != flags:
            return apply(op, (x,) if y is ABSENT else (x, y), attrs or {})

        if type(x) is not Tensor:
            x = log.number(x) if type(x) is float else to_tensor(x)
        i = x._slot if x._log is log else log.admit(x)
        if y is ABSENT:
            y = None
            call = log.calls.get((op, x._spec, key))
            step: tuple = (call, i)
            tracked = x._link is not None
        else:
            if type(y) is not Tensor:
                kind = type(y)
                y = log.number(y) if kind is float else log.integer(y) if kind is int else to_tensor(y)
            j = y._slot if y._log is log else log.admit(y)
            call = log.calls.get((op, x._spec, y._spec, key)) if j is not None else None
            step = (call, i, j)
            tracked = x._link is not None or y._link is not None

        steps = log.steps
        slot = len(steps)
        # Converting an operand may have closed the log, which sets its limit to 0.
        if call is None or i is None or slot >= log.limit:
            return _resolve_and_apply(op, (x,) if y is None else (x, y), attrs or {}, key, log)
        steps.append(step)
        out = Tensor()
        out._spec = call.outputs[0]
        out._value = out._link = None
        out._log = log
        out._slot = slot
        log.holders.append(ref(out))
        if tracked:
            recorder = state.lone_recorder
            if recorder is not None:
                recorder.record_pair(call, x, y, out)
            elif state.recorders:
                notify(state, call, (x,) if y is None else (x, y), (out,))
        return out

    return function


def _resolve_and_apply(
    op: Op, inputs: tuple[Tensor, ...], attrs: Attrs, key: Hashable, log: Any
) -> Tensor:
    specs = [x._spec for x in inputs]
    log.calls[(op, *specs, key)] = op.resolve(specs, attrs, log.settings)
    return apply(op, inputs, attrs)
