"""Finds, from the values of a loop's variables, a bracket that shrinks by a steady factor.

It is two ends that both move, or a step and the one position that moves by multiples of it. Each
element of an array has its own counts.
"""

import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np

from autotape.libraries.probes import anywhere, shape_of

Values = dict[Any, Any]  # By the variables' keys

_ENOUGH = 3  # Trips in a row that shrink a width by the factor of the one before
_ENOUGH_WITH_RESTS = 10  # An integrator may also halve its step now and then.
_MOST_VARIABLES = 12  # Only the first are tried, since each pair of them has to be.


class Width:
    """The distance between two variables, or the size of one."""

    def __init__(self, keys: tuple[Hashable, ...], a: Any, b: Any) -> None:
        self.keys, self._starts, self.a, self._b = keys, (a, b), a, b
        self.first = self.size = self.last = abs(a - b)  # `last` is before it last shrank.
        self.factor: Any = np.nan
        self.count: Any = 0
        self.has_rested = False  # Whether a step has stayed as it was, since it began to shrink
        self._walkers: dict[Hashable, Any] = {}  # How often each has moved by it. NaN if otherwise.

    def note(self, a: Any, b: Any, epsilon: float) -> None:
        size, noise = abs(a - b), 4 * epsilon * (abs(a) + abs(b))
        is_steady = abs(size - self.factor * self.size) <= 1e-2 * size + noise
        shrinks = is_steady & (size < 0.9 * self.size)
        rests = (size == self.size) | (
            size + self.size <= 64 * noise
        )  # Rounding may hide the factor.
        self.count = (self.count + shrinks) * (shrinks | rests)
        keeps = shrinks | rests
        if type(size) is float:
            self.factor = self.factor if keeps or not self.size else size / self.size
            self.last = self.last if rests else self.size
        else:
            self.factor = np.where(keeps, self.factor, size / self.size)
            self.last = np.where(rests, self.last, self.size)
        if len(self.keys) == 1:
            self.has_rested = anywhere(self.count) and (self.has_rested or not anywhere(shrinks))
        self.a, self._b, self.size = a, b, size

    def note_moves(self, moves: Values) -> None:
        if not anywhere(self.count):
            self._walkers.clear()
            return
        for key, move in moves.items():
            if key not in self.keys and shape_of(self.size) in ((), shape_of(move)):
                steps = np.divide(move, self.size * self.factor)
                is_whole = (abs(steps - np.rint(steps)) < 1e-3) & (abs(steps) * self.factor**2 < 20)
                moved = np.where(is_whole, abs(steps) > 0.5, np.nan)
                before = self._walkers.get(key, 0)
                self._walkers[key] = moved + (before if shape_of(before) == moved.shape else 0)

    def positions(self) -> list[Hashable]:
        if len(self.keys) == 2:
            return list(self.keys)
        return [key for key, count in self._walkers.items() if anywhere(count > 0)]

    def is_inside(self) -> Any:
        """Whether both ends have moved. If not, the result is an end, and has its slope."""
        return len(self.keys) == 1 or (self.a != self._starts[0]) & (self._b != self._starts[1])

    def is_bracket(self) -> bool:
        enough = _ENOUGH_WITH_RESTS if self.has_rested else _ENOUGH
        return anywhere((self.count >= enough) & self.is_inside()) and bool(self.positions())


class Widths:
    """All those of a loop."""

    def __init__(self) -> None:
        self.shrinking: list[Width] = []
        self._all: dict[tuple, Width] = {}
        self._values: Values = {}

    def note(self, values: Values, epsilon: float, only: Width | None = None) -> None:
        some = list(values)[:_MOST_VARIABLES]
        groups: Any = (
            [only.keys] if only else [*itertools.combinations(some, 2), *zip(some, strict=True)]
        )
        before, self._values, self.shrinking = self._values, values, []
        for keys in groups:
            a, b = values.get(keys[0]), values.get(keys[1]) if len(keys) == 2 else 0.0
            if a is None or b is None or (shape_of(a) and shape_of(b) not in ((), a.shape)):
                continue
            width = self._all.get(keys)
            if width is None or shape_of(width.size) not in ((), shape_of(a) or shape_of(b)):
                self._all[keys] = Width(keys, a, b)
                continue
            width.note(a, b, epsilon)
            if len(keys) == 1 and not only:
                width.note_moves(_moves(before, values) if anywhere(width.count) else {})
            if anywhere(width.count):
                self.shrinking.append(width)

    def positions(self, width: Width) -> list[Hashable]:
        """The bracket's, and the trial points that keep their places in it.

        There are none if it is only a part of a bracket whose ends have not both moved.
        """
        found = width.positions()
        if len(width.keys) == 1:
            return found
        pairs = [x for x in self.shrinking if len(x.keys) == 2 and anywhere(x.count >= _ENOUGH)]
        for key in found:
            linked = [x for x in pairs if key in x.keys]
            if any(np.nanmax(x.size) > 1.01 * np.nanmax(width.size) for x in linked):
                return []
            found += dict.fromkeys(k for x in linked for k in x.keys if k not in found)
        return found


def _moves(before: Values, after: Values) -> Values:
    alike = [k for k, x in before.items() if k in after and shape_of(x) in ((), shape_of(after[k]))]
    return {key: after[key] - before[key] for key in alike}
