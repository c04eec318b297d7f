"""SciPy's `solve_ivp` and `odeint`, differentiable."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.integrate

from autotape.numpy._arrays.conversion import array, asarray
from autotape.numpy._arrays.host import adopted
from autotape.numpy._arrays.views import atleast_1d
from autotape.runtime.state import highest_order
from autotape.scipy._scientific.rules import (
    is_recorded,
    is_unwatched,
    numbers,
    open_registries,
    refusing,
)
from autotape.scipy._scientific.solvers import calling, collocation
from autotape.scipy._scientific.solvers.calling import (
    Arguments,
    for_scipy,
    own_copy,
    solve,
    solver_for,
)
from autotape.scipy._scientific.solvers.collocation import Accuracy
from autotape.scipy._scientific.solvers.function import Function
from autotape.scipy._scientific.solvers.implicit import MIXED_REGISTRIES, implicit
from autotape.scipy._scientific.solvers.limits import advance, change
from autotape.scipy._scientific.solvers.mesh import Mesh
from autotape.scipy._scientific.solvers.runs import as_one_step
from autotape.scipy._scientific.solvers.smoothness import CUT, deciding_inputs, hides_its_slope
from autotape.scipy._scientific.solvers.stages import RULE

_ODEINT_TOLERANCE = 1.49012e-8
_MAX_PATH_ERROR = 1e-3
_TIGHTER = (1e-6, 1e-9, 1e-11, 1e-13)
_TOO_STEEP = (
    "its function changes so steeply with the state that no tolerance resolves the crossing. Make "
    "that switch less steep, or write it as a true jump, with np.sign or a comparison."
)
Solution = Callable[[np.ndarray], np.ndarray]  # From times, in the order of solving, to rows


class _Equation:
    """One call of a solver.

    For its derivatives, a complex state is its real and imaginary parts, and time always rises.
    """

    def __init__(self, name: str, f: calling.Function, t0: Any, t1: Any, y0: Any) -> None:
        self._f, self._t0, self._y0 = f, t0, atleast_1d(asarray(y0))
        is_complex = self._is_complex = self._y0.dtype.kind == "c"
        sign = self._sign = 1 if numbers(t1) >= numbers(t0) else -1

        def slope(t: Any, y: Any) -> Any:
            y = _joined(y, is_complex)
            value = _fitted(name, asarray(f(t if sign > 0 else -t, y)), y)
            return _real(value if sign > 0 else -value, is_complex)

        self._function = Function(name, slope, self._y0.size * (1 + is_complex))
        self._failure: Exception | None = None
        self._mesh: Mesh | None = None
        self._changes: Any = None

    def plain(self, t: float, y: np.ndarray) -> np.ndarray:
        """The function for SciPy to call."""
        value = calling.read(self._f(t, own_copy(y)))
        return _fitted(
            self._function.name, np.array(value, complex if self._is_complex else float), y
        )

    def watched(self, t: float, y: np.ndarray) -> np.ndarray:
        """`plain`, if a derivative may follow."""
        value = self.plain(t, y)
        slope = self.real(value if self._sign > 0 else -value)
        self._function.note_call(self._sign * t, self.real(y), slope)
        return value

    def real(self, y: Any) -> Any:
        return _real(y, self._is_complex)

    def joined(self, y: Any) -> Any:
        return _joined(y, self._is_complex)

    def finish(
        self, failure: str | None, steps: np.ndarray, solution: Solution, accuracy: Accuracy
    ) -> None:
        """Once the solver is done. `steps` are the times at which its steps ended, in any order."""
        function = self._function
        try:
            function.check()
            if failure:
                raise function.error(f"the integration failed. {failure}")
            atol = np.tile(np.broadcast_to(accuracy.atol, self._y0.shape), 1 + self._is_complex)
            accuracy = accuracy._replace(rtol=float(np.min(accuracy.rtol)), atol=atol)
            self._differentiate(np.unique(self._sign * steps), solution, accuracy)
        except Exception as error:
            self._failure = error

    def _differentiate(self, steps: np.ndarray, solution: Solution, accuracy: Accuracy) -> None:
        function, sign, order = self._function, self._sign, max(highest_order(), 1)
        y0 = np.array(numbers(self.real(self._y0)), float)
        start = change(self.real(self._y0 * np.ones(())))
        moved = sign * change(asarray(self._t0, float)).reshape(1)
        # At a tight tolerance, a cell resolves two steps of a method that is not Runge-Kutta's.
        stride = 1 + (accuracy.is_multistep and accuracy.rtol < 1e-7)
        mesh = _mesh(function, steps, lambda t: self.real(solution(sign * t)), stride, order)
        point = mesh.points.take(np.s_[:1, 0]) if mesh else function.at(steps[:1], y0[None])
        if is_recorded(moved):
            start = start + advance(function, point, start, moved, np.zeros(1))[0]
        self._mesh = mesh
        if mesh is None:
            self._changes = start
        elif function.is_needed(start):
            self._check_slopes(mesh)
            allowed = np.clip(1e3 * max(accuracy.rtol, function.precision), 1e-4, _MAX_PATH_ERROR)
            tighter = self._tighter_paths(steps, y0, abs(mesh.points.y).max(axis=(0, 1)), accuracy)
            while (found := collocation.changes(mesh, start, order, accuracy, allowed)) is None:
                path, allowed = next(tighter, None), _MAX_PATH_ERROR
                if path is None or (mesh := _mesh(function, *path, 2, order)) is None:
                    raise function.error(_TOO_STEEP)
            self._mesh, self._changes = mesh, found

    def _tighter_paths(
        self, steps: np.ndarray, y0: np.ndarray, sizes: np.ndarray, accuracy: Accuracy
    ) -> Iterator[tuple[np.ndarray, Solution]]:
        """The steps and the solutions of ever more exact solves, which only derivatives use."""
        sign, sizes = self._sign, np.where(sizes > 0, sizes, sizes.max() or 1)
        is_large = len(y0) > 100 and not accuracy.is_stiff  # LSODA has room for a dense Jacobian.
        method = scipy.integrate.DOP853 if is_large else scipy.integrate.LSODA

        def slope(t: float, y: np.ndarray) -> np.ndarray:
            return sign * self.real(self.plain(sign * t, self.joined(y)))

        for rtol in _TIGHTER:
            if rtol > max(accuracy.rtol / 30, _TIGHTER[-1]) or rtol < self._function.precision:
                continue
            atol = np.minimum(np.where(accuracy.atol > 0, accuracy.atol, np.inf), rtol * sizes / 10)
            options = {"rtol": rtol, "atol": atol, "max_step": np.diff(steps).max()}
            solver, times, parts = method(slope, steps[0], y0, steps[-1], **options), [steps[0]], []
            for _ in range(5000 + 100 * len(steps)):
                if solver.step() is None and solver.t > times[-1]:
                    times.append(solver.t)
                    parts.append(solver.dense_output())
                if solver.status != "running":
                    break
            if solver.status != "finished":
                return
            dense = scipy.integrate.OdeSolution(times, parts, alt_segment=not is_large)
            yield np.array(times), lambda t, dense=dense: dense(t).T  # type: ignore[misc]

    def _check_slopes(self, mesh: Mesh) -> None:
        function = self._function
        function.check_reads()
        if len(open_registries()) > 1:
            raise function.error(MIXED_REGISTRIES)
        if function.reads_state:
            points = mesh.points.take(np.s_[:, 3])
            firsts = np.unique(points.piece, return_index=True)[1]
            for i in {*firsts[:50], *range(0, len(points.t), 1 + len(points.t) // 5)}:
                if hides_its_slope(lambda y, i=i: function.f(float(points.t[i]), y), points.y[i]):  # type: ignore[misc]
                    raise function.error(CUT)

    def inputs(self) -> list[Any]:
        return [self._y0, self._t0, *self._function.inputs()]

    def states(self, times: Any, values: np.ndarray, is_later: bool = False) -> Any:
        """`values`, which are the solver's states at these times, with their derivatives."""
        function, mesh, values = self._function, self._mesh, self.real(values)
        t = self._sign * np.array(numbers(times), float)
        try:
            if self._failure:
                raise self._failure
            dy = np.zeros(values.shape)
            if self._changes is not None and len(t):
                changes = self._changes
                dy = collocation.interpolated(mesh, changes, t) if mesh else dy + changes
            if len(t) and is_recorded(times):
                if is_later:
                    function.check()
                points = mesh.at(mesh.inside(t)) if mesh else function.at(t, values)
                dy = dy + advance(function, points, dy, 0 * t, self._sign * change(times))
        except Exception as reason:
            return self.joined(refusing(function.name, [*self.inputs(), times], values, reason))
        return self.joined(asarray(own_copy(values) + dy))

    def event(self, condition: calling.Function, time: float, value: np.ndarray) -> tuple[Any, Any]:
        """The time at which `condition` is 0, and the state then."""

        def state(t: Any) -> Any:
            moved = value
            if lag := float(numbers(t)) - time:  # The checks of a root also look beside it.
                moved = value + lag * self.plain(time, value)
            return self.states(asarray(t).reshape(1), moved[None])[0]

        def placing() -> list[Any]:
            y = state(time)
            return deciding_inputs(lambda t: condition(t, y), time)

        if self._failure:
            moment = refusing("an event", self.inputs(), time, self._failure)[()]
        else:
            moment = implicit("an event", lambda t: condition(t, state(t)), time, placing=placing)
        return moment, state(moment)


