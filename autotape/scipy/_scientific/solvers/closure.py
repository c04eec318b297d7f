"""A user's `f(t, y)`, with the recorded tensors that it closes over, for rules to call later."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.gradients.bare_tape import BareTape
from autotape.gradients.forward import ForwardAccumulator
from autotape.gradients.plan import NotDifferentiablePlan, default_plan
from autotape.gradients.recording import Recording
from autotape.gradients.registry import default_registry
from autotape.gradients.tracker import Tracker
from autotape.ir.call import Call
from autotape.numpy._arrays.array import of_tensor
from autotape.numpy._arrays.conversion import asarray
from autotape.runtime.state import active_recorders, recording_only
from autotape.runtime.tensor import Tensor, spec_of
from autotape.runtime.variable import Variable, read_as
from autotape.scipy._scientific.rules import as_tensor, numbers
from autotape.scipy._scientific.solvers.calling import own_copy
from autotape.scipy._scientific.solvers.snapshot import Snapshot

Slope = Callable[[Any, Any], Any]  # From a time and a state, to a real vector like the state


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
        with BareTape(persistent, watch_accessed_variables=False) as tape:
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

    def along(self, directions: Sequence[np.ndarray]) -> "Closure":
        """The function of a state followed by its tangent, as the sources move in `directions`."""
        tangents = list(map(as_tensor, directions))

        def with_tangent(t: Any, both: Any) -> Any:
            state, tangent = map(as_tensor, np.split(both, 2))
            with ForwardAccumulator([state, *self.sources], [tangent, *tangents]) as accumulator:
                value = as_tensor(asarray(self.f(t, of_tensor(state)), float))
            return np.concatenate([of_tensor(value), of_tensor(accumulator.jvp(value, "zero"))])

        return Closure(with_tangent, [*self.sources, *tangents], self.as_it_was)


class _Sample(NamedTuple):
    t: float
    y: np.ndarray
    value: np.ndarray
    sources: set[int]  # By id


class Uses(Tracker):
    """Finds what a function closes over, from all of a solver's calls of it.

    It stands in for the open recorders. A tensor that the function computes from what they track
    has a node here, which keeps the number of that call.
    """

    def __init__(self, name: str, f: Slope, outer: Sequence[Tracker] | None = None) -> None:
        super().__init__(default_registry)
        self._name, self._f = name, f
        self._outer = active_recorders() if outer is None else outer
        self._calls = 0
        self._tensors: dict[int, Tensor] = {}
        self._variables: dict[int, Variable] = {}
        self._used_now: set[int] = set()
        self._samples: list[_Sample] = []

    def value(self, t: float, y: np.ndarray) -> np.ndarray:
        """`f`, for the solver to call."""
        self._calls, self._used_now = self._calls + 1, set()
        with recording_only((self,) if self._outer else ()):
            result = self._f(t, own_copy(y))
            if self._outer:
                self._is_derived([as_tensor(result)])
        value = np.array(numbers(result), float)
        if self._calls.bit_count() == 1:
            self._samples.append(_Sample(t, np.array(y), value.copy(), self._used_now))
        return value

    def closure(self, surroundings: Any) -> tuple[Closure, list[Tensor]]:
        """After the solve: the function, and its sources as the open recorders know them."""
        self.release()
        variables = list(self._variables.values())
        sources: list[Any] = [*self._tensors.values(), *filter(self._is_tracked_outside, variables)]
        snapshot, values = Snapshot(surroundings), [(v, v._current()._alias()) for v in variables]
        name, samples = self._name, self._samples
        bare = Closure(self._f, sources, contextlib.nullcontext)

        @contextlib.contextmanager
        def as_it_was() -> Iterator[None]:
            with snapshot.restored(), read_as(values):
                _check_unchanged(name, bare, samples)
                yield

        inputs = [x.read() if isinstance(x, Variable) else x for x in sources]
        return bare._replace(as_it_was=as_it_was), inputs

    def _is_tracked_outside(self, operand: Any) -> bool:
        return any(recorder.tracks(operand) for recorder in self._outer)

    def tracks(self, operand: Any) -> bool:
        return super().tracks(operand) or self._is_tracked_outside(operand)

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        self._variables[variable._identity] = variable
        if self._is_tracked_outside(variable):
            self._mark([value])
            self._used_now.add(id(variable))

    def record(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        if not isinstance(default_plan(call), NotDifferentiablePlan):
            self.record_function(None, inputs, outputs, None)
        elif call.op.name != "StopGradient":  # A comparison can decide where a jump lies.
            self._is_derived(inputs)

    def record_function(
        self, plan: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
    ) -> None:
        if self._is_derived(inputs):
            self._mark(outputs)

    def _mark(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if spec_of(tensor).inexact:
                self.watch(tensor)
                self.node_of(tensor).keep(self._calls)  # type: ignore[union-attr]

    def _is_derived(self, tensors: Sequence[Tensor]) -> bool:
        found = False
        for tensor in tensors:
            if (node := self.node_of(tensor)) is not None:
                # An array that each call overwrites is as old as the last call, and no older.
                if node.saved < self._calls - 1:
                    raise InvalidArgumentError(
                        f"The function given to {self._name} kept a recorded value from one call "
                        "for later ones, which would lose its gradient. Compute that value before "
                        "calling the solver, or anew in each call."
                    )
                found = True
            elif id(tensor) in self._tensors or self._is_tracked_outside(tensor):
                self._tensors[id(tensor)], found = tensor, True
                self._used_now.add(id(tensor))
        return found


def _check_unchanged(name: str, closure: Closure, samples: Sequence[_Sample]) -> None:
    watcher = Recording(default_registry, watch_accessed_variables=False)
    for source in closure.sources:
        watcher.watch_variable(source) if isinstance(source, Variable) else watcher.watch(source)
    uses, is_same = Uses(name, closure.f, [watcher]), True
    size = max((abs(s.value[np.isfinite(s.value)]).max(initial=1e-6) for s in samples), default=0)
    try:
        for t, y, value, sources in samples:
            is_same &= np.allclose(uses.value(t, y), value, 1e-5, 1e-6 * size, equal_nan=True)
            is_same &= uses._used_now >= sources
    finally:
        uses.release()
        watcher.release()
    if not is_same:
        raise FailedPreconditionError(
            f"The derivative of {name} calls its function again, and that now uses other values. "
            "It must not draw random numbers or keep state, and what it reads must not change "
            "until the gradient is taken. Pass changing values in `args`."
        )
