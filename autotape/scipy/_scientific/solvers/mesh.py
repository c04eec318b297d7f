"""Cuts a span into cells on which a function is smooth, and finds the switches between them.

A switch shows as a change in the function's decisions, or as values that no polynomial fits
however small the cell is. The second needs no knowledge of the op or the Python that caused it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autotape.ir.caches import UNBOUNDED, memoized
from autotape.scipy._scientific.solvers.function import Function, Points, joined

_ROUGH = 1e-5  # A misfit above this, relative to the values nearby, may be a jump.
_LEAST_SAMPLES = 1000
_MAX_CELLS = 200_000
_MAX_SWITCHES = 10_000


def lagrange(nodes: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The matrix from values at `nodes` to their polynomial's values at `x`."""
    is_other = ~np.eye(len(nodes), dtype=bool)
    gaps = np.where(is_other, nodes[:, None] - nodes, 1)
    return np.where(is_other, (x[:, None, None] - nodes) / gaps, 1).prod(axis=2)


class Rule(NamedTuple):
    """Where a cell is sampled, as fractions from 0 to 1."""

    nodes: np.ndarray
    checks: np.ndarray  # From those samples, to how far the first and the last are from a fit


def rule_of(nodes: np.ndarray, fitted: slice) -> Rule:
    checks = -np.eye(len(nodes))[[0, -1]]
    checks[:, fitted] += lagrange(nodes[fitted], nodes[[0, -1]])
    return Rule(nodes, checks)


