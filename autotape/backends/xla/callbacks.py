"""Calls from a program back to Python. JAX hands a callback its arguments on a CPU device."""

import itertools
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import io_callback

from autotape.errors import FailedPreconditionError

# Only an exception's text gets out of a program, so the text has the number of the real one.
_raised: dict[int, BaseException] = {}
_numbers = itertools.count()
_MAX_UNCLAIMED = 16  # Nothing claims those from a user's own `jax.jit`.


class HostCalls:
    made = 0  # While this stands still, a program has done nothing that a second run would repeat.


def can_call_back() -> bool:
    try:
        return bool(jax.local_devices(backend="cpu"))
    except RuntimeError:
        return False


def require_callbacks(subject: str) -> None:
    if not can_call_back():
        raise FailedPreconditionError(
            f"{subject} calls Python from inside a program, for which JAX needs its CPU backend. "
            'Add it to the platforms, as in JAX_PLATFORMS="cuda,cpu".'
        )


def call_back(function: Callable[..., Any], results: Any, *arrays: Any, acts: bool) -> Any:
    """Traces a call of `function`. If it `acts`, XLA may not drop, merge, hoist or reorder it."""

    def remembering(*values: Any) -> Any:
        try:
            return function(*values)
        except BaseException as error:
            number = next(_numbers)
            _raised[number] = error
            _raised.pop(number - _MAX_UNCLAIMED, None)
            raise RuntimeError(f"Host op failure {number}: {error!r}") from error

    def in_order(*values: Any) -> Any:
        return io_callback(remembering, results, *values, ordered=True)

    if acts:
        return jax.custom_batching.sequential_vmap(in_order)(*arrays)
    return jax.pure_callback(remembering, results, *arrays, vmap_method="sequential")


def claim_host_error(error: Exception) -> Any:
    """What a host op raised, if that is why a program failed with `error`."""
    found = re.search(r"Host op failure (\d+):", str(error))
    return _raised.pop(int(found[1]), None) if found else None
