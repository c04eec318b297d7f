"""Runs one model in each of the ways that autotape can execute it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autotape.backends import recurring
from autotape.errors import InvalidArgumentError
from autotape.ir.caches import memoized
from autotape.ir.settings import in_64_bits
from autotape.ops.elementwise.casts import asarray
from autotape.parallel.device import ParallelDevice
from autotape.runtime.control import execution_mode, in_mode
from autotape.runtime.convert import DATA_TYPES
from autotape.runtime.mutable import Mutable, is_array
from autotape.runtime.tensor import Operand, Tensor
from autotape.support.contexts import overriding
from autotape.transforms.array_calls import copied
from autotape.transforms.tracing.function import function
from autotape.transforms.tracing.open_trace import single_use

Model = Callable[..., Any]


def _to_numpy(nest: Any) -> Any:
    return jax.tree.map(lambda x: x.numpy() if isinstance(x, Operand) else np.asarray(x), nest)


def _eager(model: Model, inputs: Sequence[Any]) -> Any:
    with execution_mode("eager"):
        return _to_numpy(model(*inputs))


def _deferred(model: Model, inputs: Sequence[Any]) -> Any:
    with execution_mode("compiled"):
        return _to_numpy(model(*inputs))


def _traced(model: Model, inputs: Sequence[Any]) -> Any:
    with overriding(single_use, is_on=True):
        return _deferred(function(model), inputs)


def _interpreted(model: Model, inputs: Sequence[Any]) -> Any:
    with in_mode("interpreted"):
        return _to_numpy(model(*inputs))


@memoized("the device of run_model", 1)
def _parallel_device() -> ParallelDevice:
    device = ParallelDevice(jax.local_devices()[:2])
    device._axis.draws_differ = False
    return device


def _parallel(model: Model, inputs: Sequence[Any]) -> Any:
    device = _parallel_device()

    def replicated(*plain: Any) -> Any:
        return model(*jax.tree.map(spread, plain))

    def spread(x: Any) -> Any:
        if isinstance(x, Mutable):
            return x._like(in_64_bits(device.replicate, x._read_as_operand()))
        return device.replicate(x) if type(x) is Tensor else x

    def agreed(leaf: Any) -> Any:
        if not isinstance(leaf, Operand) or leaf._current().device is not device:
            return leaf
        components = device._axis.layout.components(leaf._current()._stored())
        first, *others = (np.asarray(component, leaf.dtype) for component in components)
        if any(other.tobytes() != first.tobytes() for other in others):
            raise AssertionError(f"The components of a result differ: {leaf!r}")
        return first

    return _deferred(lambda *plain: jax.tree.map(agreed, replicated(*plain)), inputs)


_RUNNERS = {"eager": _eager, "deferred": _deferred, "traced": _traced, "parallel": _parallel}
MODES = tuple(_RUNNERS)
_RUNNERS["interpreted"] = _interpreted


def run_model(model: Model, inputs: Sequence[Any], mode: str) -> Any:
    """`model(*inputs)` in one of `MODES`, as a nest of NumPy arrays and Nones.

    `autotape.numpy`'s arrays reach the model as copies, and other arrays and floats as tensors.
    "deferred" compiles the ops even if they have not been seen before. "parallel" replicates the
    inputs on two devices, or on the only one, and checks that the components of each result agree.
    So there they share their random draws. A fifth mode, "interpreted", runs the ops as the first
    steps of a loop on a CPU do, without compiling the log.
    """
    if mode not in _RUNNERS:
        raise InvalidArgumentError(f"mode is {mode!r}; use one of {tuple(_RUNNERS)}.")
    with overriding(recurring.expected, is_on=True):
        return _RUNNERS[mode](model, jax.tree.map(_as_input, tuple(inputs)))


def _as_input(leaf: Any) -> Any:
    if is_array(leaf):  # The next mode must not see what the model writes into it.
        return copied(leaf)
    return asarray(leaf) if isinstance(leaf, (Mutable, *DATA_TYPES)) else leaf