class Mesh:
    """Time rises along it. `points` has a row of samples for each cell.

    Args:
        state: Gives the states at some times.
        reach: For each first cell, a length of time by which its switches' precision is set.
        order: From 2 on, a kink counts as a switch.
        is_open: Whether the function may be singular at the two limits, and is not called there.
    """

    cells: np.ndarray  # A row of two times for each, in order
    points: Points

    def __init__(
        self,
        function: Function,
        state: Callable[[np.ndarray], np.ndarray],
        rule: Rule,
        edges: np.ndarray,
        reach: np.ndarray,
        order: int,
        is_open: bool = False,
    ) -> None:
        self.function, self._state, self._rule, self._order = function, state, rule, order
        self._edges, self._reach, self._is_open = edges, reach, is_open
        self._brackets = np.zeros((0, 2))
        self._scale: np.ndarray | float = 0.0
        self._is_empty = True
        self.add(np.stack([edges[:-1], edges[1:]], axis=1))
        # A decision can flip and flip back within a step in which the solver saw nothing happen.
        if any(branch.run.deciding for branch in function.branches):
            samples = _LEAST_SAMPLES // (8 if function.is_called_at_each_point else 1)
            counts = np.ceil(self.widths / (edges[-1] - edges[0]) * samples / len(rule.nodes))
            if (which := counts > 1).any():
                self.split(which, np.minimum(np.arange(counts.max() + 1) / counts[which, None], 1))

    def at(self, t: np.ndarray) -> Points:
        return self.function.at(t, self._state(t))

    def resolution(self, t: np.ndarray) -> np.ndarray:
        cell = np.searchsorted(self._edges[1:-1], t)
        return np.maximum(1e-11 * self._reach[cell], 32 * np.spacing(abs(t)))

    @property
    def widths(self) -> np.ndarray:
        return self.cells[:, 1] - self.cells[:, 0]

    @property
    def longest_reach(self) -> float:
        return self._reach.max()

    @property
    def switches(self) -> np.ndarray:
        """The cells that follow a switch, which lies in the gap before them."""
        return np.flatnonzero(self.cells[1:, 0] > self.cells[:-1, 1]) + 1

    def inside(self, t: np.ndarray) -> np.ndarray:
        """The nearest times that lie in cells."""
        return t.clip(*self.cells[np.searchsorted(self.cells[:-1, 1], t)].T)

    def extend(self, ends: np.ndarray) -> None:
        """Goes further towards infinity, at the first or the last end, or both."""
        outer = self._edges[[0, -1]]
        lengths = (outer[1] - outer[0]) * (3.0 ** np.arange(1, 9) - 1)
        low, high = (outer[0] - lengths[::-1])[: 8 * ends[0]], (outer[1] + lengths)[: 8 * ends[1]]
        edges = self._edges = np.concatenate([low, self._edges, high])
        cells, stop = np.stack([edges[:-1], edges[1:]], axis=1), len(low) + len(self._reach)
        reach = np.diff(edges)
        reach[len(low) : stop], self._reach = self._reach, reach
        # The cells that were at the limits are sampled again, up to their ends.
        redone = ((self.cells == outer) & ends).any(axis=1)
        new = np.concatenate([cells[: len(low)], self.cells[redone], cells[stop:]])
        self.cells, self.points = self.cells[~redone], self.points.take(~redone)
        self.add(new)

    def misfits(self, cells: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """For each cell and each column of its samples."""
        with np.errstate(all="ignore"):
            ends = abs(self._rule.checks @ samples)
        if self._is_open:
            ends[cells == self._edges[[0, -1]]] = 0
        return np.maximum(ends[:, 0], ends[:, 1])

    def split(self, which: np.ndarray, fractions: np.ndarray) -> None:
        """Replaces the cells of a mask. `fractions` go from 0 to 1, in one row or one for each."""
        cells = _parts(self.cells[which], fractions)
        self.cells, self.points = self.cells[~which], self.points.take(~which)
        self.add(cells)

    def add(self, cells: np.ndarray) -> None:
        kept, samples = ([], []) if self._is_empty else ([self.cells], [self.points])
        depth, siblings, total = np.zeros(len(cells), int), 0, sum(map(len, kept))
        while len(cells):
            if total + len(cells) > _MAX_CELLS:
                raise self.function.error(
                    "its function or its slope is too rough to integrate. Loosen the tolerance, or "
                    "compute the function with less rounding."
                )
            points, width = self._sampled(cells), cells[:, 1] - cells[:, 0]
            is_least = width <= 4 * self.resolution(cells[:, 0])
            is_inner = ~(self._is_open & (cells == self._edges[[0, -1]]).any(axis=1))
            is_wide = width > 256 * self.resolution(cells[:, 0])  # Or a node may round to a limit
            changes = (points.piece[:, 1:] != points.piece[:, :-1]) & (is_inner | is_wide)[:, None]
            misfit = self._roughness(cells, points)
            # Rounding is as rough in a cell as in those beside it, and a jump is not.
            beside = np.zeros(len(cells))
            beside[:siblings] = misfit[:siblings].reshape(-1, 4).min(axis=1).repeat(4)
            is_rough = (misfit > 1) & ((depth < 3) | (misfit > 8 * beside)) & is_inner
            is_cut = changes.any(axis=1) | (is_rough & is_least)
            is_rough &= ~is_cut
            is_done = ~is_cut & ~is_rough
            kept.append(cells[is_done])
            samples.append(points if is_done.all() else points.take(is_done))
            total, siblings = total + is_done.sum(), 4 * is_rough.sum()
            rest = cells[:0]
            if is_cut.any():
                self._locate(points, changes & ~is_least[:, None], cells[is_cut & is_least])
                rest = self._outside_switches(cells[is_cut])
            cells = np.concatenate([_parts(cells[is_rough], _QUARTERS), rest])
            depth = np.concatenate([depth[is_rough].repeat(4) + 1, np.zeros(len(rest), int)])
        self.cells, self.points, self._is_empty = np.concatenate(kept), joined(samples), False
        if len(kept) > 1:
            order = np.argsort(self.cells[:, 0])
            self.cells, self.points = self.cells[order], self.points.take(order)
        if len(self._brackets):
            self._trim()

    def _sampled(self, cells: np.ndarray) -> Points:
        t = cells[:, :1] + (cells[:, 1:] - cells[:, :1]) * self._rule.nodes
        t[:, -1] = cells[:, 1]
        if self._is_open:
            t[:, [0, -1]] = np.where(cells == self._edges[[0, -1]], t[:, [1, -2]], cells)
        return Points(*[x.reshape(*t.shape, *x.shape[1:]) for x in self.at(t.ravel())])

    def _roughness(self, cells: np.ndarray, points: Points) -> np.ndarray:
        """For each cell, a misfit that is above 1 if it may hide a jump."""
        values = points.value
        if self._order > 1 and not self.function.refusal:
            slopes = self.function.all_slopes(points.flat())
            values = np.concatenate([values, slopes.reshape(*points.t.shape, -1)], axis=2)
        values = np.where(np.isfinite(values), values, 0)
        sizes = abs(values).max(axis=1)
        if self._is_empty and np.ndim(self._scale) == 0:
            self._scale = 1e-4 * sizes.max(axis=0) + 1e-300
        least = max(_ROUGH, 300 * self.function.precision) * (sizes + self._scale)
        return (self.misfits(cells, values) / least).max(axis=1)

    def _locate(self, points: Points, changes: np.ndarray, found: np.ndarray) -> None:
        """Narrows each change of piece down, and finds any further piece that lies in between."""
        t = np.stack([points.t[:, :-1][changes], points.t[:, 1:][changes]], axis=1)
        piece = np.stack([points.piece[:, :-1][changes], points.piece[:, 1:][changes]], axis=1)
        brackets = [self._brackets, found]
        while len(t):
            if len(t) + sum(map(len, brackets)) > _MAX_SWITCHES:
                raise self.function.error(
                    f"its function switches over {_MAX_SWITCHES:,} times, as where a state slides "
                    "along a switch. Smooth the switch, or give that phase its own equation."
                )
            count = 2 if self.function.is_called_at_each_point else max(2, min(32, 512 // len(t)))
            inner = t[:, :1] + (t[:, 1:] - t[:, :1]) * (np.arange(1, count) / count)
            t = np.hstack([t[:, :1], inner, t[:, 1:]])
            between = self.at(inner.ravel()).piece.reshape(inner.shape)
            piece = np.hstack([piece[:, :1], between, piece[:, 1:]])
            differs = piece[:, 1:] != piece[:, :-1]
            t, piece = (np.stack([x[:, :-1][differs], x[:, 1:][differs]], 1) for x in (t, piece))
            is_narrow = t[:, 1] - t[:, 0] <= self.resolution(t[:, 0])
            brackets.append(t[is_narrow])
            t, piece = t[~is_narrow], piece[~is_narrow]
        # Each is widened, so that rounding cannot put a sample on the wrong side, or on the switch.
        new = np.concatenate(brackets[1:])
        new = np.concatenate([self._brackets, new + np.outer(self.resolution(new[:, 0]), [-1, 1])])
        new = new[np.argsort(new[:, 0])]
        ends = np.maximum.accumulate(new[:, 1])
        is_apart = new[1:, 0] - ends[:-1] > 64 * self.resolution(ends[:-1])
        self._brackets = np.stack([new[np.r_[True, is_apart], 0], ends[np.r_[is_apart, True]]], 1)

    def _outside_switches(self, cells: np.ndarray) -> np.ndarray:
        starts, stops = self._brackets.T
        parts = []
        for a, b in cells:
            inside = self._brackets[np.searchsorted(stops, a) : np.searchsorted(starts, b, "right")]
            parts.append(np.concatenate([[a], inside.ravel(), [b]]).reshape(-1, 2))
        cells = np.concatenate(parts)
        return cells[cells[:, 1] > cells[:, 0]]

    def _trim(self) -> None:
        """A switch at a cell's edge was widened into the next cell, which must give way."""
        starts, stops = self._brackets.T
        before = np.searchsorted(stops, self.cells[:, 0], "right")
        overlaps = np.searchsorted(starts, self.cells[:, 1]) > before
        if overlaps.any():
            cells = self._outside_switches(self.cells[overlaps])
            self.cells, self.points = self.cells[~overlaps], self.points.take(~overlaps)
            self.add(cells)


_QUARTERS = np.linspace(0, 1, 5)


def _parts(cells: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    edges = cells[:, :1] + (cells[:, 1:] - cells[:, :1]) * fractions
    edges = np.where(fractions == 1, cells[:, 1:], edges)
    parts = np.stack([edges[:, :-1], edges[:, 1:]], axis=2).reshape(-1, 2)
    return parts[parts[:, 1] > parts[:, 0]]


@memoized("Gauss rules", UNBOUNDED)
def gauss(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2
