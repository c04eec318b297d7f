"""The op that refuses indices which are out of range, and passes the others on.

Whatever uses the indices depends on its result, gradients included, so all of that fails with it.
XLA cannot raise, and a callback to Python would slow every run. So the kernel only leaves a mark,
which `flagged` turns into a boolean for the program's caller to read.
"""

import contextvars
import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.errors import OutOfRangeError
from autotape.ir.call import Call
from autotape.ir.forms import families, rules
from autotape.ir.forms.recipes import Recipe
from autotape.ir.op import Op
from autotape.ir.settings import with_x64

_REMEDY = 'To ignore such entries in x.at[i] updates and segment ops, pass mode="drop".'
NARROWED = "Narrowed integer"  # The subject of a check that an integer fits in a narrower dtype
# JAX's x64 switch where `flagged` was called. checkify needs all its error codes in that width.
_flagged_with_x64: contextvars.ContextVar[bool] = contextvars.ContextVar("flagged_with_x64")


def extremes(values: np.ndarray | int) -> tuple[int, int]:
    if isinstance(values, int):
        return values, values
    # On small arrays this is several times as fast as `min` and `max`.
    return values.item(values.argmin()), values.item(values.argmax())


def require_in_range(indices: np.ndarray | int, low: int, high: int, subject: str) -> None:
    """Raises unless these integers, of which there is at least one, are all in `[low, high)`."""
    for extreme in extremes(indices):
        if not low <= extreme < high:
            if subject == NARROWED:
                raise OutOfRangeError(
                    f"The integer {extreme} does not fit in the 32 bits that it gets beside a "
                    "narrower tensor. As an index it is out of range. As data, cast it to a float, "
                    "or turn on JAX's x64."
                )
            raise OutOfRangeError(
                f"{subject} {extreme} is out of range for size {high}. Use values from {low} to "
                f"{high - 1}. {_REMEDY if subject in ('Index', 'Segment id') else ''}".rstrip()
            )


def numpy_in_range(indices: Any, low: Any, high: Any, *, subject: str) -> Any:
    if np.size(indices):  # A batch can be empty.
        require_in_range(
            np.asarray(indices), np.asarray(low).item(), np.asarray(high).item(), subject
        )
    return indices


def error_inside(place: str) -> OutOfRangeError:
    """For compiled code, which reports no more than a flag."""
    return OutOfRangeError(
        f"An index, label or segment id is out of range inside {place}. Run it under "
        f"at.detect_anomalies() to see the value and the line. {_REMEDY}"
    )


def mark(failed: Any) -> None:
    """Inside a kernel: makes `flagged` report a failure if the boolean scalar is true."""
    from jax.experimental import checkify

    message = "An index, label or segment id is out of range."
    with_x64(_flagged_with_x64.get(jax.enable_x64.value), checkify.debug_check, ~failed, message)


def flagged(call: Call, *arrays: Any) -> tuple[Sequence[Any], Any]:
    """`call.emit`, and whether a check failed in a branch or a trip of a loop that did run."""
    if not call.effects.checks_range:
        return call.emit(*arrays), np.False_
    from jax.experimental import checkify

    token = _flagged_with_x64.set(jax.enable_x64.value)
    try:
        error, results = checkify.checkify(lambda: call.emit(*arrays))()
    finally:
        _flagged_with_x64.reset(token)
    flags = [leaf.any() for leaf in map(jnp.asarray, jax.tree.leaves(error)) if leaf.dtype == bool]
    return results, functools.reduce(operator.or_, flags, np.False_)


def _in_range(indices: Any, low: Any, high: Any, *, subject: str) -> Any:
    wide = indices.astype(int)  # An unsigned one that is too large for this turns negative.
    mark(((wide < (0 if indices.dtype.kind == "u" else low)) | (wide >= high)).any())
    return indices


# The bounds are operands, so that one native kernel serves every size.
IN_RANGE = Op(
    "InRange",
    _in_range,
    families.custom(
        lambda indices, low, high, *, subject: rules.moved(indices, indices.shape),
        numpy_in_range,
        passes=0,
        batched=families.same_attrs,
        native=lambda call: (
            Recipe("same") if call.inputs[0].dtype in (np.int32, np.int64) else None
        ),
    ),
)
