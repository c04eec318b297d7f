"""SciPy's `quad`, differentiable.

SciPy gives the value. The derivatives are those of a Gauss rule, which is recorded like any other
code, on cells that resolve the integrand's derivatives and end at its switches.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from autotape.errors import AutotapeError, FailedPreconditionError
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import function_for, replaces
from autotape.runtime.state import highest_order, recording_only
from autotape.scipy._scientific.rules import (
    as_tensor,
    is_recorded,
    is_unwatched,
    numbers,
    refusing,
    remainder,
)
from autotape.scipy._scientific.solvers import calling
from autotape.scipy._scientific.solvers.calling import Arguments, own_copy, solve, solver_for
from autotape.scipy._scientific.solvers.function import Function, Points
from autotape.scipy._scientific.solvers.limits import advance, change
from autotape.scipy._scientific.solvers.mesh import Mesh, gauss, rule_of
from autotape.scipy._scientific.solvers.switches import Switches

_NODES, _WEIGHTS = gauss(16)
_RULE = rule_of(np.r_[0, _NODES, 1], slice(1, -1))
_NO_STATE = np.zeros(0)
_EVEN, _GRADED = np.linspace(0, 1, 10), np.r_[0, 3.0 ** np.arange(-8, 1)]
_MAX_CELLS = 20_000
_MAX_PEAKS = 8
_DIVERGES = (
    "the integral of a derivative did not converge. Check that the function's slope is finite and "
    "integrable, or substitute a variable that removes its singularity."
)


def _mesh(function: Function, low: float, high: float, nodes: list[float], order: int) -> Mesh:
    """Its cells are small where SciPy's nodes are dense. An infinite range is cut short."""
    inner = np.sort(nodes)
    first, last = (inner[0] if np.isinf(low) else low), (inner[-1] if np.isinf(high) else high)
    inner = inner[5 : -5 : max(7, len(inner) // 60)]
    edges = np.unique(np.concatenate([[first], inner[(inner > first) & (inner < last)], [last]]))
    reach = np.diff(edges)
    # The limits are not sampled, so the cells there are made too tiny to hide a switch.
    gaps = np.maximum(1e-6 * reach[[0, -1]], 2**14 * np.spacing(abs(edges[[0, -1]])))
    gaps = np.minimum(gaps, reach[[0, -1]] / 4)
    edges = np.concatenate([[first, first + gaps[0]], edges[1:-1], [last - gaps[1], last]])
    reach = np.concatenate([reach[:1], reach, reach[-1:]])
    return Mesh(function, lambda t: np.zeros((len(t), 0)), _RULE, edges, reach, order, True)


def _slopes(function: Function, points: Points, order: int) -> tuple[np.ndarray, np.ndarray]:
    """With a mask of the points where they are 0, since an overflow has made the value 0."""
    slopes = function.all_slopes(points, order)
    is_lost = ~np.isfinite(slopes).all(axis=1) & (points.value[:, 0] == 0)
    for t in points.t[is_lost][[0, -1]] if is_lost.any() else ():
        run = function.run(float(t), _NO_STATE)
        with recording_only(()):
            sizes = [abs(y.numpy()).max(initial=0) for step in run.steps for y in step.outputs]
        if not any(size > 1e150 for size in sizes):
            return slopes, np.zeros(len(slopes), bool)
    slopes[is_lost] = 0
    return slopes, is_lost


def _resolve(mesh: Mesh, limits: np.ndarray, order: int, tolerance: float) -> np.ndarray | None:
    """Refines until the derivatives' integrals converge. Gives the nodes' weights, if they do."""
    function, history = mesh.function, [np.inf] * 3
    while len(mesh.cells) < _MAX_CELLS:
        cells, widths, shape = mesh.cells, mesh.widths, mesh.points.t.shape
        slopes, is_lost = _slopes(function, mesh.points.flat(), order)
        if not np.isfinite(slopes).all():
            return None
        slopes = slopes.reshape(*shape, -1)
        masses = widths[:, None] * (_WEIGHTS @ abs(slopes[:, 1:-1]))
        total = masses.sum(axis=0) + 1e-300
        misfits = widths[:, None] * mesh.misfits(cells, slopes)
        # What refining does not remove may be the rounding of terms that cancel.
        floor = 1e-5 * widths @ abs(mesh.points.value[:, 1:-1, 0]) @ _WEIGHTS
        lasting = (misfits / (total + floor)).max(axis=1)
        errors = lasting if len(history) > 4 else (misfits / total).max(axis=1)
        allowed = max(tolerance, 100 * function.precision)
        # A tail is judged by the last slope, times its distance from 0.
        tails = abs(slopes[[0, -1], [0, -1]] * cells[[0, -1], [0, 1]][:, None] / total).max(axis=1)
        is_short = np.isinf(limits) & (tails > allowed / 100)
        is_coarse = errors > allowed
        can_split = widths > np.maximum(2**14 * np.spacing(abs(cells).max(axis=1)), 1e-200)
        if is_short.any():
            if abs(cells).max() > 1e100:
                return None
            mesh.extend(is_short)
        elif (which := is_coarse & can_split).any():
            fractions = np.tile(_EVEN, (len(cells), 1))
            fractions[0], fractions[-1] = _GRADED, 1 - _GRADED[::-1]
            fractions[mesh.switches], fractions[mesh.switches - 1] = fractions[[0, -1]]
            history.append(errors.sum())
            if lasting[~can_split].sum() > 10 * allowed or history[-1] > history[-4] / 8:
                return None
            mesh.split(which, fractions[which])
        elif lasting.sum() > 100 * allowed or _gaps_hide_a_part(mesh):
            return None
        else:
            weights = np.zeros(shape)
            weights[:, 1:-1] = widths[:, None] * _WEIGHTS
            return np.where(is_lost, 0, weights.ravel())
    return None


def _gaps_hide_a_part(mesh: Mesh) -> bool:
    """Whether the function grows so fast towards a switch that the gap around it matters."""
    if not len(after := mesh.switches):
        return False
    sizes, gaps = abs(mesh.points.value[..., 0]), mesh.cells[after, 0] - mesh.cells[after - 1, 1]
    near = np.stack([sizes[after - 1, -1], sizes[after, 0]])
    t = np.stack([mesh.cells[after - 1, 1] - 100 * gaps, mesh.cells[after, 0] + 100 * gaps])
    hidden = gaps * near
    if hidden.max() <= (allowed := 1e-8 * mesh.widths @ sizes[:, 1:-1] @ _WEIGHTS):
        return False
    far = abs(mesh.at(mesh.inside(t.ravel())).value).reshape(t.shape)
    return bool(np.any((hidden > allowed) & (near > 1.1 * far)))


def _by_scipy(function: Function, options: Arguments, order: int) -> Any:
    """The integral's change, from SciPy's integral of each derivative.

    That is slower, but knows weights, and extrapolates towards a singularity.
    """
    parameters, inputs = list(function.parameters.values()), function.inputs()
    moves = np.concatenate([change(x).ravel() for x in inputs])
    if np.iscomplexobj(moves):
        raise function.error("a parameter is complex. Pass its real and imaginary parts.")

    def derivatives(t: float, depth: int) -> Any:
        if not depth:
            return asarray(function.f(t, own_copy(_NO_STATE)), float).ravel()
        with function.tape() as tape:
            tape._track(parameters)
            values = list(map(as_tensor, derivatives(t, depth - 1)))
        rows = [tape._gradient(value, parameters, None, "zero") for value in values]
        return np.concatenate([asarray(x, float).ravel() for row in rows for x in row])

    total, powers = 0, np.ones(1)
    for depth in range(1, order + 1):
        powers = np.outer(powers, moves).ravel() / depth
        with recording_only(()):
            at = functools.cache(lambda t, depth=depth: numbers(derivatives(t, depth)))
            integrals = [_scipys(function, lambda t: at(t)[i], options) for i in range(len(powers))]  # noqa: B023
        total = total + powers @ np.array(integrals)
    return total


def _check_integrable(mesh: Mesh, limits: np.ndarray, order: int) -> None:
    """SciPy may extrapolate a divergent integral to a finite number, with no warning."""
    length = min(mesh.cells[-1, 1] - mesh.cells[0, 0], 1 + abs(limits).min())
    gaps = length * np.array([1e-5, 1e-8])
    for limit, inward in zip(limits, (1, -1), strict=True):
        t = limit + inward * gaps if np.isfinite(limit) else -inward * length * length / gaps
        slopes, _ = _slopes(mesh.function, mesh.at(t), order)
        far, near = abs(slopes) * (gaps if np.isfinite(limit) else abs(t))[:, None]
        if np.any(near > 3 * far):
            raise mesh.function.error(_DIVERGES)


def _check_level(mesh: Mesh, after: np.ndarray) -> None:
    """What rises within a switch's gap is in its jump, and SciPy would count it again."""
    if len(after):
        sides = mesh.points.take((np.r_[after - 1, after], np.repeat([-1, 0], len(after))))
        gaps = np.tile(mesh.cells[after, 0] - mesh.cells[after - 1, 1], 2)
        rises = gaps * abs(_slopes(mesh.function, sides, 1)[0]).max(axis=1)
        if np.any(rises > 1e-5 * (abs(sides.value).max() + np.median(abs(mesh.points.value)))):
            raise mesh.function.error(_DIVERGES)


def _peaks(mesh: Mesh, order: int) -> np.ndarray:
    """A range around each of the slopes' highest peaks, narrowed until the peak is flat in it."""

    def sizes(points: Points) -> np.ndarray:
        slopes = abs(_slopes(mesh.function, points, order)[0])
        return np.where(np.isnan(slopes), np.inf, slopes).max(axis=1)

    t, rows = np.unique(mesh.points.t, return_index=True)
    size = sizes(mesh.points.flat().take(rows))
    tops = np.flatnonzero((size[1:-1] > size[:-2]) & (size[1:-1] >= size[2:])) + 1
    tops = tops[np.argsort(-size[tops])[:_MAX_PEAKS]]
    ranges, found = np.stack([t[tops - 1], t[tops + 1]], axis=1), [np.zeros((0, 2))]
    while len(ranges):
        t = np.linspace(ranges[:, 0], ranges[:, 1], 16, axis=1)
        size = sizes(mesh.at(t.ravel())).reshape(t.shape)
        around = (size.argmax(axis=1)[:, None] + [-1, 1]).clip(0, 15)
        ranges = np.take_along_axis(t, around, 1)
        is_done = ranges[:, 1] - ranges[:, 0] <= 8 * mesh.resolution(ranges[:, 0])
        is_done |= size.max(axis=1) <= 1.5 * size.min(axis=1)
        found.append(ranges[is_done])
        ranges = ranges[~is_done]
    return np.concatenate(found)


def _check_poles(mesh: Mesh, order: int) -> None:
    """Raises if a slope falls away from a point as fast as 1 / x, or faster.

    SciPy would find that the two sides of such a pole cancel, and would step over such a spike.
    """
    switches = np.stack([mesh.cells[mesh.switches - 1, 1], mesh.cells[mesh.switches, 0]], axis=1)
    before, after = np.concatenate([switches, _peaks(mesh, order)]).T
    room = np.minimum(before - mesh.cells[0, 0], mesh.cells[-1, 1] - after)
    is_inner = room > 1e4 * (after - before)  # `_check_integrable` looks at the limits.
    if not is_inner.any():
        return
    before, after = before[is_inner], after[is_inner]
    gaps = np.outer(after - before, [1e4, 1e2, 1])
    t = mesh.inside(np.stack([before[:, None] - gaps, after[:, None] + gaps]).ravel())
    slopes = abs(_slopes(mesh.function, mesh.at(t), order)[0]).reshape(2, len(gaps), 3, -1)
    is_pole = (slopes[:, :, 1:] > 90 * slopes[:, :, :-1]).any(axis=(0, 2, 3))
    if is_pole.any():
        raise mesh.function.error(
            f"its function has a singularity at {before[is_pole][0]:.6g} that moves, or whose "
            "slope cannot be integrated. Split the integral there, with that place as a limit of "
            "each part. If it is a very steep step, write it as a comparison."
        )


def _scipys(function: Function, f: Callable[[float], float], options: Arguments) -> float:
    """The absolute tolerance is set anew, since a derivative has another unit."""
    sizes: list[float] = []
    options = options | {"full_output": True, "limit": max(options.get("limit", 50), 200)}
    epsrel = options["epsrel"] = max(options.get("epsrel", 1.49e-8), 100 * function.precision)

    def noted(t: float) -> float:
        sizes.append(abs(value := f(t)))
        return value

    first = scipy.integrate.quad(noted, **options)
    scale = max(abs(first[0]), 1e-3 * float(np.median(sizes)), 1e-290)
    integral, error, _, *trouble = scipy.integrate.quad(f, **options | {"epsabs": epsrel * scale})
    if not np.isfinite(integral) or trouble and ("diverg" in trouble[0] or error > 1e-6 * scale):
        raise function.error(_DIVERGES)
    return integral


def _at_limit(mesh: Mesh, limit: Any, side: int) -> Any:
    """The function is read just inside, since the integral may have been split at a jump."""
    t, inward = mesh.cells[-side, side], 1 - 2 * side
    gap = max(1e-8 * mesh.widths[-side], 32 * np.spacing(abs(t)))
    points = mesh.at(t + inward * gap * np.array([1, 1e3]))
    if points.piece[0] != mesh.points.piece[-side, -side]:  # The limit is a little past the jump.
        points = mesh.points.take(np.s_[-side, [-side, -side]])
    near, far = abs(points.value[:, 0])
    if not near <= 1.1 * far + 1e-6 * np.median(abs(mesh.points.value)):
        raise mesh.function.error(
            "the function is not finite at a limit that is being differentiated. Substitute a "
            "variable whose limits are constant."
        )
    if abs(near - far) > 1e-3 * (far + np.median(abs(mesh.points.value))):
        raise mesh.function.error(
            "the function is too steep at a limit that is being differentiated. Substitute a "
            "variable whose limits are constant, or write a steep step as a comparison."
        )
    moved = change(asarray(limit, float)).reshape(1)
    return -inward * advance(mesh.function, points.take(slice(1)), 0, np.zeros(1), moved)[0, 0]


def _change(function: Function, options: Arguments, nodes: list[float]) -> Any:
    """Zero, with the integral's derivatives. None if it has none."""
    given, order = [options["a"], options["b"]], max(highest_order(), 1)
    plain = numbers(options)
    limits = np.array([plain["a"], plain["b"]], float)
    sign, is_weighted = (1 if limits[0] <= limits[1] else -1), options.get("weight") is not None
    given, limits = given[::sign], limits[::sign]
    if limits[0] == limits[1]:
        if not is_recorded(*given):
            return None
        start, end = (change(asarray(x, float)).reshape(1) for x in given)
        return advance(function, function.at(limits[:1], np.zeros((1, 0))), 0, start, end)[0, 0]
    function.check()
    mesh = _mesh(function, limits[0], limits[1], nodes, order)
    if not function.is_needed(*given, options.get("wvar") if is_weighted else 0.0):
        return None
    if is_weighted and is_recorded(*given, options["wvar"]):
        raise function.error(
            "`wvar` and the limits of a weighted integral must be constants. Write the weight "
            "into the function."
        )
    total, weights, breaks = 0, None, mesh.cells[mesh.switches, 0]
    if function.parameters and not is_weighted:
        tolerance = np.clip(10 * plain.get("epsrel", 1.49e-8), 1e-11, 1e-6)
        weights = _resolve(mesh, limits, order, tolerance)
    if function.parameters and weights is None:
        _check_poles(mesh, order)
    switches = Switches(mesh, order).moving()
    if weights is not None:
        used = np.flatnonzero(weights)
        total = change(weights[used] @ function.recorded(mesh.points.flat().take(used))[:, 0])
    elif function.parameters:
        if not is_weighted:
            _check_integrable(mesh, limits, order)
            _check_level(mesh, np.array([cell for cell, _ in switches], int))
        elif switches:
            raise function.error("its function has a moving switch. Write the weight into it.")
        if len(breaks) and np.isfinite(limits).all() and not is_weighted:
            # SciPy extrapolates towards a singularity only if it is told exactly where that is.
            for point in np.ravel(() if plain.get("points") is None else plain["points"]):
                if abs(breaks - point).min() < 64 * mesh.resolution(point):
                    breaks[abs(breaks - point).argmin()] = point
            plain["points"] = breaks
            plain["limit"] = 200 + 2 * len(breaks)
        total = sign * _by_scipy(function, plain, order)
    for _, switch in switches:
        total = total + switch.added(function, 0.0, order)[0]
    for side, limit in enumerate(given):
        if np.isfinite(limits[side]) and not isinstance(limit, int | float) and is_recorded(limit):
            total = total + _at_limit(mesh, limit, side)
    return sign * total + remainder("quad", total, order)


def _change_between_fixed_limits(
    function: Function, options: Arguments, nodes: list[float], reason: Exception
) -> Any:
    """A singularity that moves with a limit stays put once the range is scaled to (0, 1)."""
    a, b = options["a"], options["b"]
    low, high = numbers([a, b])
    if options.get("weight") or not is_recorded(a, b) or not 0 < abs(high - low) < np.inf:
        raise reason
    function.check()
    scaled = Function("quad", lambda u, y: (b - a) * function.f(a + (b - a) * u, y), 1)
    fixed = options | {"a": 0.0, "b": 1.0, "points": None}
    try:
        return _change(scaled, fixed, [(t - low) / (high - low) for t in nodes])
    except AutotapeError:
        raise reason from None


def _real_integral(real: calling.Function, f: calling.Function, arguments: Arguments) -> tuple:
    options = {k: v for k, v in arguments.items() if k not in ("func", "args", "complex_func")}
    function = Function("quad", lambda t, _: f(own_copy(t) if isinstance(t, float) else t), 1)
    nodes: list[float] = []

    def integrand(t: float) -> Any:
        nodes.append(t)
        function.note_call(t, _NO_STATE, value := calling.read(f(own_copy(t))))
        return value

    watched = {"func": integrand, "full_output": True}
    value, error, *info = result = solve(real, options | watched, (), keeps_recording=True)
    if len(result) > 3 and not arguments.get("full_output"):
        solve(real, options | {"func": f}, ("func",))  # For SciPy's own warning or error
    try:
        if len(result) > 3:
            function.check()
            raise function.error(f"it did not converge. {info[1]}")
        try:
            moved = _change(function, options, nodes)
        except FailedPreconditionError as reason:
            moved = _change_between_fixed_limits(function, options, nodes, reason)
        total = own_copy(value) if moved is None else value + moved
    except Exception as reason:
        others = [x for x in map(options.get, ("a", "b", "wvar")) if x is not None]
        total = refusing("quad", [*others, *function.inputs()], value, reason)[()]
    return total, error, *(info if arguments.get("full_output") else ())


@solver_for(scipy.integrate.quad)
def quad(real: calling.Function, arguments: Arguments) -> tuple:
    func, args = arguments["func"], calling.as_tuple(arguments.get("args", ()))
    if is_unwatched() or not callable(func):
        value, *rest = solve(real, arguments, ("func",))
        return own_copy(value), *rest
    if not arguments.get("complex_func"):
        return _real_integral(real, (lambda t: func(t, *args)) if args else func, arguments)
    re = _real_integral(real, lambda t: asarray(func(t, *args)).real, arguments)
    im = _real_integral(real, lambda t: asarray(func(t, *args)).imag, arguments)
    info = [{"real": re[2:], "imag": im[2:]}] if arguments.get("full_output") else []
    return re[0] + 1j * im[0], re[1] + 1j * im[1], *info


replaces(scipy.integrate.trapezoid)(function_for(np.trapezoid))