def _mesh(
    function: Function, steps: np.ndarray, solution: Solution, stride: int, order: int
) -> Mesh | None:
    """With a first cell for every `stride` steps. None if the span is too short for any."""
    # The function is read just inside the span, which may have been split at a jump.
    gaps = np.maximum(
        1e-10 * np.diff(steps).max(initial=0) * np.array([1e-3, 1]),
        256 * np.spacing(abs(steps[[0, -1]])),
    )
    first, last = steps[0] + gaps[0], steps[-1] - gaps[1]
    if first >= last:
        return None
    inner = steps[(steps > first + gaps[0]) & (steps < last - gaps[1])][::stride]
    edges = np.concatenate([[first], inner, [last]])
    reach = np.maximum.accumulate(np.diff(edges))
    return Mesh(function, collocation.sampled(steps, solution), RULE, edges, reach, order)


def _real(y: Any, is_complex: bool) -> Any:
    return np.concatenate([y.real, y.imag], axis=-1) if is_complex else y


def _joined(y: Any, is_complex: bool) -> Any:
    half = y.shape[-1] // 2
    return y[..., :half] + 1j * y[..., half:] if is_complex else y


def _fitted(name: str, slope: Any, y: Any) -> Any:
    if slope.shape == y.shape:
        return slope
    if slope.size not in (1, y.size):
        raise ValueError(f"The function of {name} gave {slope.size} slopes for {y.size} states.")
    return np.broadcast_to(slope.ravel(), y.shape)


