"""The hot path: `dispatch.apply` written out for logged ops with one or two inputs.

A PyTorch op costs 3-5 µs, and the general path about as much; this one costs under 2. It handles
only a log with room in it, and hands everything else to the general path.
"""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import ref

from autotape.runtime.dispatch import apply, notify, to_tensor
from autotape.runtime.log import Log
from autotape.runtime.op import Attrs, Op
from autotape.runtime.settings import FLAGS, current_settings
from autotape.runtime.state import NO_LOG, local
from autotape.runtime.tensor import Operand, Tensor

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
        if log.x64 is not _x64.value or log.default_device is not _device.value:
            if log is not NO_LOG or state.mode == "eager" or state.trace or state.detector:
                return apply(op, (x,) if y is ABSENT else (x, y), attrs or {})
            log = state.log = Log(current_settings())

        if type(x) is not Tensor:
            x = log.number(x) if type(x) is float else to_tensor(x)
        i = x._slot if x._log is log else log.admit(x)
        if y is ABSENT:
            y = None
            call = log.calls.get((op, x._spec, key))
            step: tuple = (call, i)
        else:
            kind = type(y)
            if kind is Tensor:
                pass
            elif kind is float:
                y = known if (known := log.floats.get(id(y))) is not None else log.number(y)
            elif kind is int:
                y = log.integer(y)
            else:
                y = y._read_as_operand() if isinstance(y, Operand) else to_tensor(y)
            j = y._slot if y._log is log else log.admit(y)
            call = log.calls.get((op, x._spec, y._spec, key)) if j is not None else None
            step = (call, i, j)

        steps = log.steps
        slot = len(steps)
        if (
            call is None
            or i is None
            or slot >= log.limit  # Converting an operand may have closed the log; its limit is 0.
            or (
                call.reads_every_flag
                and log.other_flags != (_precision.value, _dtypes.value, _ranks.value)
            )
        ):
            return _resolve_and_apply(op, (x,) if y is None else (x, y), attrs or {}, key)
        steps.append(step)
        out = Tensor()
        out._spec = call.outputs[0]
        out._value = out._link = None
        out._log = log
        out._slot = slot
        log.holders.append(ref(out))
        if x._link is not None or (y is not None and y._link is not None):
            recorder = state.lone_recorder
            if recorder is not None:
                recorder.record_pair(call, x, y, out)
            elif state.recorders:
                notify(state, call, (x,) if y is None else (x, y), (out,))
        return out

    return function


def _resolve_and_apply(op: Op, inputs: tuple[Tensor, ...], attrs: Attrs, key: Hashable) -> Tensor:
    specs = [x._spec for x in inputs]
    settings = current_settings()
    settings.calls[(op, *specs, key)] = op.resolve(specs, attrs, settings)
    return apply(op, inputs, attrs)
