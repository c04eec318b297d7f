"""The adjoint and the tangents of an initial value problem, each solved with error control."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
import scipy.sparse

from autotape.errors import FailedPreconditionError
from autotape.scipy._scientific.rules import numbers
from autotape.scipy._scientific.solvers.closure import packed
from autotape.scipy._scientific.solvers.problem import Problem

_MAX_DENSE_SIZE = 300  # LSODA takes only a dense Jacobian.
_STEP_RATIO = 8


class Course(NamedTuple):
    """A solved problem: its state at any time, and the times at which the solver's steps ended."""

    state: Callable[[Any], np.ndarray]
    mesh: np.ndarray
    is_mild: bool = False  # Whether LSODA solved it without its method for stiff problems


def _legs(mesh: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """The bounds of runs of similar steps, and each one's longest step.

    A derivative is solved with steps no longer, or it could skip a pulse that the solver resolved.
    """
    bounds: list[float] = []
    longest, shortest = [0.0], np.inf
    for time, step in zip(mesh, abs(np.diff(mesh)), strict=False):
        if not bounds or max(longest[-1], step) > _STEP_RATIO * min(shortest, step):
            bounds.append(time)
            longest.append(step)
            shortest = step
        longest[-1], shortest = max(longest[-1], step), min(shortest, step)
    return np.array([*bounds, mesh[-1]]), longest[1:]


class _StiffAfterAll(Exception):
    pass


def _without_restarting(solve: Any, slope: Any, span: Sequence[float], options: dict) -> Any:
    """LSODA starts each interval at first order, so it takes more calls than this."""
    length = abs(span[1] - span[0])
    step = min(length, 6 * options["max_step"])  # It calls the function 12 times in a step.
    calls = iter(range(int(200 * (2 + length / step))))

    def counted(t: float, y: np.ndarray) -> np.ndarray:
        if next(calls, None) is None:
            raise _StiffAfterAll
        return slope(t, y)

    tolerances = {"rtol": options["rtol"], "atol": options["atol"]}
    try:
        return solve(counted, method="DOP853", first_step=step, max_step=step, **tolerances)
    except _StiffAfterAll:
        return None


@dataclasses.dataclass(frozen=True, eq=False)
class Trajectory(Problem):
    """Its result is the state at each of `times`.

    Attributes:
        course: Gives the solution without tangents. It is called inside the closure's `as_it_was`.
        atol: One for each element of that solution.
    """

    times: np.ndarray
    course: Callable[[], Course]
    method: Any
    rtol: float
    atol: np.ndarray

    def path(self) -> tuple[np.ndarray, Callable[[float], np.ndarray]]:
        return self.course().mesh, self._state

    def values(self) -> np.ndarray:
        return self._state(self.times).T if len(self.times) else np.zeros((0, len(self.start)))

    @functools.cached_property
    def _state(self) -> Callable[[Any], np.ndarray]:
        size, mesh = len(self.start), self.course().mesh
        if len(self.starts) == 1:
            return self.course().state
        scale = abs(packed(numbers(list(self.parameters)))).max(initial=1)
        atol = np.concatenate([self.atol, np.full(size - len(self.atol), self._fine_atol / scale)])
        state, ends, pieces = self.start, [mesh[0]], []

        def jacobian(t: float, y: np.ndarray) -> Any:
            return scipy.sparse.csc_array(self.closure.jacobian(t, y)[:, :size])

        for span, step in self._spans(np.zeros(0), mesh[-1]):
            leg = self._solved(self.closure.value, jacobian, span, state, step, atol, dense=True)
            state = leg.y[:, -1]
            ends.append(span[1])
            pieces.append(leg.sol)
        if not pieces:
            return lambda t: np.multiply.outer(state, np.ones_like(t))
        return scipy.integrate.OdeSolution(ends, pieces)

    def adjoint(self, g: np.ndarray) -> np.ndarray:
        size, forward, first = len(self.start), self._state, self.course().mesh[0]
        # A gradient is small where its parameter is large.
        scales = abs(packed([np.ones(size), *numbers(list(self.parameters))]))
        atol, state = self._fine_atol / np.maximum(scales, 1), np.zeros(len(scales))

        def slope(t: float, state: np.ndarray) -> np.ndarray:
            return -self.closure.pullback(t, forward(t), state[:size])

        def jacobian(t: float, state: np.ndarray) -> Any:
            columns = scipy.sparse.csc_array(-self.closure.jacobian(t, forward(t)).T)
            columns.resize(len(state), len(state))
            return columns

        is_asked = g.any(axis=1)
        times, jumps = self.times[is_asked], g[is_asked]
        is_due = np.ones(len(times), bool)
        for span, step in self._spans(times, times[abs(times - first).argmax()])[::-1]:
            is_now = is_due & (abs(times - first) >= abs(span[1] - first))
            state[:size] += jumps[is_now].sum(axis=0)
            is_due &= ~is_now
            state = self._solved(slope, jacobian, span[::-1], state, step, atol).y[:, -1].copy()
        state[:size] += jumps[is_due].sum(axis=0)
        return state

    @property
    def _fine_atol(self) -> float:
        """For derivatives of about size 1, whose unit is not that of the user's `atol`."""
        return float(np.clip(self.atol.min(), 1e-6 * self._rtol, 1e-3 * self._rtol))

    @property
    def _rtol(self) -> float:
        return max(self.rtol / 3, self.precision / 10, 1e-13)

    def _spans(self, stops: np.ndarray, last: float) -> list[tuple[tuple[float, float], float]]:
        """The intervals up to `last` between the stops and the legs, each with its longest step."""
        bounds, steps = _legs(self.course().mesh)
        sign = 1 if bounds[-1] >= bounds[0] else -1
        ends = np.unique(sign * np.concatenate([bounds, stops]))
        ends = ends[ends <= sign * last]
        legs = np.searchsorted(sign * bounds, ends, "right") - 1
        return [
            ((sign * a, sign * b), steps[leg])
            for a, b, leg in zip(ends, ends[1:], legs, strict=False)
            if b - a > 1e-14 * max(abs(a), abs(b))
        ]

    def _solved(
        self,
        slope: Callable[..., np.ndarray],
        jacobian: Callable[..., Any],
        span: Sequence[float],
        state: np.ndarray,
        max_step: float,
        atol: np.ndarray,
        dense: bool = False,
    ) -> Any:
        method, options = (
            self.method,
            {"rtol": self._rtol, "atol": atol, "max_step": max_step * 1.01},
        )
        name = getattr(method, "__name__", method)
        if name == "LSODA" and len(state) <= _MAX_DENSE_SIZE:
            options["jac"] = lambda t, y: jacobian(t, y).toarray()
        elif name in ("BDF", "LSODA", "Radau"):
            method, options["jac"] = name.replace("LSODA", "BDF"), jacobian

        def finite_slope(t: float, y: np.ndarray) -> np.ndarray:
            value = slope(t, y)
            if t == span[0] and not np.isfinite(value).all():  # SciPy would never return.
                raise self._failure(f"A slope is not finite at t={t}.")
            return value

        solve = functools.partial(
            scipy.integrate.solve_ivp, t_span=span, y0=state, dense_output=dense
        )
        result = (
            _without_restarting(solve, finite_slope, span, options)
            if self.course().is_mild
            else None
        )
        result = result or solve(finite_slope, method=method, **options)
        if not result.success or not np.isfinite(result.y[:, -1]).all():
            raise self._failure(result.message)
        return result

    def _failure(self, message: str) -> Exception:
        return FailedPreconditionError(
            f"The equation for a derivative of {self.name} could not be integrated. {message} "
            "Check that the function has finite derivatives along the solution."
        )
