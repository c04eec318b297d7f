"""A trace of users' code, which may close over tensors and use Variables."""

import dataclasses
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.gradients.plan import Mask, NotDifferentiablePlan, Plan, Policy, default_plan
from autotape.gradients.registry import default_registry, has_a_rule_anywhere, not_differentiable
from autotape.runtime.anomalies import UNKNOWN_ORIGIN, Origin
from autotape.runtime.contexts import Context, context, overriding
from autotape.runtime.dispatch import execute
from autotape.runtime.jax_trace import LOST_IN_JAX, current_jax_trace
from autotape.runtime.location import user_site
from autotape.runtime.op import Call
from autotape.runtime.state import NO_LOG, Recorder, local
from autotape.runtime.tensor import Tensor, new_tensor
from autotape.runtime.trace import Trace
from autotape.runtime.variable import Variable


@dataclasses.dataclass(eq=False)
class VariableUse:
    """A Variable inside a trace. Every read's gradient goes to `handle`, whatever was assigned."""

    variable: Variable
    handle: Tensor
    initial: Tensor
    current: Tensor


class Event(NamedTuple):
    """What a recorder was told: `record(call, ...)` or `record_function(plan, ..., saved)`."""

    subject: Call | Plan
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    saved: Any = None
    origin: Origin = UNKNOWN_ORIGIN


class _ReadPlan(Plan):
    is_read = True

    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, policy: Policy) -> Any:
        return gradients


def _may_cut(call: Call) -> bool:
    entry = default_registry._entry(call.op.name)
    return not call.outputs[0].inexact or (
        entry is not None and entry.factory is not_differentiable
    )


def _origin(may_cut: bool) -> Origin:
    """The user's line, if a tape would have noted it."""
    if (detector := local.state.detector) is not None:
        return detector.origin()
    return Origin(user_site()) if may_cut else UNKNOWN_ORIGIN


