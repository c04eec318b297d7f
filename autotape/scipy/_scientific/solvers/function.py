"""A solver's function `f(t, y)` at many points: its values, its pieces and its slopes.

One recorded call is replayed on a batch of all the points at which Python would take the same
branches. A function that cannot be replayed is called at each point.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.errors import AutotapeError, FailedPreconditionError, InvalidArgumentError
from autotape.gradients.bare_tape import BareTape
from autotape.ir.caches import memoized
from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import of_tensor
from autotape.numpy._arrays.conversion import asarray
from autotape.runtime.state import active_recorders, recorders_elsewhere, recording_only
from autotape.runtime.tensor import Tensor
from autotape.runtime.variable import Variable
from autotape.scipy._scientific.rules import as_tensor, is_recorded, open_registries
from autotape.scipy._scientific.solvers.batches import batches, replayed
from autotape.scipy._scientific.solvers.calling import own_copy
from autotape.scipy._scientific.solvers.runs import STATE, VARIES, Run, pieces

COLUMNS = 8  # More parameters than this share columns, with random weights.
_KEPT_CALLS = 32


class Branch(NamedTuple):
    run: Run
    parameters: list[Any]
    structure: int


class Points(NamedTuple):
    """Times and states, with the function's values there. Each field has a row for each point."""

    t: np.ndarray
    y: np.ndarray
    value: np.ndarray
    piece: np.ndarray
    branch: np.ndarray  # An index into `Function.branches`

    def take(self, index: Any) -> "Points":
        return Points(*[field[index] for field in self])

    def flat(self) -> "Points":
        """With one leading axis in place of two."""
        return Points(*[x.reshape(self.t.size, *x.shape[2:]) for x in self])


def joined(parts: Sequence[Points]) -> Points:
    return parts[0] if len(parts) == 1 else Points(*map(np.concatenate, zip(*parts, strict=True)))


