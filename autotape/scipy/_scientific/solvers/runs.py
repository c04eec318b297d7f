"""One call of a solver's function, as the ops that it ran and the decisions that they made."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.gradients.dependence import has_gradient
from autotape.gradients.registry import default_registry
from autotape.gradients.tracker import Tracker
from autotape.ir.caches import memoized
from autotape.ir.call import Call
from autotape.runtime.state import active_recorders
from autotape.runtime.tensor import Operand, Tensor, host_value, spec_of
from autotape.runtime.variable import Variable
from autotape.support.contexts import context

# What a tensor depends on: the time or the state in any way, and with a gradient the state or a
# parameter
VARIES, STATE, PARAMETER = 1, 2, 4


class Step(NamedTuple):
    call: Call
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


class Run(Tracker):
    """A recorder. The *parameters* are the tensors and Variables that other recorders track.

    Its steps give the function at any other point where the values that Python read are the same.
    """

    differentiates = sees_outer_tangents = False

    def __init__(self, time: Tensor, state: Tensor, others: Sequence[Any]) -> None:
        registries = [r.registry for r in others if isinstance(r, Tracker)]
        super().__init__(registries[-1] if registries else default_registry)
        self.time, self.state, self.result, self._others = time, state, state, others
        self.steps: list[Step] = []
        self.reads: list[Tensor] = []  # What Python read, of all that varies
        self.variables: dict[int, tuple[Tensor, Variable]] = {}  # By the id of a read
        self.parameters: dict[int, Any] = {}  # By id
        self.is_opaque = False  # Whether it did something that its steps do not repeat
        self.is_muted = False
        self.refusal: str | None = None  # Of a tape that tracks the state
        self.flags: dict[int, int] = {}  # By id
        self._marked: list[Tensor] = []  # Keeps those ids unique
        self._mark(time, VARIES)
        self._mark(state, VARIES | STATE)

    def _mark(self, tensor: Tensor, flags: int) -> None:
        self.flags[id(tensor)] = flags
        self._marked.append(tensor)
        self.watch(tensor)

    def note_use(self, operand: Any) -> int:
        if (flags := self.flags.get(id(operand))) is not None:
            return flags
        for recorder in self._others:
            if recorder.tracks(operand) and spec_of(operand).inexact:
                self.parameters[id(operand)] = operand
                return PARAMETER
        return 0

    def record(
        self, call: Call | None, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        flags = 0
        for x in inputs:
            flags |= self.note_use(x)
        if not flags:
            return
        if call is None or call.axes or call.is_placed or not call.is_loggable:
            self.is_opaque = True
        if call is not None and not call.axes and not self.is_muted:
            self.steps.append(Step(call, inputs, outputs))
        for y in outputs:
            self._mark(y, flags if spec_of(y).inexact else flags & VARIES)

    def record_function(self, plan: Any, inputs: Any, outputs: Any, saved: Any) -> None:
        self.record(None, inputs, outputs)

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        if self.note_use(variable):
            self.variables[id(value)] = value, variable
            self._mark(value, PARAMETER)

    def tracks(self, operand: Operand) -> bool:
        return bool(self.flags.get(id(operand)))

    def note_export(self, operand: Any) -> None:
        if self.flags.get(id(operand), 0) and not self.is_muted:
            self.reads.append(operand)

    def refuse_if_tracked(self, operand: Operand, message: str) -> None:
        if self.flags.get(id(operand), 0) & STATE and self.has_slope(operand):
            self.refusal = message

    def has_slope(self, tensor: Any) -> bool:
        """Whether a gradient of `tensor` would reach the state."""
        reached = {id(tensor)}
        for call, inputs, outputs in reversed(self.steps):
            if any(id(y) in reached for y in outputs) and has_gradient(call):
                reached.update(id(x) for x in inputs if spec_of(x).inexact)
        return id(self.state) in reached or self.is_opaque

    def varies(self, tensor: Tensor) -> bool:
        return bool(self.flags.get(id(tensor), 0) & VARIES)

    @functools.cached_property
    def calls(self) -> list[Call]:
        return [step.call for step in self.steps]

    @functools.cached_property
    def guards(self) -> list[Tensor]:
        return [x for x in self.reads if self.varies(x)]

    @property
    def can_be_replayed(self) -> bool:
        """A float that Python read, as for `math.sin(t)`, would differ at every other point."""
        return not self.is_opaque and not any(spec_of(x).inexact for x in self.guards)

    @functools.cached_property
    def deciding(self) -> list[Step]:
        return [step for step in self.steps if decision_of(step.call) is not None]

    @property
    def can_move(self) -> bool:
        """Whether the state or a parameter has a part in its decisions."""
        used = [*self.reads, *(x for step in self.deciding for x in step.inputs)]
        return any(
            self.flags.get(id(x), 0) & (STATE | PARAMETER) or id(x) in self.parameters for x in used
        )

    def structure(self, parameters: Sequence[int]) -> int:
        """Differs where Python took another branch, or picked another element or parameter."""
        integers = [
            host_value(x)
            for step in self.steps
            for x in step.inputs
            if spec_of(x).host_scalar and not spec_of(x).inexact
        ]
        return hash((*self.calls, *integers, *parameters))


@context
def as_one_step() -> Iterator[Any]:
    """For a solver inside another's function. Its steps hold only at the point that it solved."""
    runs = [r for r in active_recorders() if isinstance(r, Run) and not r.is_muted]

    def mute(is_muted: bool) -> None:
        for run in runs:
            run.is_opaque, run.is_muted = True, is_muted

    yield lambda: mute(False)
    mute(True)