class _DenseSolution:
    """SciPy's `OdeSolution`, differentiable by the time and by all that the solution is."""

    def __init__(self, equation: _Equation, real: Any) -> None:
        self._equation, self._real = equation, real

    def __call__(self, t: Any) -> Any:
        if is_unwatched():
            return adopted(self._real(numbers(t)))
        t, equation = asarray(t), self._equation
        times = np.array(numbers(t), float, ndmin=1)
        values = self._real(times).T
        with as_one_step():
            if np.any((times < self._real.t_min) | (times > self._real.t_max)):
                reason = "a time lies outside the span that was integrated. Widen t_span."
                states = refusing("solve_ivp", [*equation.inputs(), t], values, reason)
            else:
                states = equation.states(atleast_1d(t), values, is_later=True)
        return states.T if t.ndim else states[0]

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_real"), name)


def _condition_for_scipy(event: calling.Function, args: Sequence[Any]) -> calling.Function:
    condition: Any = for_scipy(lambda t, y: event(t, y, *args), state_at=1)
    for name in ("terminal", "direction"):
        setattr(condition, name, getattr(event, name, 0))
    return condition


@solver_for(scipy.integrate.solve_ivp)
def solve_ivp(real: calling.Function, arguments: Arguments) -> Any:
    jac, events = arguments.get("jac"), arguments.get("events")
    args = () if (args := arguments.pop("args", None)) is None else tuple(args)
    events, (t0, t1) = [events] if callable(events) else events, arguments["t_span"]
    is_vectorized, is_dense = arguments.pop("vectorized", False), arguments.get("dense_output")
    fun = arguments["fun"]

    def f(t: Any, y: Any) -> Any:
        return fun(t, y[:, None] if is_vectorized else y, *args)

    if callable(jac):
        arguments["jac"] = lambda t, y: jac(t, y, *args)
    if events is not None:
        arguments["events"] = [_condition_for_scipy(event, args) for event in events]
    equation = _Equation("solve_ivp", f, t0, t1, arguments["y0"])
    if is_unwatched() and not is_dense:
        result = solve(real, arguments | {"fun": equation.plain}, ["jac"], 1)
        result.update({key: adopted(value) for key, value in result.items()})
        return result

    own = {"fun": equation.watched, "dense_output": True}
    result = solve(real, arguments | own, ["jac"], 1, keeps_recording=True)
    dense = result.sol
    if not is_unwatched():
        rtol, atol = numbers([arguments.get("rtol", 1e-3), arguments.get("atol", 1e-6)])
        accuracy = Accuracy(
            rtol, atol, bool(result.nlu), arguments.get("method") in ("BDF", "LSODA")
        )
        failure = None if result.success else result.message
        equation.finish(failure, np.asarray(dense.ts), lambda t: dense(t).T, accuracy)
    values = np.reshape(result.y, (len(equation._y0), len(result.t))).T
    times: Any = np.array(result.t, float)
    ends = {0: t0, -1: t1} if result.status == 0 else {0: t0}
    for i, event in enumerate(events or ()):
        found = [
            equation.event(lambda t, y, event=event: event(t, y, *args), float(time), value)
            for time, value in zip(result.t_events[i], result.y_events[i], strict=True)
        ]
        if found and result.status == 1 and len(times) and result.t_events[i][-1] == times[-1]:
            ends[-1] = found[-1][0]
        result.t_events[i] = array([time for time, _ in found], float)
        result.y_events[i] = array([state for _, state in found])
    if (t_eval := arguments.get("t_eval")) is not None:
        times = array(t_eval, float)[: len(times)]
    else:
        times = array(times)
        for i, time in ends.items():
            if is_recorded(time):
                times[i] = time
    result.t, result.y = times, equation.states(times, values).T
    result.sol = _DenseSolution(equation, dense) if is_dense else None
    return result


