"""A user's `f(t, y)`, with the recorded tensors that it closes over, for rules to call later."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.gradients.bare_tape import BareTape
from autotape.gradients.dependence import Dependence
from autotape.gradients.forward import ForwardAccumulator
from autotape.ir.surroundings import Walk
from autotape.numpy._arrays.array import of_tensor
from autotape.numpy._arrays.conversion import asarray
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import active_recorders, recording_only
from autotape.runtime.tensor import Operand, Tensor
from autotape.runtime.variable import Variable, read_as
from autotape.scipy._scientific.rules import as_tensor, numbers, pass_options
from autotape.scipy._scientific.solvers.calling import own_copy
from autotape.support.bytecode import Names
from autotape.support.contexts import overriding
from autotape.transforms.snapshot import Snapshot

Slope = Callable[[Any, Any], Any]  # From a time and a state, to a real vector like the state


class UserFunction(threading.local):
    """A user's function with its `args`. A thread may put a private copy of both in their place."""

    def __init__(self, f: Callable[..., Any], args: Sequence[Any]) -> None:
        self.given = f, args

    def __call__(self, *leading: Any) -> Any:
        f, args = self.given
        return f(*leading, *args)


def packed(arrays: Sequence[Any]) -> np.ndarray:
    """As one vector of doubles, with a complex number's parts side by side."""
    wide = (np.ascontiguousarray(x, np.result_type(x, float)) for x in arrays)
    return np.concatenate([np.zeros(0), *(x.ravel().view(float) for x in wide)])


