"""Device copies of the NumPy arrays that programs keep being given.

A NumPy argument costs a transfer on every call. So an array that comes a second time is copied to
the device, and the copy is kept for as long as the array lives.
"""

import weakref
from typing import Any

import jax
import numpy as np

from autotape.ir.settings import default_device, first_device
from autotape.ir.spec import Spec
from autotape.ir.weak_types import typed_as

# By the array's id: a weak reference to it, and its copy once it has one
device_copies: dict[int, tuple[weakref.ref, Any]] = {}
# Likewise, the device that an array counts as lying on, if that is not the first
_devices: dict[int, tuple[weakref.ref, Any]] = {}


def note_default_device(array: np.ndarray) -> None:
    """It was made under `jax.default_device`, so its copy belongs there."""
    key = id(array)
    _devices[key] = weakref.ref(array, lambda _: _devices.pop(key, None)), default_device()


def device_of(value: Any) -> Any:
    """For a value that is held on the host."""
    known = _devices.get(id(value))
    return first_device() if known is None else known[1]


def as_argument(array: np.ndarray, spec: Spec) -> Any:
    """A program would be compiled again if an argument's weak type came and went."""
    if spec.weak:
        return typed_as(spec, array) if array.ndim else array.item()
    if type(array.base) is memoryview:  # A kernel's result, which a CPU takes back without a copy
        return array
    key = id(array)
    known = device_copies.get(key)
    if known is None:
        device_copies[key] = weakref.ref(array, lambda _: device_copies.pop(key, None)), None
        return array
    if known[1] is None:
        with jax.default_device(device_of(array)):
            copy = jax.device_put(array.copy())  # JAX may share memory, and so keep `array` alive.
        if copy.dtype != array.dtype:  # It was narrowed, since x64 is off.
            return copy
        known = device_copies[key] = known[0], copy
    return known[1]
