"""Finds, from the values of a loop's variables, a bracket that shrinks by a steady factor.

It is two ends that both move, or a step and the one position that moves by multiples of it. Each
element of an array has its own counts.
"""

import itertools
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from autotape.libraries.probes import Values, anywhere, copied, is_real, reals, shape_of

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
        self.has_shrunk = False  # In the last trip
        self.has_rested = False  # Whether a step has stayed as it was, since it began to shrink
        self._walkers: dict[
            Hashable, Any
        ] = {}  # How often each has moved by it, and by nothing else

    def note(self, a: Any, b: Any, epsilon: float) -> None:
        size, noise = abs(a - b), 4 * epsilon * (abs(a) + abs(b))
        is_steady = abs(size - self.factor * self.size) <= 1e-2 * size + noise
        shrinks = is_steady & (size < 0.9 * self.size)
        is_lost = size + self.size <= 64 * noise  # Rounding hides the factor.
        rests = (size == self.size) | is_lost
        self.count = (self.count + shrinks) * (shrinks | rests)
        keeps, self.has_shrunk = shrinks | rests, anywhere(shrinks)
        if type(size) is float:
            self.factor = self.factor if keeps or not self.size else size / self.size
            self.last = self.last if rests else self.size
        else:
            self.factor = np.where(keeps, self.factor, size / self.size)
            self.last = np.where(rests, self.last, self.size)
        if len(self.keys) == 1:
            self.has_rested = anywhere(self.count) and (self.has_rested or not self.has_shrunk)
        self.a, self._b, self.size = a, b, size

    def note_moves(self, before: Values, after: Values) -> None:
        if not anywhere(self.count):
            self._walkers.clear()
            return
        for key in before.keys() & after.keys() - {*self.keys}:
            shapes = {shape_of(self.size), shape_of(before[key])}
            if shapes <= {(), shape_of(after[key])}:
                steps = np.divide(after[key] - before[key], self.size * self.factor)
                is_whole = (abs(steps - np.rint(steps)) < 1e-3) & (abs(steps) * self.factor**2 < 20)
                count = self._walkers.get(key, 0)
                count = count if shape_of(count) == steps.shape else 0
                self._walkers[key] = np.where(is_whole, count + (abs(steps) > 0.5), -_ENOUGH)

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
    """All those of a loop. Most loops have none, so it does little until it is asked."""

    def __init__(self) -> None:
        self.shrinking: list[Width] = []
        self._trips: list[Values] = []  # The variables at the start of each
        self._read = 0  # How many of those have been replaced by their values
        self._followed: dict[tuple, tuple[Width | None, int]] = {}  # And the trips it has seen
        self.epsilon = 2.3e-16

    def note(self, variables: Values) -> None:
        self._trips.append(copied(variables))

    def measure(self, only: Width | None = None) -> None:
        """Finds those that are shrinking now."""
        trips = self._trips
        if len(trips) <= _ENOUGH + 1:
            return
        for at in range(self._read, len(trips)):
            if any(getattr(x, "itemsize", 8) == 4 and is_real(x) for x in trips[at].values()):
                self.epsilon = 1.2e-7
            trips[at] = {k: value for k, x in trips[at].items() if (value := reals(x)) is not None}
        self._read = len(trips)
        if only:  # The earlier trips are needed only to follow another width.
            trips[-3] = {}
        keys = [only.keys] if only else [*(x.keys for x in self.shrinking), *self._candidates()]
        widths = map(self._follow, dict.fromkeys(keys))
        self.shrinking = [x for x in widths if x and anywhere(x.count)]

    def _candidates(self) -> Iterator[tuple]:
        """The variables and the pairs of them whose last two trips may have been a bracket's."""
        a, b, c = self._trips[-3:]
        keys = [k for k in c if k in a and k in b and shape_of(a[k]) == shape_of(c[k])]
        paths = [
            ((k,), a[k], b[k], c[k])
            for k in keys[:_MOST_VARIABLES]
            if shape_of(b[k]) == shape_of(c[k])
        ]
        for key, _, y, z in paths:
            if anywhere(abs(z) < 0.9 * abs(y)) and len(paths) > 1:
                yield key
        for (first, x, y, z), (second, u, v, w) in itertools.combinations(paths, 2):
            if type(z) is type(w) and (type(z) is float or z.shape == w.shape):
                middle, last = abs(y - v), abs(z - w)
                if anywhere(
                    abs(abs(x - u) * last - middle * middle) < 0.1 * middle * (middle - last)
                ):
                    yield first + second

    def _follow(self, keys: tuple) -> Width | None:
        width, seen = self._followed.get(keys, (None, 0))
        for at in range(seen, len(self._trips)):
            values = self._trips[at]
            a, b = values.get(keys[0]), values.get(keys[1]) if len(keys) == 2 else 0.0
            if a is None or b is None or (shape_of(a) and shape_of(b) not in ((), a.shape)):
                width = None
            elif width is None or shape_of(width.size) not in ((), shape_of(a) or shape_of(b)):
                width = Width(keys, a, b)
            else:
                width.note(a, b, self.epsilon)
                if len(keys) == 1:
                    width.note_moves(self._trips[at - 1], values)
        self._followed[keys] = width, len(self._trips)
        return width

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
