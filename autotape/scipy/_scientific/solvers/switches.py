"""What a switch adds to a derivative: the jump in the function, times how far the switch moves.

It moves so as to keep its cause's margin constant, which the implicit function theorem gives.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import of_tensor
from autotape.runtime.state import recording_only
from autotape.scipy._scientific.rules import as_tensor, numbers
from autotape.scipy._scientific.solvers.causes import Cause, causes, jumps, switched_alone
from autotape.scipy._scientific.solvers.function import Function, Points
from autotape.scipy._scientific.solvers.limits import advance, change
from autotape.scipy._scientific.solvers.mesh import Mesh
from autotape.scipy._scientific.solvers.runs import PARAMETER, STATE, Run

_MAX_CAUSES = 256
_UNEXPLAINED = (
    "and what places that switch cannot be told from its ops. Write the switch as a comparison of "
    "autotape.numpy's values, or integrate the two sides separately."
)
_GRAZES = (
    "where the state only touches the switch or rests on it, so there is no derivative. Smooth the "
    "switch, or end the integration there with an event."
)
_BENDS = (
    "where the value that decides it has a slope of 0 or no finite slope. Decide by a value that "
    "crosses at a steady rate, such as x in place of sqrt(x) or x**3."
)
_COINCIDES = (
    "for two reasons at once, and the derivative may depend on which comes first. Move one switch "
    "a little, or place both by the same value."
)
_SLIDES = (
    "and both sides push the state back onto the switch, so it slides along it and has no "
    "derivative. Smooth the switch, or give that phase its own equation."
)


class _NoDerivative(Exception):
    pass


class Switch(NamedTuple):
    """One that the state or a parameter moves."""

    before: Points
    after: Points
    cause: Cause
    calls: list[Any]  # Of the function before it
    rate: float  # Of the margin in time, before it
    delay: np.ndarray  # The gradient of its time by the state

    @property
    def jump(self) -> np.ndarray:
        """What the state gains for each unit of time by which the switch is delayed."""
        return (self.before.value - self.after.value)[0]

    def added(self, function: Function, dy: Any, order: int) -> Any:
        """The change that it makes in the state or the integral, after the change `dy` before."""
        t, y, zero = float(self.before.t[0]), self.before.y[0], np.zeros(1)
        time, gained = zero, np.zeros((1, function.size))
        for step in range(order):
            state = y + dy + gained[0] if len(y) else y
            run = function.run(t + time[0] if step else t, state)
            if run.calls != self.calls:
                raise function.error(f"its function switches at {t:.6g}, {_UNEXPLAINED}")
            time = time - change(self.cause.margin_in(run)) / self.rate
            gained = advance(function, self.before, dy, zero, time)
        return (gained + advance(function, self.after, dy + gained, time, zero))[0]


class Switches:
    """Examines each of a mesh's switches once, however often the mesh is refined."""

    def __init__(self, mesh: Mesh, order: int) -> None:
        self._mesh, self._order = mesh, order
        self._known: dict[tuple[float, float], list[Switch]] = {}

    def moving(self) -> list[tuple[int, Switch]]:
        """Each with the cell that follows it."""
        mesh, cells = self._mesh, self._mesh.switches
        left, right = mesh.cells[cells - 1, 1], mesh.cells[cells, 0]
        keys = list(zip(left.tolist(), right.tolist(), strict=True))
        if not self._known.keys() >= set(keys):
            self._examine(left, right)
        return [(cell, s) for cell, key in zip(cells, keys, strict=True) for s in self._known[key]]

    def _examine(self, left: np.ndarray, right: np.ndarray) -> None:
        mesh, function = self._mesh, self._mesh.function
        room = np.r_[left, mesh.cells[-1, 1]] - np.r_[mesh.cells[0, 0], right]
        step = np.minimum(1e5 * mesh.resolution(left), np.minimum(room[:-1], room[1:]) / 3)
        points = mesh.at(np.stack([left - step, left, right, right + step], axis=1).ravel())
        values = points.value
        if self._order > 1:
            values = np.hstack([values, function.all_slopes(points)])
        jumped = jumps(values.reshape(len(left), 4, -1).swapaxes(0, 1), function.precision)
        # Beside a kink it may be so steep that the gap hides a part of its rise, as a jump would.
        before, after, sampled = points.value[1::4], points.value[2::4], mesh.points.flat().value
        least = 3e-5 * np.ptp(sampled, axis=0) + 30 * function.precision * abs(before)
        jumped[:, : function.size] |= abs(after - before) > least
        matters = jumped.any(axis=1) | (points.piece[1::4] != points.piece[2::4]) & (
            self._order > 2
        )
        for i, key in enumerate(zip(left.tolist(), right.tolist(), strict=True)):
            if matters[i] and key not in self._known:
                around, is_kink = (
                    points.take(slice(4 * i, 4 * i + 4)),
                    not jumped[i, : function.size].any(),
                )
                try:
                    self._known[key] = _examined(function, around, step[i], is_kink, self._order)
                except _NoDerivative as why:
                    raise function.error(f"its function switches at {key[0]:.6g}, {why}") from None
            self._known.setdefault(key, [])


