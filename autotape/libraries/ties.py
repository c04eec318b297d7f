"""Refuses the gradient of a special case that holds only at the point that is differentiated.

Such a branch may lack the function's slope. `special_cases.py` finds the tests. Here they run, and
those that find a tie are noted until their function returns.
"""

import threading
import weakref
from typing import Any, NamedTuple

import numpy as np

from autotape.errors import CutGradientError
from autotape.gradients.recording import Recording
from autotape.libraries.probes import is_moving, is_real, plus, reals, refusing_zero, size_of
from autotape.libraries.residuals import largest_slope, residuals
from autotape.numpy._arrays.array import ndarray, of_tensor, unproxied
from autotape.runtime.state import active_recorders
from autotape.runtime.tensor import Operand
from autotape.scipy._scientific.rules import as_tensor
from autotape.support.location import user_location

# The kind of a comparison, its use, whether it is negated, and which outcomes lead to a series
Case = tuple[str, str, bool, tuple[bool, bool]]
_TOLERANCE = 1e-5  # A larger bound marks a range, and not a point.
_NOISE = 500  # In units of rounding
_ALWAYS_MEASURED = 16


class _Tie(NamedTuple):
    gap: Any
    noise: float
    outcome: bool  # Of the whole test, if this tie decides it
    line: str
    is_answer: bool  # Whether the function returns it, for its caller to act on


class _Answered(threading.local):
    ties: list[_Tie] | None = None


_answered = _Answered()
_verdicts: Any = weakref.WeakKeyDictionary()  # By recorder and line: a count, and the last one


def compared(ties: list[_Tie], case: Case, function: Any, at: int, /, *args: Any, **kw: Any) -> Any:
    """Its operands start at position `at`."""
    answer, x, y = function(*args, **kw), args[at], args[at + 1]
    if issubclass(type(x), Operand) or issubclass(type(y), Operand):
        _note(ties, case, x, y, answer)
    return answer


def truth(ties: list[_Tie], case: Case, x: Any) -> Any:
    if issubclass(type(x), Operand):
        _note(ties, case, x, 0, x)
    return x


def _note(ties: list[_Tie], case: Case, x: Any, y: Any, answer: Any) -> None:
    kind, use, is_negated, are_series = case
    at_a_tie = kind in ("eq", "small", "close")
    outcome = at_a_tie != is_negated
    if (are_series[outcome] and use != "answer") or (holds := reals(answer)) is None:
        return
    tied = (holds != 0) == at_a_tie
    if tied is False or not (np.any if use == "mask" else np.all)(tied):
        return
    if kind in ("small", "large"):
        y = 0 if type(bound := reals(y)) is float and 0 < bound <= _TOLERANCE else None
    if reals(x) is None or reals(y) is None or not (is_moving(x) or is_moving(y)):
        return
    noise = _NOISE * float(np.finfo((x if is_moving(x) else y).dtype).eps)
    with np.errstate(all="ignore"):
        tied = tied & (abs(reals(x) - reals(y)) <= noise)
    if np.any(tied) if use == "mask" else np.all(tied):
        gap = x - y if size_of(y) or is_moving(y) else x  # `residuals` looks for a size.
        gap = of_tensor(as_tensor(gap), is_scalar=False)  # The library may yet write into it.
        gap = gap if np.all(tied) else gap[tied]
        ties.append(_Tie(gap, noise, outcome, user_location(), use == "answer"))


def listen() -> None:
    _answered.ties = None


def asked(ties: list[_Tie], case: Case, listening: None, answer: Any) -> Any:
    """After a call in a test, which may be of a function such as `is_near_zero`."""
    _, _, is_negated, are_series = case
    for tie in _answered.ties or ():
        outcome = tie.outcome != is_negated
        if np.all(reals(answer) == tie.outcome) and not are_series[outcome]:
            ties.append(tie._replace(outcome=outcome, line=user_location(), is_answer=False))
    _answered.ties = None
    return answer


def decided(ties: list[_Tie], start: int, test: Any) -> bool:
    """Forgets the ties that another part of an `and` or an `or` has overruled."""
    outcome = bool(test)
    if len(ties) > start:
        ties[start:] = [tie for tie in ties[start:] if tie.outcome == outcome]
    return outcome


def unless_special(ties: list[_Tie], result: Any) -> Any:
    """What a function returns. It refuses gradients if a tie would not hold at nearby inputs."""
    if not ties:
        return result
    _answered.ties = [tie for tie in ties if tie.is_answer]
    for tie in ties:
        if not tie.is_answer and _breaks_nearby(tie):
            message = (
                f"At {tie.line}, the library takes a special case that holds only at this exact "
                "point, so its result may lack the slope of the function. Differentiate at a "
                "nearby point, such as 1e-4 in place of 0."
            )
            return _refused(result, refusing_zero(tie.gap, message), message)
    return result


def _breaks_nearby(tie: _Tie) -> bool:
    """A slope takes a pass over the tape, so a loop's ties are measured ever more rarely."""
    if not (recorders := active_recorders()):
        return False
    verdicts = _verdicts.setdefault(recorders[-1], {})
    count, breaks = verdicts.get(tie.line, (0, False))
    if count < _ALWAYS_MEASURED or count.bit_count() == 1:
        parts = [tie.gap]
        for recording in (x for x in recorders if isinstance(x, Recording)):
            for _ in range(2):  # As in `abs(norm(x))`, neither of which has a slope at zero
                found = [y for x in parts for y in residuals(recording, x) or [x]]
                # An item of an array of sizes leads back to the residuals of all of them.
                parts = found if all(size_of(x) <= tie.noise for x in found) else parts
        breaks = any(largest_slope(x) > tie.noise for x in parts)
    verdicts[tie.line] = count + 1, breaks
    return breaks


def _refused(result: Any, zero: Any, message: str) -> Any:
    if type(result) is tuple:
        return tuple(x if x is None else _refused(x, zero, message) for x in result)
    if isinstance(result, str | bool | np.bool_):
        return result
    is_array = type(unproxied(result)) is ndarray
    if is_array and is_real(result) and result.flags.writeable:
        result[...] = plus(result, zero)  # A copy would not be the array that others refer to.
        return result
    if is_real(result) and not is_array and not np.ndim(result):
        return plus(result, zero)
    raise CutGradientError(message)  # Nothing else can carry the refusal to a gradient.
