"""SciPy's `solve_ivp` and `odeint`, differentiable."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate

from autotape.errors import FailedPreconditionError
from autotape.numpy._arrays.conversion import array, asarray
from autotape.numpy._arrays.host import adopted
from autotape.numpy._arrays.views import atleast_1d
from autotape.runtime.mutable import nothing_records
from autotape.scipy._scientific.rules import as_tensor, is_recorded, numbers, refusing
from autotape.scipy._scientific.solvers.calling import (
    Arguments,
    Function,
    for_scipy,
    solve,
    solver_for,
)
from autotape.scipy._scientific.solvers.closure import UserFunction, Uses
from autotape.scipy._scientific.solvers.implicit import implicit
from autotape.scipy._scientific.solvers.limits import carried
from autotape.scipy._scientific.solvers.problem import solution
from autotape.scipy._scientific.solvers.trajectory import Course, Trajectory

_ODEINT_TOLERANCE = 1.49012e-8


class _Equation:
    """One call of a solver. A complex state is differentiated as its real and imaginary parts."""

    def __init__(self, name: str, f: Function, given: UserFunction, t0: Any, y0: Any) -> None:
        """`f(t, y)` calls `given`."""
        self._name, self._given, self._t0, self._y0 = name, given, t0, atleast_1d(asarray(y0))
        self._is_complex = self._y0.dtype.kind == "c"
        is_complex, real, joined = self._is_complex, _real, _joined  # No cycle through `self`
        self.slope = lambda t, y: real(_slope(name, f, t, joined(y, is_complex)), is_complex)
        self._uses = Uses(name, self.slope)

    def watched(self, t: float, y: np.ndarray) -> np.ndarray:
        """The function for SciPy to call."""
        return self.joined(self._uses.value(t, self.real(y)))

    def real(self, y: Any) -> Any:
        return _real(y, self._is_complex)

    def joined(self, y: Any) -> Any:
        return _joined(y, self._is_complex)

    def finish(
        self, failure: str | None, course: Callable[[], Course], method: Any, rtol: Any, atol: Any
    ) -> None:
        """Once the solver is done."""
        closure, parameters = self._uses.closure(self._given)
        start = self.real(self._y0 * np.ones(()))
        start = carried(self._name, self.slope, start, self._t0, float(numbers(self._t0)))
        atol = np.tile(np.broadcast_to(atol, self._y0.shape), 1 + self._is_complex)
        self._failure = failure and f"the integration failed. {failure}"
        self.problem = Trajectory(
            self._name, closure, [as_tensor(start)], parameters, np.zeros(0), course, method,
            float(np.min(rtol)), atol,
        )  # fmt: skip

    def states(self, times: np.ndarray, values: np.ndarray, moving: dict[int, Any]) -> Any:
        """The real states at constant times, as rows. `moving` has the times that are recorded."""
        values, problem = self.real(values), self.problem
        if self._failure:
            return refusing(self._name, [*problem.inputs, *moving.values()], values, self._failure)
        states = solution(dataclasses.replace(problem, times=np.array(times, float)), values)
        if not moving:
            return states
        rows = list(states)
        for i, time in moving.items():
            rows[i] = carried(self._name, self.slope, rows[i], float(times[i]), time)
        return np.stack(rows)

    def event(self, condition: Function, time: float, value: np.ndarray) -> tuple[Any, Any]:
        """The time at which `condition` is 0, and the real state then."""
        state = self.states(np.array([time]), value[None], {})[0]
        at = functools.partial(carried, self._name, self.slope, state, time)
        moment = implicit("an event", lambda t: condition(t, self.joined(at(t))), time)
        return moment, at(moment)


def _real(y: Any, is_complex: bool) -> Any:
    return np.concatenate([y.real, y.imag], axis=-1) if is_complex else y


def _joined(y: Any, is_complex: bool) -> Any:
    half = y.shape[-1] // 2
    return y[..., :half] + 1j * y[..., half:] if is_complex else y


def _slope(name: str, f: Function, t: Any, y: Any) -> Any:
    slope = asarray(f(t, y))
    if slope.size not in (1, y.size):
        raise ValueError(f"The function of {name} gave {slope.size} slopes for {y.size} states.")
    return slope if slope.shape == y.shape else np.broadcast_to(slope.ravel(), y.shape)


def _moving(times: Any, count: int) -> dict[int, Any]:
    return dict(enumerate(asarray(times)[:count])) if is_recorded(times) else {}


class _DenseSolution:
    """SciPy's `OdeSolution`, differentiable by the time and by all that the solution is."""

    def __init__(self, equation: _Equation, real: Any) -> None:
        self._equation, self._real = equation, real

    def __call__(self, t: Any) -> Any:
        if nothing_records():
            return adopted(self._real(numbers(t)))
        t, equation = asarray(t), self._equation
        times = np.array(numbers(t), float, ndmin=1)
        values = self._real(times).T
        if np.any((times < self._real.t_min) | (times > self._real.t_max)):
            reason = "a time lies outside the span that was integrated. Widen t_span."
            states = refusing("solve_ivp", [*equation.problem.inputs, t], values, reason)
        elif moving := _moving(atleast_1d(t), len(times)):
            with equation.problem.closure.as_it_was():
                states = equation.joined(equation.states(times, values, moving))
        else:
            states = equation.joined(equation.states(times, values, {}))
        return states.T if t.ndim else states[0]

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_real"), name)


def _condition_for_scipy(event: Function, args: Sequence[Any]) -> Function:
    condition: Any = for_scipy(lambda t, y: event(t, y, *args), state_at=1)
    for name in ("terminal", "direction"):
        setattr(condition, name, getattr(event, name, 0))
    return condition


