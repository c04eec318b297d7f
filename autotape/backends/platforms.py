"""What differs between a CPU and an accelerator. Tests give a CPU an accelerator's description."""

import importlib.util
import os
from typing import Any, NamedTuple

import jax

from autotape.ir.caches import memoized
from autotape.ir.settings import default_device, first_device
from autotape.support.machine import memory_bytes


class Platform(NamedTuple):
    interprets: bool  # NumPy can read its arrays without a copy.
    runs_ahead: bool  # Python goes on while a program runs.
    packs_numbers: bool  # Each argument from the host is a transfer, so numbers share one.
    fixes_trips: bool  # A loop waits for the host on every trip, unless their number is a constant.


CPU = Platform(interprets=True, runs_ahead=False, packs_numbers=False, fixes_trips=False)
ACCELERATOR = Platform(interprets=False, runs_ahead=True, packs_numbers=True, fixes_trips=True)
by_name = {"cpu": CPU}

# JAX reaches an accelerator through one of these packages, or a library that these variables name.
_HAS_PLUGINS = any(map(importlib.util.find_spec, ["jax_plugins", "libtpu", "libneuronxla"]))
_PLUGIN_VARIABLES = "PJRT_NAMES_AND_LIBRARY_PATHS", "TPU_LIBRARY_PATH"


def platform_of(device: Any = None) -> Platform:
    """Of a JAX device, or else of the default one."""
    return by_name.get((device or default_device()).platform, ACCELERATOR)


def can_interpret() -> bool:
    """Under the present settings. The interpreter's results count as lying on the first device."""
    if jax.default_device.value is None and has_only_a_cpu():
        return by_name["cpu"].interprets
    device = default_device()
    return platform_of(device).interprets and device == first_device()


def device_memory() -> int:
    """The default device's, in bytes. A CPU has the host's, or its container's limit."""
    stats = None if can_interpret() else default_device().memory_stats()
    return (stats or {}).get("bytes_limit") or _host_memory()


@memoized("the host's memory", 1)
def _host_memory() -> int:
    return memory_bytes()


def has_only_a_cpu() -> bool:
    """True only if that is known without starting JAX's backends, which takes 40 ms.

    That is longer than many whole programs run.
    """
    if chosen := jax.config.jax_platforms:  # type: ignore[attr-defined]
        return chosen == "cpu"
    return not (_HAS_PLUGINS or any(map(os.environ.get, _PLUGIN_VARIABLES)))
