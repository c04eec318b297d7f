"""Moves a program's arguments and results between devices.

JAX commits an array to the device that it is moved to, and cannot undo that. So a value that is
only brought back to the default device is committed there, although its spec names no device.
"""

from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec, make_single_device_sharding

from autotape.ir.settings import default_device

homes: set[Any] = set()  # The devices that such values may be committed to


def home() -> Any:
    """The default device, for a caller that is about to commit values to it."""
    device = default_device()
    homes.add(device)
    return device


def committed(values: list[Any], device: Any) -> list[Any]:
    """On `device`. One that is committed to it already stays the same object."""
    sharding = make_single_device_sharding(device)
    return [
        x if is_committed(x) and x.sharding == sharding else jax.device_put(_whole(x), device)
        for x in values
    ]


def _whole(value: Any) -> Any:
    """Gathers a sharded array. Moved as it is, it would keep its mesh in its type."""
    sharding = getattr(value, "sharding", None)
    if not isinstance(sharding, NamedSharding):
        return value
    return jax.device_put(value, sharding.update(spec=PartitionSpec())).addressable_data(0)


def without_strays(values: list[Any]) -> list[Any]:
    """With none committed to an earlier default device, where it would draw the program."""
    if len(homes) == 1 and default_device() in homes:
        return values
    return [committed([x], home())[0] if is_committed(x) else x for x in values]


def is_committed(value: Any) -> bool:
    return getattr(value, "committed", False)