@solver_for(scipy.integrate.solve_ivp)
def solve_ivp(real: Function, arguments: Arguments) -> Any:
    jac, events = arguments.get("jac"), arguments.get("events")
    args = () if (args := arguments.pop("args", None)) is None else tuple(args)
    events, (t0, t1) = [events] if callable(events) else events, arguments["t_span"]
    is_vectorized, is_dense = arguments.pop("vectorized", False), arguments.get("dense_output")
    fun = UserFunction(arguments["fun"], args)

    def f(t: Any, y: Any) -> Any:
        return fun(t, y[:, None] if is_vectorized else y)

    if callable(jac):
        arguments["jac"] = lambda t, y: jac(t, y, *args)
    if events is not None:
        arguments["events"] = [_condition_for_scipy(event, args) for event in events]
    equation = _Equation("solve_ivp", f, fun, t0, arguments["y0"])
    is_plain = nothing_records() and not is_dense
    result = solve(
        real, arguments | {"fun": equation.watched, "dense_output": not is_plain}, ["jac"], 1
    )
    if is_plain:
        result.update({key: adopted(value) for key, value in result.items()})
        return result

    dense, is_mild = result.sol, arguments.get("method") == "LSODA" and not result.njev
    course = Course(lambda t: equation.real(dense(t).T).T, np.asarray(dense.ts), is_mild)
    options = {"method": "RK45", "rtol": 1e-3, "atol": 1e-6}
    options = {name: numbers(arguments.get(name, default)) for name, default in options.items()}
    equation.finish(None if result.success else result.message, lambda: course, **options)
    times = np.array(result.t, float)
    values = np.reshape(result.y, (len(equation._y0), len(times))).T
    if (t_eval := arguments.get("t_eval")) is not None:
        moving = _moving(t_eval, len(times))
    else:
        ends = {0: t0, len(times) - 1: t1} if result.status == 0 else {0: t0}
        moving = {i: time for i, time in ends.items() if is_recorded(time)}
    for i, event in enumerate(events or ()):
        found = [
            equation.event(lambda t, y, event=event: event(t, y, *args), float(time), value)
            for time, value in zip(result.t_events[i], result.y_events[i], strict=True)
        ]
        if found and result.status == 1 and t_eval is None and result.t_events[i][-1] == times[-1]:
            moving[len(times) - 1] = found[-1][0]
        result.t_events[i] = array([time for time, _ in found], float)
        result.y_events[i] = array([equation.joined(state) for _, state in found])
    result.y = equation.joined(equation.states(times, values, moving)).T
    result.t = array([moving.get(i, time) for i, time in enumerate(times)] if moving else times)
    result.sol = _DenseSolution(equation, dense) if is_dense else None
    return result


@solver_for(scipy.integrate.odeint)
def odeint(real: Function, arguments: Arguments) -> Any:
    jac, args = arguments.get("Dfun"), arguments.pop("args", ())
    func = UserFunction(arguments["func"], args)
    step, t = 1 if arguments.get("tfirst") else -1, asarray(arguments["t"])
    if jac is not None:
        arguments["Dfun"] = lambda t, y: jac(*(t, y)[::step], *args)
    equation = _Equation("odeint", lambda t, y: func(*(t, y)[::step]), func, t[0], arguments["y0"])
    own = {"func": equation.watched, "tfirst": True}
    if nothing_records():
        return adopted(solve(real, arguments | own, ["Dfun"], 1))
    values, info = solve(real, arguments | own | {"full_output": True}, ["Dfun"], 1)
    times = np.array(numbers(t), float)
    rtol, atol = (numbers(arguments.get(name)) for name in ("rtol", "atol"))
    rtol, atol = (_ODEINT_TOLERANCE if x is None else x for x in (rtol, atol))
    stops, max_step = numbers(arguments.get("tcrit")), numbers(arguments.get("hmax")) or np.inf

    @functools.cache
    def course() -> Course:
        """`odeint` keeps no steps, so a derivative begins by solving again."""
        options = {"rtol": float(np.min(rtol)), "atol": atol, "max_step": max_step}
        return _solved_again(equation.problem, times, values, stops, options)

    has_failed = not info["message"].startswith(("Integration successful", "Nothing was done"))
    equation.finish(info["message"] if has_failed else None, course, "LSODA", rtol, atol)
    states = equation.states(times, values, _moving(t, len(times)))
    return (states, info) if arguments.get("full_output") else states


def _solved_again(
    problem: Trajectory, times: np.ndarray, values: np.ndarray, stops: Any, options: Arguments
) -> Course:
    first, last, state = times[0], times[-1], problem.start
    if first == last:
        return Course(lambda t: np.multiply.outer(state, np.ones_like(t)), times[:1])
    inner = [t for t in np.ravel([] if stops is None else stops) if (t - first) * (last - t) > 0]
    ends = sorted({first, *inner, last}, reverse=bool(last < first))
    legs: list[Any] = []
    for span in zip(ends, ends[1:], strict=False):
        start = legs[-1].y[:, -1] if legs else state
        legs.append(
            scipy.integrate.solve_ivp(
                problem.closure.value, span, start, "LSODA", dense_output=True, **options
            )
        )
    dense = scipy.integrate.OdeSolution(ends, [leg.sol for leg in legs])
    allowed = max(1e-3, 100 * options["rtol"]) * abs(values).max(axis=0) + 1e3 * problem.atol
    if not all(leg.success for leg in legs) or not np.all(abs(dense(times).T - values) <= allowed):
        raise FailedPreconditionError(
            "A second solve, for the derivative of odeint, did not find the same solution. Tighten "
            "rtol and atol, or set hmax if the function has short pulses."
        )
    mesh = np.concatenate([[first], *(leg.t[1:] for leg in legs)])
    return Course(dense, mesh, is_mild=not any(leg.njev for leg in legs))