def _examined(
    function: Function, around: Points, step: float, is_kink: bool, order: int
) -> list[Switch]:
    def run(at: int) -> Run:
        return function.run(float(around.t[at]), around.y[at])

    sides = [run(1), run(2)]
    is_decided = around.piece[1] != around.piece[2]
    if is_decided and not any(side.can_move for side in sides):
        return []
    runs = [run(0), *sides, run(3)]
    with recording_only(()):
        found = list(itertools.islice(causes(runs, function.precision), _MAX_CAUSES + 1))
    is_read = any(sides[0].flags[id(x)] & (STATE | PARAMETER) for x in sides[0].reads)
    if not found and not (is_decided or is_kink or is_read or sides[0].is_opaque):
        return []  # Python, or another library, made a jump from the time alone.
    if not 0 < len(found) <= _MAX_CAUSES or any(cause.margin is None for cause in found):
        raise _NoDerivative(_UNEXPLAINED)
    before, after = around.take(slice(1, 2)), around.take(slice(2, 3))
    delays, rates = _delays(function, before, sides[0], found, step)
    scale, groups = 1e-4 * abs(delays).max(axis=0), dict[int, list[Cause]]()
    for cause, delay in zip(found, delays, strict=True):
        groups.setdefault(int((abs(delays - delay) <= scale).all(axis=1).argmax()), []).append(
            cause
        )
    values = [after.value]
    if len(groups) > 1:
        if order > 1:
            raise _NoDerivative(_COINCIDES)
        with recording_only(()):
            values = in_64_bits(_shares, sides, list(groups.values()), before.value, after.value)
    size = before.y.shape[1]
    switches = [
        Switch(
            before,
            after._replace(value=value),
            found[i],
            sides[0].calls,
            rates[i],
            delays[i, :size].real,
        )
        for i, value in zip(groups, values, strict=True)
    ]
    for a, b in itertools.product(switches, repeat=2) if size else ():
        effect = a.delay @ b.jump  # The relative change that `b` makes in the rate of `a`'s margin
        if a is b and effect < -1.0001 or a is not b and abs(effect) > 1e-6:
            raise _NoDerivative(_SLIDES if a is b else _COINCIDES)
    return [switch for i, switch in zip(groups, switches, strict=True) if delays[i].any()]


def _delays(
    function: Function, point: Points, run: Run, found: Sequence[Cause], step: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each cause, the gradient of its time by the state and the parameters, and its rate."""
    t, y, slope = float(point.t[0]), point.y[0], point.value[0, : point.y.shape[1]]
    sources = [state := as_tensor(y), *run.parameters.values()]
    with recording_only(()):
        with function.tape() as tape:
            tape._track(sources)
            taped = function.run(t, of_tensor(state))
            if taped.calls != run.calls:
                raise _NoDerivative(_UNEXPLAINED)
            margins = [as_tensor(cause.margin_in(taped)) for cause in found]
        rows = [tape._gradient(margin, sources, None, "zero") for margin in margins]
        gradients = np.array([np.concatenate([x.numpy().ravel() for x in row]) for row in rows])
    if not gradients.any():
        return gradients, np.ones(len(found))
    # The rate is a difference, since the time may reach the margin as a Python number.
    lags = t - (t - step * np.arange(3))
    runs = [run, *(function.run(t - float(lag), y - lag * slope) for lag in lags[1:])]
    if any(each.calls != run.calls for each in runs):
        raise _NoDerivative(_GRAZES)
    with recording_only(()):
        sizes = np.array([[numbers(cause.margin_in(each)) for cause in found] for each in runs])
    rates = -np.polyfit(lags / step, sizes - sizes[0], 2)[1] / step
    rates[~gradients.any(axis=1)] = 1
    if not np.all(abs(rates) > 0) or not np.isfinite(gradients).all():
        raise _NoDerivative(_GRAZES)
    bends = abs(np.diff(sizes, 2, axis=0)[0]) / step
    if np.any((bends > 0.05 * abs(rates)) & gradients.any(axis=1)):
        raise _NoDerivative(_BENDS)
    return -gradients / rates[:, None], rates


def _shares(
    sides: Sequence[Run], groups: list[list[Cause]], before: np.ndarray, after: np.ndarray
) -> list[np.ndarray]:
    """For switches that coincide: the value after each alone, if their jumps simply add up."""
    allowed = 1e-6 * abs(after - before) + 1e-9 * (abs(before) + abs(after))
    shares: list[Any] = []
    for group in groups:
        first, last = (switched_alone(sides, side, group) for side in (0, 1))
        if first is None or last is None:
            shares.append(None)
        elif np.all(abs((first - before) - (after - last)) <= allowed):
            shares.append(first - before)
        else:
            raise _NoDerivative(_COINCIDES)
    rest = after - before - sum(share for share in shares if share is not None)
    unknown = sum(share is None for share in shares)
    # The rest belongs to a Python branch, unless an `abs` may have made it, as in `v / abs(v)`.
    names = {sides[0].calls[c.steps[0]].op.name for group in groups for c in group if c.steps}
    if unknown > 1 or (not unknown or "Abs" in names) and np.any(abs(rest) > allowed):
        raise _NoDerivative(_COINCIDES)
    return [before + (rest if share is None else share) for share in shares]
