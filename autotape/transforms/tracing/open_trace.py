"""A trace of users' code, which may close over tensors and use Variables."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.ir.graph import Composite, Graph
from autotape.runtime.dispatch import execute
from autotape.runtime.replacement import replaced_specs
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, host_value, spec_of, specs_of
from autotape.runtime.trace import Trace, switched_to
from autotape.runtime.variable import Link, Variable
from autotape.support.contexts import context
from autotape.support.jax_trace import LOST_IN_JAX, current_jax_trace
from autotape.transforms.tracing.host_results import Kept, acting_slots, with_slots_given
from autotape.transforms.tracing.journal import Journal, VariableUse
from autotape.transforms.tracing.late_rules import EarlyRead


class _SingleUse(threading.local):
    is_on = False  # Whether traced functions are called only once, and so may create Variables


single_use = _SingleUse()


class OpenTrace(Trace):
    """Tensors from outside and Variables become further inputs.

    It can be reopened to add a backward pass, whose rules then see the forward pass's own tensors.
    With `readable`, a value that the code asks for is computed from the actual inputs.
    If it `runs_once`, the host ops that this takes are not called again when it runs.
    """

    def __init__(self, subject: str, readable: bool = False, runs_once: bool = False) -> None:
        super().__init__()
        outer = current_trace()
        self.subject = subject
        self.readable = readable and (outer is None or outer.readable)
        self.may_be_read = readable
        self.reads = 0
        self.early_reads: list[EarlyRead] = []  # Of the backward pass that is being traced
        self.created_variables = False
        # Where writes to mutable arrays from outside are allowed: their tensors before the first
        self.written: dict[Any, Tensor | None] | None = None
        self.lock = threading.RLock()
        self._captured: dict[int, tuple[int, Tensor]] = {}  # By id; the tensor keeps it unique
        self._actual: dict[int, Tensor] = {}  # By input number, while the trace is open
        self._evaluated: dict[int, Any] = {}  # The values that were read, by slot
        self.acted: dict[int, Tensor] | None = {} if runs_once else None  # Host ops' results
        self._start = 0  # Of the steps since it was last opened
        self._journal: Journal | None = None
        self._outer: Any = None

    def parameter(self, actual: Tensor) -> Tensor:
        placeholder = self.placeholder(spec_of(actual))
        self._actual[~self.slot_of(placeholder)] = actual
        return placeholder

    def supply(self, numbers: Sequence[int], actual: Sequence[Tensor]) -> None:
        """Lets the code that runs when it is next opened read values, given these inputs."""
        outer = current_trace()
        self.readable = self.may_be_read and (outer is None or outer.readable)
        self._actual = dict(zip(numbers, actual, strict=True))

    @context
    def opened(self) -> Iterator[Any]:
        """`active`, with a new journal, which it gives. The caller holds `lock`."""
        undo, previous = self._undo_of_opening(), (self._journal, self._outer, self._start)

        def close() -> None:
            undo()
            self._journal, self._outer, self._start = previous
            self._actual, self._evaluated, self.readable = {}, {}, False

        journal = Journal(self, self.use_of)
        yield close
        self._journal, self._outer, self._start = journal, current_trace(), self.length
        self._open((journal,))
        yield journal

    def capture(self, tensor: Tensor) -> int:
        assert self._journal is not None
        # One Python float, such as a literal in a loop, is one input.
        value = host_value(tensor)
        key = id(value if type(value) is float else tensor)
        if key not in self._captured:
            self._captured[key] = ~self.slot_of(self.parameter(tensor)), tensor
        number, original = self._captured[key]
        self._journal.captures[number] = original
        self._actual.setdefault(number, original)
        return ~number

    def note_identity(self, tensor: Tensor) -> None:
        self.slot_of(tensor)

    def note_write(self, storage: Any) -> None:
        if self.written is None:
            raise FailedPreconditionError(
                f"An array from outside was written to, or NumPy's random numbers were drawn, in "
                f"{self.subject}, whose Python code runs only once. Pass the array in and return "
                "it, or draw from at.random."
            )
        self.dependencies.add(storage)
        self.written.setdefault(storage, storage.tensor)

    def use_of(self, variable: Variable) -> VariableUse:
        assert self._journal is not None
        use = self._journal.uses.get(variable._identity)
        if use is None:
            self.dependencies.add(replaced_specs)
            with switched_to(self._outer):
                actual = variable._current()
            handle, initial = self.parameter(actual), self.parameter(actual)
            use = self._journal.uses[variable._identity] = VariableUse(
                variable,
                handle,
                initial,
                initial,
                Link(initial, initial) if variable._is_state else None,
            )
        return use

    def assign(self, variable: Variable, tensor: Tensor) -> None:
        assert self._journal is not None
        current = self.alias(tensor)
        if variable._tensor is None and variable._identity not in self._journal.uses:
            variable._keep(self.initial_value(current))
        use = self.use_of(variable)
        use.current = current
        # What the earlier value was computed from no longer matters.
        use.link = Link(current, current) if variable._is_state and not variable.trainable else None

    def initial_value(self, tensor: Tensor) -> Tensor:
        """The value for a Variable that is created in this trace, and outlives it."""
        self.created_variables = not single_use.is_on
        value = self._actual_value(tensor) if self.owns(tensor) else tensor
        return value if self._outer is None else self._outer.initial_value(value)

    def value_of(self, tensor: Tensor) -> Any:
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
        if (slot := self.slot_of(tensor)) not in self._evaluated:
            actual = self._actual_value(tensor)
            with switched_to(self._outer):
                self._evaluated[slot] = actual._stored()
            self.reads += 1
        return self._evaluated[slot]

    def _actual_value(self, tensor: Tensor) -> Tensor:
        graph, acted = self.graph([tensor]), self.acted or {}
        # Every host op so far is called now, to keep them in order.
        acting = [] if self.acted is None else acting_slots(graph.steps, self._start)
        new = [slot for slot in acting if slot not in acted]
        given = dict(zip(acted, itertools.count(self.input_count)))
        graph = with_slots_given(Graph(graph.steps, (*graph.outputs, *new)), given, self.length)
        actual = self._actual | {given[slot]: value for slot, value in acted.items()}
        numbers = sorted({*graph.input_specs(), *(~slot for slot in graph.outputs if slot < 0)})
        if not actual.keys() >= set(numbers):
            raise FailedPreconditionError(
                f"A Variable inside {self.subject} was initialised from a value that is not known "
                "yet. Create the Variable outside."
            )
        inputs = [actual[number] for number in numbers]
        call = Composite("Value", graph.with_inputs(numbers), specs_of(inputs), self.settings)
        with switched_to(self._outer):
            value, *results = execute(call, inputs)
        if self.acted is not None:
            self.acted.update(zip(new, results, strict=True))
        return value

    def host_results(self, span: tuple[int, int]) -> Kept:
        """Those that were computed among these steps, when the code read a value."""
        return {slot: x for slot, x in (self.acted or {}).items() if span[0] <= slot < span[1]}