@solver_for(scipy.integrate.odeint)
def odeint(real: calling.Function, arguments: Arguments) -> Any:
    func, jac, args = arguments["func"], arguments.get("Dfun"), arguments.pop("args", ())
    step, t = 1 if arguments.get("tfirst") else -1, asarray(arguments["t"])
    if jac is not None:
        arguments["Dfun"] = lambda t, y: jac(*(t, y)[::step], *args)
    f = (lambda t, y: func(t, y, *args)) if step > 0 else lambda t, y: func(y, t, *args)
    equation = _Equation("odeint", f, t[0], t[-1], arguments["y0"])
    plain = arguments | {"func": equation.plain, "tfirst": True}
    if is_unwatched():
        return adopted(solve(real, plain, ["Dfun"], 1))
    known: dict[tuple[float, bytes], np.ndarray] = {}

    def first_time(t: float, y: np.ndarray) -> np.ndarray:
        known[t, y.tobytes()] = value = equation.watched(t, y)
        return value

    def second_time(t: float, y: np.ndarray) -> np.ndarray:
        value = known.get((t, y.tobytes()))
        return equation.plain(t, y) if value is None else value

    own = {"func": first_time, "full_output": True}
    values, info = solve(real, plain | own, ["Dfun"], 1, keeps_recording=True)
    times, calls = np.array(numbers(t), float), np.array([t for t, _ in known])
    rtol, atol = (numbers(arguments.get(name)) for name in ("rtol", "atol"))
    rtol, atol = (_ODEINT_TOLERANCE if x is None else x for x in (rtol, atol))

    def solution(at: np.ndarray) -> np.ndarray:
        """`odeint` keeps no steps. With the same first step, it takes them all again."""
        sign, states = np.sign(times[-1] - times[0]), np.empty((len(at) + len(t), values.shape[1]))
        again = {"h0": calls[calls != times[0]][0] - times[0], "func": second_time}
        # LSODA may refuse a time that lies a few roundings past a step, so ask for earlier ones.
        for shift in (1e-13, 1e-12, 1e-11):
            both = np.append((at - sign * shift * abs(at)).clip(times.min(), times.max()), times)
            order = np.argsort(sign * both)
            with warnings.catch_warnings(action="ignore", category=scipy.integrate.ODEintWarning):
                states[order], report = solve(
                    real, plain | own | again | {"t": both[order]}, ["Dfun"], 1
                )
            if not report["message"].startswith("Illegal"):
                break
        allowed = max(1e-3, 100 * np.min(rtol)) * abs(values).max(axis=0) + 1e3 * np.asarray(atol)
        if not np.all(abs(states[len(at) :] - values) <= allowed):
            raise equation._function.error(
                "a second solve did not find the same solution. Tighten rtol and atol, or set "
                "hmax if the function has short pulses."
            )
        return states[: len(at)]

    has_failed = not info["message"].startswith(("Integration successful", "Nothing was done"))
    steps = np.append(calls, times[[0, -1]]).clip(times.min(), times.max())
    accuracy = Accuracy(rtol, atol, is_stiff=bool(np.any(info["nje"])), is_multistep=True)
    equation.finish(info["message"] if has_failed else None, steps, solution, accuracy)
    states = equation.states(t, values)
    return (states, info) if arguments.get("full_output") else states