# Each takes an op's inputs and then its outputs, and gives arrays that are constant on each piece.
Decision = Callable[..., Sequence[np.ndarray]]
# Naming an op here only finds its switches sooner. `mesh.py` finds others from the values.
_PIECES: dict[str, Decision] = {
    "Abs": lambda x, y: [x.real < 0] if x.dtype.kind != "c" else [],
    "Atan2": lambda a, b, y: [(y < 0) & (b < 0)],
    "CopySign": lambda a, b, y: [a < 0, b < 0],
    "Fmod": lambda a, b, y: [np.rint((a - y) / b)],
    "Mod": lambda a, b, y: [np.rint((a - y) / b)],
    "Sign": lambda x, y: [y] if x.dtype.kind != "c" else [],
}


def _selected(*arrays: np.ndarray) -> list[np.ndarray]:
    return [x == arrays[-1] for x in arrays[:-1]]


def decision_of(call: Call) -> Decision | None:
    traits, count = call.op.traits, len(call.inputs)
    if call.op.name in _PIECES:
        return _PIECES[call.op.name]
    if traits.elementwise and (traits.selects or traits.rectifies):
        return _selected
    if not all(spec.inexact for spec in call.outputs):
        if any(spec.inexact for spec in call.inputs):
            return lambda *arrays: [y for y in arrays[count:] if y.dtype.kind in "biu"]
    elif traits.elementwise and call.op.name != "StopGradient" and not has_gradient(call):
        return lambda *arrays: arrays[count:]  # A rounding
    return None


def decisions(step: Step, read: Callable[[Tensor], np.ndarray]) -> Sequence[np.ndarray]:
    """`read` gives a tensor's values at some points, along a first axis, and so does this."""
    arrays, decide = [read(x) for x in (*step.inputs, *step.outputs)], decision_of(step.call)
    if step.call.op.traits.elementwise:
        rank = arrays[-1].ndim
        arrays = [x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in arrays]
    with np.errstate(all="ignore"):
        return decide(*arrays) if decide else []


def pieces(run: Run, structure: int, count: int, read: Callable[[Tensor], Any]) -> np.ndarray:
    """For each point, a hash of all decisions: the function's formula is the same where it is."""
    hashes = np.full(count, structure, np.int64)
    for step in run.deciding:
        for made in decisions(step, read):
            made = np.nan_to_num(made.real).clip(-9e18, 9e18) if made.dtype.kind in "fc" else made
            rows = made.astype(np.int64).reshape(len(made), -1)
            hashes = hashes * 1_000_003 + rows @ _multipliers(rows.shape[1])
    return hashes


@memoized("multipliers of decisions' hashes", 16)
def _multipliers(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1, 2**62, count)