class Journal(Recorder):
    """Notes all that a tape around the traced code would be told, to tell a tape later."""

    reusable_levels = True

    def __init__(self, trace: "OpenTrace") -> None:
        self._trace = trace
        self.events: list[Event] = []
        self.captures: dict[int, Tensor] = {}  # By input number
        self.uses: dict[int, VariableUse] = {}  # By the Variable's identity
        # What the trace holds as constants, with the error for a tape that tracks one.
        self.frozen: dict[int, tuple[Tensor | Variable, str]] = {}
        self.jax_trace = current_jax_trace()

    def record(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.events.append(Event(call, inputs, outputs, None, _origin(_may_cut(call))))

    def record_function(
        self, plan: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
    ) -> None:
        for tensor in inputs:
            self._trace.slot_of(tensor)
        self.events.append(Event(plan, inputs, outputs, saved, _origin(False)))

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        handle = self._trace.use_of(variable).handle
        self.events.append(
            Event(_ReadPlan("Read", [handle._spec], [value._spec]), [handle], [value])
        )

    def note_export(self, operand: Tensor | Variable) -> None:
        if current_jax_trace() != self.jax_trace:
            self.refuse_if_tracked(operand, LOST_IN_JAX)

    def refuse_if_tracked(self, operand: Tensor | Variable, message: str) -> None:
        for origin in self._origins(operand):
            self.frozen[id(origin)] = origin, message

    def _origins(self, operand: Tensor | Variable) -> list[Tensor | Variable]:
        """The tensors and Variables from outside whose gradients would pass through `operand`."""
        if isinstance(operand, Variable) or operand._log is not self._trace:
            return [operand]
        reached = {id(operand): operand}
        for subject, inputs, outputs, *_ in reversed(self.events):
            if any(id(y) in reached and y._spec.inexact for y in outputs) and not _cuts(subject):
                reached.update((id(x), x) for x in inputs)
        variables = [use.variable for use in self.uses.values() if id(use.handle) in reached]
        return [*variables, *(x for x in reached.values() if x._log is not self._trace)]


def _cuts(subject: Call | Plan) -> bool:
    return (
        isinstance(subject, Call)
        and isinstance(default_plan(subject), NotDifferentiablePlan)
        and not has_a_rule_anywhere(subject.op.name)
    )


class OpenTrace(Trace):
    """Tensors from outside and Variables become further inputs.

    It can be reopened to add a backward pass, whose rules then see the forward pass's own tensors.
    With `readable`, a value that the code asks for is computed from the actual inputs.
    """

    def __init__(self, subject: str, readable: bool = False) -> None:
        super().__init__()
        outer = local.state.trace
        self.subject = subject
        self.readable = readable and (outer is None or outer.readable)
        self.may_be_read = readable
        self.reads = 0
        self.created_variables = False
        self.lock = threading.RLock()
        self._captured: dict[int, tuple[int, Tensor]] = {}  # By id; the tensor keeps it unique
        self._actual: dict[int, Tensor] = {}  # By input number, while the trace is open
        self._evaluated: list[Tensor] = []
        self._journal: Journal | None = None
        self._outer: Any = None

    def parameter(self, actual: Tensor) -> Tensor:
        placeholder = self.placeholder(actual._spec)
        self._actual[~placeholder._slot] = actual
        return placeholder

    def supply(self, numbers: Sequence[int], actual: Sequence[Tensor]) -> None:
        """Lets the code that runs when it is next opened read values, given these inputs."""
        outer = local.state.trace
        self.readable = self.may_be_read and (outer is None or outer.readable)
        self._actual = dict(zip(numbers, actual, strict=True))

    @context
    def opened(self) -> Iterator[Any]:
        """`active`, with a new journal, which it gives. The caller holds `lock`."""
        state = local.state
        outside = state.trace, state.log, state.recorders
        previous = self._journal, self._outer, self.is_open

        def close() -> None:
            state.switch_to(*outside)
            self._journal, self._outer, self.is_open = previous
            for tensor in self._evaluated:
                tensor._value = None
            self._actual, self._evaluated, self.readable = {}, [], False
            self._restore_collections()

        journal = Journal(self)
        yield close
        self._journal, self._outer, self.is_open = journal, state.trace, True
        state.switch_to(self, NO_LOG, (journal,))
        yield journal

    def capture(self, tensor: Tensor) -> int:
        assert self._journal is not None
        # One Python float, such as a literal in a loop, is one input.
        key = id(tensor._value if type(tensor._value) is float else tensor)
        if key not in self._captured:
            self._captured[key] = ~self.parameter(tensor)._slot, tensor
        number, original = self._captured[key]
        self._journal.captures[number] = original
        self._actual.setdefault(number, original)
        return ~number

    def note_identity(self, tensor: Tensor) -> None:
        self.slot_of(tensor)

    def use_of(self, variable: Variable) -> VariableUse:
        assert self._journal is not None
        use = self._journal.uses.get(variable._identity)
        if use is None:
            with self._suspended():
                actual = variable._current()
            handle, initial = self.parameter(actual), self.parameter(actual)
            use = self._journal.uses[variable._identity] = VariableUse(
                variable, handle, initial, initial
            )
        return use

    def assign(self, variable: Variable, tensor: Tensor) -> None:
        assert self._journal is not None
        current = new_tensor(tensor._spec, None, self, self.slot_of(tensor))
        if variable._tensor is None and variable._identity not in self._journal.uses:
            variable._keep(self.initial_value(current))
        self.use_of(variable).current = current

    def initial_value(self, tensor: Tensor) -> Tensor:
        """The value for a Variable that is created in this trace, and outlives it."""
        self.created_variables = True
        value = self._actual_value(tensor) if tensor._log is self else tensor
        return value if self._outer is None else self._outer.initial_value(value)

    def materialize(self, tensor: Tensor) -> None:
        if self._journal is None:
            raise FailedPreconditionError(
                f"This tensor leaked out of {self.subject}, where it was traced, so it has no "
                "value. Return it from the function, or assign it to a Variable."
            )
        if not self.readable and current_jax_trace() != self._journal.jax_trace:
            raise InvalidArgumentError(LOST_IN_JAX)
        if not self.readable:
            raise FailedPreconditionError(
                f"A tensor inside {self.subject} is being traced, so it has no value to give to "
                "bool(), float(), numpy() or Python's `if`. Use at.cond, at.where or "
                "at.while_loop, or return the tensor and read it outside."
            )
        actual = self._actual_value(tensor)
        with self._suspended():
            tensor._value = actual._stored()
        self._evaluated.append(tensor)
        self.reads += 1

    def _actual_value(self, tensor: Tensor) -> Tensor:
        graph = self.graph([tensor]).pruned(checks_from=len(self.steps))
        numbers = sorted({*graph.input_specs(), *(~slot for slot in graph.outputs if slot < 0)})
        if not self._actual.keys() >= set(numbers):
            raise FailedPreconditionError(
                f"A Variable inside {self.subject} was initialised from a value that is not known "
                "yet. Create the Variable outside."
            )
        inputs = [self._actual[number] for number in numbers]
        call = graph.with_inputs(numbers).as_call("Value", [x._spec for x in inputs], self.settings)
        with self._suspended():
            return execute(local.state, call, inputs)[0]

    def _suspended(self) -> Context:
        return overriding(local.state, trace=self._outer, log=NO_LOG)
