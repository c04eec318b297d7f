"""Makes `np.errstate` and `np.seterr` hold for what ops compute in NumPy's place.

Ops run later, and report nothing. So if the error state does more than warn, NumPy's own function
is run on the operands' values as well, and it raises or calls the handler as it always does.
"""

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.errors import UnimplementedError
from autotape.numpy._arrays.host import can_be_read, substituted, value_of
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Operand, spec_of

Function = Callable[..., Any]
_LENIENT = frozenset({"ignore", "warn"})

# NumPy documents that the state is a context variable, and this finds it. Each new state is a new
# value, so `geterr`, which takes longer than an op, is called only after a change.
_context = contextvars.Context()
_context.run(np.seterr, all="ignore")
(ERROR_STATE,) = _context
_last_seen: tuple[Any, bool] = (None, False)


def is_strict() -> bool:
    """Whether a floating-point error would do more than warn."""
    global _last_seen
    state, seen = ERROR_STATE.get(None), _last_seen
    if state is not seen[0]:
        seen = _last_seen = state, not _LENIENT.issuperset(np.geterr().values())
    return seen[1]


class _Strictness:
    """A trace depends on it, since replaying one would skip the checks."""

    _version = property(lambda self: is_strict())


_STRICTNESS = _Strictness()


def must_check() -> bool:
    if (trace := current_trace()) is not None:
        trace.dependencies.add(_STRICTNESS)
    return is_strict()


def checked(compute: Callable[[], Any], real: Function, args: tuple, kwargs: dict[str, Any]) -> Any:
    """`compute()`, with the floating-point errors of `real(*args, **kwargs)`.

    As in NumPy, an error is reported after any write. A function with no result, such as `save`,
    is not run twice.
    """
    args, kwargs = substituted((args, kwargs), _value)
    with np.errstate(all="ignore"):
        result = compute()
    if result is not None:
        real(*args, **kwargs)
    return result


def _value(operand: Operand) -> Any:
    if not can_be_read(operand):
        raise UnimplementedError(
            f"NumPy's error state is {np.geterr()}, but a traced or batched value cannot be "
            'checked for floating-point errors. Put this code under np.errstate(all="ignore"), '
            "and test its results with np.isfinite, or call it without the transform."
        )
    values = np.array(value_of(operand))  # A copy, since the operand may be written to
    if spec_of(operand).weak and not values.ndim:
        return values.item()
    return values[()] if getattr(operand, "_is_scalar", False) else values
