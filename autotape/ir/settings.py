"""JAX's settings that change results, as they were when an op was called."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from autotape import core
from autotape.ir.caches import UNBOUNDED, IdentityTable, memoized
from autotape.ir.spec import Spec, make_spec
from autotape.support.contexts import context

MAX_CALLS = 8192
FLAGS: tuple[Any, ...] = (
    jax.enable_x64,
    jax.default_device,
    jax.default_matmul_precision,
    jax.numpy_dtype_promotion,
    jax.numpy_rank_promotion,
)
_x64, _device, _precision, _dtype_promotion, _rank_promotion = FLAGS


_UNCHANGED = contextlib.nullcontext()


class Settings:
    """One combination of the flags' values, and the op calls resolved under it."""

    count = 0  # How many there are

    def __init__(self, values: tuple) -> None:
        Settings.count += 1
        self.values = values
        self.x64: bool = values[0]
        self.matmul_precision = values[2]
        self.calls: IdentityTable[Any] = IdentityTable("calls", MAX_CALLS)
        self.scalar_specs: dict[type, Spec] = {
            kind: make_spec(
                (), jax.dtypes.canonicalize_dtype(np.dtype(kind)), kind is not bool, None, (), True
            )
            for kind in (bool, int, float, complex)
        }
        self.promotes_freely = values[3] == "standard" and values[4] == "allow"
        self.int_bound = 2**63 if self.x64 else 2**31

    def with_precision(self, x64: bool, matmul_precision: Any) -> "Settings":
        values = (x64, self.values[1], matmul_precision, *self.values[3:])
        if values == self.values:
            return self
        # New settings ask JAX for the types of Python's numbers.
        return with_x64(x64, _settings_for, values)

    def applied(self) -> contextlib.AbstractContextManager:
        return _UNCHANGED if current_settings() is self else self._switched()

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)` under these settings, quickly if they only add x64."""
        current = current_settings()
        if current is self:
            return function(*args)
        if self.x64 and current.values[1:] == self.values[1:]:
            return in_64_bits(function, *args)
        with self._switched():
            return function(*args)

    @context
    def _switched(self) -> Iterator[Any]:
        stack = contextlib.ExitStack()
        yield stack.close
        for flag, value in zip(FLAGS, self.values, strict=True):
            if flag.value != value:
                stack.enter_context(flag(flag.value))  # As in `with_x64`
                stack.enter_context(flag(value))


@memoized("settings", UNBOUNDED)
def _settings_for(values: tuple) -> Settings:
    return Settings(values)


def current_settings() -> Settings:
    return _settings_for(
        (_x64.value, _device.value, _precision.value, _dtype_promotion.value, _rank_promotion.value)
    )


core.hooks.flags, core.hooks.current_settings = FLAGS, current_settings


def default_device() -> Any:
    """Where JAX runs an op whose operands are not committed to a device."""
    chosen = _device.value
    return first_device(chosen) if chosen is None or isinstance(chosen, str) else chosen


@memoized("first devices", UNBOUNDED)
def first_device(platform: str | None = None) -> Any:
    """Of this process; by default, on JAX's default backend."""
    return jax.local_devices(backend=platform)[0]


def settings_vary() -> bool:
    """Whether any op may have been called under other settings than the current ones."""
    current_settings()
    return Settings.count > 1


def wide_enough(specs: Iterable[Spec]) -> contextlib.AbstractContextManager:
    """A context in which JAX narrows none of these types, for code that must lose no digits."""
    if not _x64.value:
        for spec in specs:
            if spec.needs_x64:
                return current_settings().with_precision(True, _precision.value).applied()
    return _UNCHANGED


def with_x64(is_on: bool, function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, with x64 on or off."""
    if _x64.value == is_on:
        return function(*args)
    # An interrupt inside the second `__enter__` or `__exit__` would otherwise leave it switched.
    with jax.enable_x64(not is_on), jax.enable_x64(is_on):
        return function(*args)


in_64_bits = functools.partial(with_x64, True)
core.hooks.in_64_bits = in_64_bits


def widest(settings: Settings, calls: Iterable[Any], specs: Iterable[Spec]) -> Settings:
    """The settings for a program of these calls and inputs, so that it narrows none of them."""
    if settings.x64 or not (any(c.settings.x64 for c in calls) or any(s.needs_x64 for s in specs)):
        return settings
    return settings.with_precision(True, settings.matmul_precision)