class Function:
    """`f(t, y)` gives `size` real numbers, for a real vector `y`, which may be empty."""

    def __init__(
        self, name: str, f: Callable[[Any, Any], Any], size: int, may_replay: bool = True
    ) -> None:
        self.name, self.f, self.size = name, f, size
        self.registry = open_registries()[-1]
        self.parameters: dict[int, Any] = {}  # All that were found so far, by id
        self.branches: list[Branch] = []
        self.precision = float(np.finfo(float).eps)  # Of the narrowest float in it
        self.refusal: str | None = None
        self.reads_state = self.is_called_at_each_point = False
        self._replayed: list[int] = []
        self._called: dict[tuple[int, ...], int] = {}  # Branches, by their parameters' ids
        self._may_replay, self._may_record_time = may_replay, True
        self._previous: Run | None = None
        self._offsets: dict[int, int] = {}  # Of each parameter among all their elements
        self._elements = 0
        self._calls: list[tuple[float, Any, Any]] = []  # Some of the solver's
        self._stride, self._count = 1, 0

    def note_call(self, t: float, y: np.ndarray, value: Any) -> None:
        """Keeps an even sample of the solver's calls."""
        if self._count % self._stride == 0:
            self._calls.append((t, y.copy(), np.array(value)))
            if len(self._calls) == 2 * _KEPT_CALLS:
                self._calls, self._stride = self._calls[::2], 2 * self._stride
        self._count += 1

    def check(self) -> None:
        """Raises unless the function still gives what it gave the solver."""
        if not self._calls:
            return
        t, y, then = map(np.array, zip(*self._calls, strict=True))
        then = then.reshape(len(t), -1)
        size = abs(then[np.isfinite(then)]).max(initial=0)
        for _ in range(1 + self._may_replay):
            now = self.at(t, y).value
            with np.errstate(invalid="ignore"):
                is_same = abs(now - then) <= 1e-5 * abs(then) + 1e-6 * size
            if (is_same | ~np.isfinite(then)).all():
                return
            self._may_replay, self._replayed = False, []
        raise self.error(
            "its function gives other values when it is called again. It must not draw random "
            "numbers or keep state. Pass changing values in `args`."
        )

    def check_reads(self) -> None:
        if self.refusal:
            raise InvalidArgumentError(self.refusal)

    def error(self, reason: str) -> Exception:
        return FailedPreconditionError(f"{self.name} cannot be differentiated: {reason}")

    def run(self, t: Any, y: Any) -> Run:
        """Calls it once, under the open recorders too, which thus follow whatever it keeps."""
        others = (*active_recorders(), *recorders_elsewhere())
        # A product hides the values from ops that would look at NumPy's data.
        time, state = (in_64_bits(lambda x: as_tensor(x) * 1.0, x) for x in (_wide(t), y))
        run = Run(time, state, others)
        try:
            with recording_only((*active_recorders(), run)):
                given = of_tensor(time) if self._may_record_time else t
                run.result = as_tensor(asarray(self.f(given, of_tensor(state)), float))
                run.note_use(run.result)
        except Exception:
            if not self._may_record_time:
                raise
            self._may_record_time = self._may_replay = False  # It may need a true float.
            return self.run(t, y)
        finally:
            run.release()
        return run

    def at(self, t: np.ndarray, y: np.ndarray) -> Points:
        count = len(t)
        points = Points(t, y, np.empty((count, self.size)), *np.empty((2, count), np.int64))
        left = np.arange(count)
        for index in self._replayed:
            left = self._replay(index, points, left) if len(left) else left
        while len(left):
            i, left = left[0], left[1:]
            branch = self._branch(self.run(float(t[i]), y[i]))
            if self._may_replay and branch.run.can_be_replayed:
                index = len(self.branches)
                self._replayed.append(index)
                self.branches.append(branch)
                left = self._replay(index, points, left) if len(left) else left
            else:
                index = self._called_index(branch)
            with recording_only(()):
                points.value[i], points.branch[i] = branch.run.result.numpy(), index
                points.piece[i] = pieces(branch.run, branch.structure, 1, _one_row)[0]
        return points

    def _called_index(self, branch: Branch) -> int:
        self.is_called_at_each_point = True
        index = self._called.setdefault(tuple(map(id, branch.parameters)), len(self.branches))
        if index == len(self.branches):
            self.branches.append(branch)
        return index

    def _branch(self, run: Run) -> Branch:
        # An array that each call overwrites still holds what the last call computed.
        previous, self._previous = self._previous, run
        stale = previous.flags if previous else {}
        parameters = [x for key, x in run.parameters.items() if not stale.get(key, 0) & VARIES]
        for x in parameters:
            if id(x) not in self.parameters:
                self.parameters[id(x)], self._offsets[id(x)] = x, self._elements
                self._elements += x.size
        for dtype in {x.dtype for x in (*parameters, *(step.outputs[0] for step in run.steps))}:
            if dtype.kind in "fc":
                self.precision = max(self.precision, float(np.finfo(dtype).eps))
        self.refusal = self.refusal or run.refusal
        self.reads_state |= any(run.flags[id(x)] & STATE and run.has_slope(x) for x in run.reads)
        return Branch(run, parameters, run.structure([id(x) for x in parameters]))

    def _replay(self, index: int, points: Points, rows: np.ndarray) -> np.ndarray:
        """Fills in the rows at which the branch is taken, and gives the others."""
        run, _, structure = self.branches[index]
        needed = [x for step in run.deciding for x in (*step.inputs, *step.outputs)]
        needed, left = [run.result, *run.guards, *needed], []
        for chunk, padded in batches(run, rows):
            try:
                with recording_only(()):
                    given = [as_tensor(points.t[padded]), as_tensor(points.y[padded])]
                    found = replayed(run, given, {}, needed)
                    values = {id(x): y.numpy() for x, y in zip(needed, found, strict=True)}
                    holds = np.ones(len(padded), bool)
                    for x in run.guards:
                        holds &= (values[id(x)] == x.numpy()).reshape(len(padded), -1).all(axis=1)
            except (AutotapeError, IndexError):  # As for an index that only a branch keeps in range
                self._may_replay = False
                left.append(chunk)
                continue
            taken = np.flatnonzero(holds[: len(chunk)])
            hashes = pieces(run, structure, len(padded), lambda x, v=values: v[id(x)])  # type: ignore[misc]
            at = chunk[taken]
            points.value[at] = values[id(run.result)][taken].reshape(len(at), self.size)
            points.piece[at], points.branch[at] = hashes[taken], index
            left.append(chunk[~holds[: len(chunk)]])
        return np.concatenate(left)

    def _groups(self, points: Points) -> Iterator[tuple[Branch, np.ndarray, np.ndarray | None]]:
        """The rows of each batch, with their padded form, or else one row and None."""
        for index in sorted(set(points.branch.tolist())):
            branch, rows = self.branches[index], np.flatnonzero(points.branch == index)
            if index in self._called.values():
                yield from ((branch, row, None) for row in rows[:, None])
            else:
                yield from ((branch, *batch) for batch in batches(branch.run, rows))

    def recorded(self, points: Points, dt: Any = None, dy: Any = None) -> Any:
        """Its values for the open recorders. `dt` and `dy` are recorded zeros, for each point."""
        t = points.t if dt is None else points.t + dt
        y = points.y if dy is None else points.y + dy
        parts, order = [], []
        for branch, rows, padded in self._groups(points):
            if padded is None:
                i = int(rows[0])
                state = own_copy(y[i]) if dy is None else y[i].copy()
                part = asarray(self.f(float(t[i]) if dt is None else t[i], state), float)
            else:
                given = [as_tensor(t[padded]), as_tensor(y[padded])]
                part = of_tensor(replayed(branch.run, given, {}, [branch.run.result])[0])
                part = part[: len(rows)]
            parts.append(part.reshape(len(rows), self.size))
            order.append(rows)
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts)[np.argsort(np.concatenate(order))]

    def slopes(
        self, points: Points, seeds: np.ndarray, order: int = 1
    ) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
        """Yields some rows, the index of a seed, and at those points the gradient of `f @ seed`.

        That is by the state and then by `COLUMNS` directions of the parameters. Each further
        order adds as many columns, for the gradient of a random sum of the previous ones.
        """
        for branch, rows, padded in self._groups(points):
            index = rows if padded is None else padded
            with recording_only(()):
                sources, tapes, value = self._taped(branch, points, index, padded is None, order)
            weights = [self.weights(x) for x in branch.parameters]
            for number, seed in enumerate(seeds):
                target, found = value, list[np.ndarray]()
                g = as_tensor(np.tile(seed, len(index)).reshape(value.shape))
                for depth in reversed(range(order)):
                    outer = [tape._recording for tape in tapes[:depth]]
                    with recording_only(outer):
                        gradients = tapes[depth]._gradient(target, sources, g, "zero")
                        if depth:
                            target, g = in_64_bits(_random_sum, gradients), None  # type: ignore[assignment]
                    with recording_only(()):
                        by_state, *others = [x.numpy().reshape(len(index), -1) for x in gradients]
                    columns = np.zeros((len(index), COLUMNS))
                    with np.errstate(all="ignore"):
                        for x, matrix in zip(others, weights, strict=True):
                            columns += (x.real + x.imag if x.dtype.kind == "c" else x) @ matrix
                    found += by_state, columns
                yield rows, number, np.concatenate(found, axis=1)[: len(rows)]
            for tape in tapes:
                tape._recording.release()

    def all_slopes(self, points: Points, order: int = 1) -> np.ndarray:
        """`slopes` of a random sum of the function's elements."""
        found = np.empty((len(points.t), order * (points.y.shape[1] + COLUMNS)))
        for rows, _, slopes in self.slopes(points, random_weights(self.size)[None], order):
            found[rows] = slopes
        return found

    def tape(self) -> BareTape:
        return BareTape(True, watch_accessed_variables=False, registry=self.registry)

    def _taped(
        self, branch: Branch, points: Points, rows: np.ndarray, is_called: bool, order: int
    ) -> tuple[list[Any], list[BareTape], Tensor]:
        """Each point gets its own copy of the parameters, and so its own gradient."""
        if is_called:
            sources = [as_tensor(points.y[rows[0]]), *branch.parameters]
        else:
            values = [x._current() if isinstance(x, Variable) else x for x in branch.parameters]
            copies = [np.repeat(x.numpy()[None], len(rows), axis=0) for x in values]
            sources = [as_tensor(points.y[rows]), *map(as_tensor, copies)]
        with contextlib.ExitStack() as stack:
            tapes = [stack.enter_context(self.tape()) for _ in range(order)]
            for tape in tapes:
                tape._track(sources)
            if is_called:
                value = self.f(float(points.t[rows[0]]), of_tensor(sources[0]))
                return sources, tapes, as_tensor(asarray(value, float))
            own = dict(zip(map(id, branch.parameters), sources[1:], strict=True))
            given = [as_tensor(points.t[rows]), sources[0]]
            return sources, tapes, replayed(branch.run, given, own, [branch.run.result])[0]

    def weights(self, parameter: Any) -> np.ndarray:
        """A matrix from its elements to the columns."""
        with recording_only(()):
            sizes = abs(parameter.numpy()).ravel().astype(float)
        sizes = np.where((sizes > 0) & (sizes < np.inf), sizes, 1) * random_weights(len(sizes))
        matrix, elements = np.zeros((len(sizes), COLUMNS)), np.arange(len(sizes))
        matrix[elements, (self._offsets[id(parameter)] + elements) % COLUMNS] = sizes
        return matrix

    def inputs(self) -> list[Any]:
        """The parameters as arrays."""
        return [of_tensor(as_tensor(x)) for x in self.parameters.values()]

    def is_needed(self, *others: Any) -> bool:
        return bool(self.parameters) or is_recorded(*others)


@memoized("random weights of slopes", 64)
def random_weights(count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0.5, 1, count)


def _random_sum(tensors: Sequence[Tensor]) -> Any:
    """With the same weights for each point of a batch."""
    return sum(
        (x.real * (random_weights(x.shape[-1]) if x.ndim > 1 else 1.0)).sum() / (1.3 + i)
        for i, x in enumerate(tensors)
    )


def _wide(t: Any) -> Any:
    return np.array(t) if isinstance(t, float) else t


def _one_row(tensor: Tensor) -> np.ndarray:
    return tensor.numpy()[None]
