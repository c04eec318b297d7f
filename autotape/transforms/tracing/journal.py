"""What a tape around traced code would be told, kept to tell a tape later."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from autotape.debug.anomalies import current_detector
from autotape.debug.origins import UNKNOWN_ORIGIN, Origin
from autotape.gradients.plan import Mask, NotDifferentiablePlan, PassOptions, Plan, default_plan
from autotape.gradients.registry import default_registry, has_a_rule_anywhere, not_differentiable
from autotape.ir.call import Call
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import active_recorders
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.trace import Trace
from autotape.runtime.variable import Link, Variable
from autotape.support.jax_trace import LOST_IN_JAX, current_jax_trace
from autotape.support.location import user_location, user_site


@dataclasses.dataclass(eq=False)
class VariableUse:
    """A Variable inside a trace. A read's gradient follows `link`, or else goes to `handle`."""

    variable: Variable
    handle: Tensor
    initial: Tensor
    current: Tensor
    link: Link | None = None


class Event(NamedTuple):
    """What a recorder was told: `record(call, ...)` or `record_function(plan, ..., saved)`."""

    subject: Call | Plan
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    saved: Any
    origin: Origin


class Events:
    """A sequence of them, in flat lists: a long trace's tuples would keep the collector busy."""

    def __init__(self) -> None:
        self._heads: list[Any] = []  # For each: its subject, what it saved and its origin
        self._tensors: list[Tensor] = []
        self._ends = [0]  # In `_tensors`, of each one's inputs and of its outputs

    def add(
        self,
        subject: Call | Plan,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        saved: Any = None,
        origin: Origin = UNKNOWN_ORIGIN,
    ) -> None:
        self._tensors += inputs
        middle = len(self._tensors)
        self._tensors += outputs
        self._ends += middle, len(self._tensors)
        self._heads += subject, saved, origin

    def __len__(self) -> int:
        return len(self._heads) // 3

    def __getitem__(self, number: int) -> Event:
        if not 0 <= number < len(self):
            raise IndexError(number)
        subject, saved, origin = [self._heads[3 * number + i] for i in range(3)]
        start, middle, stop = [self._ends[2 * number + i] for i in range(3)]
        return Event(
            subject, self._tensors[start:middle], self._tensors[middle:stop], saved, origin
        )

    def __iter__(self) -> Iterator[Event]:
        return map(self.__getitem__, range(len(self)))


class _ReadPlan(Plan):
    is_read = True

    def __init__(self, handle: Tensor, value: Tensor) -> None:
        super().__init__("Read", [spec_of(handle)], [spec_of(value)])
        self.masking = 0

    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions) -> Any:
        return gradients


def _may_cut(call: Call) -> bool:
    entry = default_registry._entry(call.op.name)
    return not call.outputs[0].inexact or (
        entry is not None and entry.factory is not_differentiable
    )


def _origin(may_cut: bool) -> Origin:
    """The user's line, if a tape would have noted it."""
    if (detector := current_detector()) is not None:
        return detector.origin()
    return Origin(user_site()) if may_cut else UNKNOWN_ORIGIN


class Journal(Recorder):
    """Notes all that a tape around the traced code would be told, to tell a tape later."""

    reusable_levels = True

    def __init__(self, trace: Trace, use_of: Callable[[Variable], VariableUse]) -> None:
        self._trace = trace
        self._use_of = use_of
        self.events = Events()
        self.captures: dict[int, Tensor] = {}  # By input number
        self.uses: dict[int, VariableUse] = {}  # By the Variable's identity
        # What the trace holds as constants, with the error for a tape that tracks one.
        self.frozen: dict[int, tuple[Operand, str]] = {}
        self.cut: dict[int, tuple[Operand, str]] = {}  # Likewise, unless it is cut off there
        # The values that trainable Variables are assigned, and the Variables that are read
        self.updates: dict[int, tuple[Variable, list[Any]]] = {}
        self.read: set[int] = set()
        self.read_after_update: Variable | None = None
        self.differentiates = any(recorder.differentiates for recorder in active_recorders())
        self.jax_trace = current_jax_trace()

    def record(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.events.add(call, inputs, outputs, None, _origin(_may_cut(call)))

    def record_function(
        self, plan: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
    ) -> None:
        for tensor in inputs:
            self._trace.slot_of(tensor)
        self.events.add(plan, inputs, outputs, saved, _origin(False))

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        if variable._source() is not None:
            return
        handle = self._use_of(variable).handle
        self.events.add(_ReadPlan(handle, value), [handle], [value])
        self.read.add(variable._identity)
        if variable._identity in self.updates:
            self.read_after_update = variable

    def note_assign_from(self, variable: Variable, origins: Sequence[Operand]) -> None:
        self.updates.setdefault(variable._identity, (variable, []))[1].extend(origins)

    def note_export(self, operand: Operand) -> None:
        if current_jax_trace() != self.jax_trace:
            self.refuse_if_tracked(operand, LOST_IN_JAX)

    def refuse_if_tracked(self, operand: Operand, message: str) -> None:
        for origin in self._origins(operand):
            self.frozen[id(origin)] = origin, message

    def refuse_plain_use(self, operand: Operand, message: str) -> bool:
        for origin in self._origins(operand):
            self.cut[id(origin)] = origin, f"At {user_location()}: {message}"
        return True

    def _origins(self, operand: Any) -> list[Operand]:
        return self.outside(self.reached_from([operand]))

    def reached_from(self, operands: Sequence[Any]) -> dict[int, Any]:
        """These, and all that their gradients would reach, by id."""
        reached = {id(x): x for x in operands}
        if any(map(self._owns, operands)):
            for subject, inputs, outputs, *_ in reversed(self.events):
                if any(id(y) in reached and spec_of(y).inexact for y in outputs):
                    reached.update(() if _cuts(subject) else [(id(x), x) for x in inputs])
        return reached

    def outside(self, reached: dict[int, Any]) -> list[Operand]:
        """Those of them that are tensors or Variables from outside the trace."""
        variables = [
            use.variable
            for use in self.uses.values()
            if id(use.handle) in reached or id(use.initial) in reached
        ]
        return [*variables, *(x for x in reached.values() if not self._owns(x))]

    def _owns(self, operand: Any) -> bool:
        return not isinstance(operand, Variable) and self._trace.owns(operand)


def _cuts(subject: Call | Plan) -> bool:
    return (
        isinstance(subject, Call)
        and isinstance(default_plan(subject), NotDifferentiablePlan)
        and not has_a_rule_anywhere(subject.op.name)
    )