def unpacked(vector: np.ndarray, models: Sequence[Any]) -> Iterator[np.ndarray]:
    for model in models:
        wide = np.result_type(model.dtype, float)
        part, vector = np.split(vector, [model.size * wide.itemsize // 8])
        yield part.view(wide).reshape(model.shape).astype(model.dtype)


class Closure(NamedTuple):
    """Its methods take and give NumPy's values, and must be called inside `as_it_was()`."""

    f: Slope
    sources: Sequence[Tensor | Variable]
    as_it_was: Callable[[], Any]

    def value(self, t: float, y: np.ndarray) -> np.ndarray:
        return np.array(numbers(self.f(t, own_copy(y))), float)

    def _recorded(self, t: float, y: np.ndarray, persistent: bool) -> tuple[BareTape, Any, list]:
        sources = [state := as_tensor(y), *self.sources]
        with BareTape(persistent, watch_accessed_variables=False, **pass_options()) as tape:
            tape._watch(sources)
            return tape, as_tensor(asarray(self.f(t, of_tensor(state)), float)), sources

    def pullback(self, t: float, y: np.ndarray, g: np.ndarray) -> np.ndarray:
        """The gradients by the state and by the sources, `packed`."""
        tape, value, sources = self._recorded(t, y, persistent=False)
        return packed([x.numpy() for x in tape._gradient(value, sources, as_tensor(g), "zero")])

    def jacobian(self, t: float, y: np.ndarray) -> np.ndarray:
        """Its row `i` is the `pullback` of the `i`th basis vector."""
        tape, value, sources = self._recorded(t, y, persistent=True)
        blocks = tape._jacobian(value, sources, "zero")
        return np.hstack([packed([block.numpy()]).reshape(len(y), -1) for block in blocks])

    def along(self, directions: Sequence[np.ndarray], options: dict[str, Any]) -> "Closure":
        """The function of a state followed by its tangent, as the sources move in `directions`."""
        tangents = list(map(as_tensor, directions))

        def with_tangent(t: Any, both: Any) -> Any:
            state, tangent = map(as_tensor, np.split(both, 2))
            primals = [state, *self.sources]
            with ForwardAccumulator(primals, [tangent, *tangents], **options) as accumulator:
                value = as_tensor(asarray(self.f(t, of_tensor(state)), float))
            return np.concatenate([of_tensor(value), of_tensor(accumulator.jvp(value, "zero"))])

        return Closure(with_tangent, [*self.sources, *tangents], self.as_it_was)


class _Sample(NamedTuple):
    t: float
    y: np.ndarray
    value: np.ndarray
    sources: set[int]  # By id


class Uses:
    """Finds the recorded tensors and Variables that a function uses, in all of a solver's calls.

    Each call runs under a `Dependence` record of its own, in place of the open recorders.
    """

    def __init__(self, name: str, f: Slope, outer: Sequence[Recorder] | None = None) -> None:
        self._name, self._f = name, f
        self._outer = active_recorders() if outer is None else outer
        self._all_calls, self._last_call = Dependence(), Dependence()
        self._count = 0
        self._sources: dict[int, Any] = {}  # By id
        self._variables: dict[int, Variable] = {}  # Likewise, with those that nothing tracks
        self._samples: list[_Sample] = []

    def value(self, t: float, y: np.ndarray) -> np.ndarray:
        """`f`, for the solver to call."""
        sample = self.sample(t, y)
        self._count += 1
        if self._count.bit_count() == 1:  # Calls 1, 2, 4, 8, ... are repeated later, as a check.
            self._samples.append(sample._replace(y=np.array(y), value=sample.value.copy()))
        return sample.value

    def sample(self, t: float, y: np.ndarray) -> _Sample:
        """Calls `f` once."""
        if self._outer:
            result, sources = self._recorded_call(t, y)
        else:
            with recording_only(()):
                result, sources = self._f(t, own_copy(y)), {}
        self._sources |= sources
        return _Sample(t, y, np.array(numbers(result), float), set(sources))

    def _recorded_call(self, t: float, y: np.ndarray) -> tuple[Any, dict[int, Operand]]:
        outer, all_calls = self._outer, self._all_calls  # The record must not refer to `self`.

        def is_tracked(operand: Operand) -> bool:
            if isinstance(operand, Variable) and (replacement := operand._replacement()):
                if is_tracked(replacement.value):
                    return True
            return all_calls.is_dependent(operand) or any(r.tracks(operand) for r in outer)

        record = Dependence(captures=is_tracked, guards_exports=True, parent=all_calls)
        previous, self._last_call = self._last_call, record
        try:
            with recording_only((record,)):
                result = self._f(t, own_copy(y))
                record.note_use(as_tensor(result))
            # A comparison counts as a use, since it can decide where a jump lies. What the previous
            # call computed is no source: an array that each call overwrites still holds it.
            sources = {
                id(x): x
                for x, call in record.captured
                if (call is None or call.op.name != "StopGradient") and not previous.is_dependent(x)
            }
        finally:
            previous.release()
        if any(map(all_calls.is_dependent, sources.values())):
            raise InvalidArgumentError(
                f"The function given to {self._name} kept a recorded value from one call "
                "for later ones, which would lose its gradient. Compute that value before "
                "calling the solver, or anew in each call."
            )
        self._variables.update((id(v), v) for v in record.variables_read)
        return result, sources

    def release(self) -> None:
        self._all_calls.release()
        self._last_call.release()

    def closure(self, function: UserFunction) -> tuple[Closure, list[Tensor]]:
        """After the solve: `f`, which calls `function`, and its sources as recorders know them."""
        self.release()
        variables, sources = self._variables.values(), list(self._sources.values())
        name, samples, given = self._name, self._samples, function.given
        snapshot = Snapshot(f"The function given to {name}", Walk(given, _read_or_assigned).run())
        values = [(variable, variable._pinned()) for variable in variables]
        bare = Closure(self._f, sources, contextlib.nullcontext)

        @contextlib.contextmanager
        def as_it_was() -> Iterator[None]:
            copy = snapshot.restored(snapshot.present())
            with overriding(function, given=copy.root if copy else given), read_as(values):
                _check_unchanged(name, bare, samples)
                yield

        inputs = [x.read() if isinstance(x, Variable) else x for x in sources]
        return bare._replace(as_it_was=as_it_was), inputs


def _read_or_assigned(names: Names) -> frozenset[str]:
    """What the function only appends to, such as a log, stays shared with the user."""
    return names.read | names.assigned


def _check_unchanged(name: str, closure: Closure, samples: Sequence[_Sample]) -> None:
    """Repeats some calls, to catch a change that a snapshot cannot see, such as a random draw."""
    sources = Dependence(closure.sources)
    uses, is_same = Uses(name, closure.f, [sources]), True
    size = max((abs(s.value[np.isfinite(s.value)]).max(initial=1e-6) for s in samples), default=0)
    try:
        for then in samples:
            now = uses.sample(then.t, then.y)
            is_same &= np.allclose(now.value, then.value, 1e-5, 1e-6 * size, equal_nan=True)
            is_same &= now.sources >= then.sources
    finally:
        uses.release()
        sources.release()
    if not is_same:
        raise FailedPreconditionError(
            f"The derivative of {name} calls its function again, and that now uses other values. "
            "It must not draw random numbers or keep state, and what it reads must not change "
            "until the gradient is taken. Pass changing values in `args`."
        )
