"""What depends on what: a record of the ops that some code ran, to be queried afterwards.

Custom gradients ask it which outside tensors a body used, solvers which ones their function used
and which comparisons it made, and forward mode which ops a rule applied to its gradient.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from autotape.gradients.plan import NotDifferentiablePlan, default_plan
from autotape.gradients.registry import GradientRegistry, default_registry
from autotape.gradients.tracker import Tracker
from autotape.ir.call import Call
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.variable import Variable

Tensors = Sequence[Tensor]
# From an op's call, which of its inputs are dependent, its inputs and its outputs, to some of those
Selector = Callable[[Call, tuple[bool, ...], Tensors, Tensors], Tensors]


class Step(NamedTuple):
    """An op that ran."""

    call: Call
    dependent: tuple[bool, ...]  # For each input
    kept: Tensors  # Those of its inputs and outputs that the record was asked to keep


class Capture(NamedTuple):
    """A use of a tensor or a Variable from outside."""

    operand: Operand
    call: Call | None  # None for a Variable's read, and for an op that brings its own gradient


class Dependence(Tracker):
    """A recorder. A tensor is dependent if it is a source, or was computed from one or a capture.

    The record holds no dependent tensor unless `keeps` selects it. Call `release` when done.

    Args:
        sources: Tensors and Variables.
        captures: Whether an operand that is not dependent is to be listed in `captured`.
        keeps: If it is given, `steps` lists the ops.
        through_cuts: Whether dependence also passes ops with no gradient, such as comparisons.
        passive: For running beside the recorders that decide what is being differentiated. It
            then answers that it tracks nothing, and every op's outputs count as dependent.
        guards_exports: Whether to object, as a tape does, when a tracked value becomes a number.
        on_export: Called before a dependent value leaves for NumPy, JAX or Python. It may raise.
        parent: A longer-lived record, in which all that is dependent here is marked too.
    """

    def __init__(
        self,
        sources: Iterable[Tensor | Variable] = (),
        *,
        captures: Callable[[Operand], bool] = lambda operand: False,
        keeps: Selector | None = None,
        through_cuts: bool = False,
        passive: bool = False,
        guards_exports: bool = False,
        on_export: Callable[["Dependence"], None] | None = None,
        parent: "Dependence | None" = None,
        registry: GradientRegistry = default_registry,
    ) -> None:
        super().__init__(registry)
        self._captures, self._keeps, self._through_cuts = captures, keeps, through_cuts
        self._is_passive, self._guards_exports, self._parent = passive, guards_exports, parent
        self.on_export, self.sees_outer_tangents = on_export, not passive
        self.steps: list[Step] = []
        self.was_exported = False  # Whether a dependent value was
        self._captured: dict[tuple[int, Call | None], Capture] = {}
        self._variables_read: dict[int, Variable] = {}
        self._source_variables: dict[int, Variable] = {}
        for source in sources:
            self.add_source(source)

    def add_source(self, source: Tensor | Variable) -> None:
        if isinstance(source, Variable):
            self._source_variables[id(source)] = source
            return
        self.watch(source)
        if self._parent is not None:
            self._parent.add_source(source)

    # Queries

    def is_dependent(self, operand: Operand) -> bool:
        if isinstance(operand, Tensor):
            return super().tracks(operand)
        return id(operand) in self._source_variables

    @property
    def captured(self) -> list[Capture]:
        """In order of first use. An operand is listed once for each call that used it."""
        return list(self._captured.values())

    @property
    def variables_read(self) -> list[Variable]:
        """All of them, whether or not they were captured."""
        return list(self._variables_read.values())

    # Recording

    def note_use(self, operand: Operand, call: Call | None = None) -> bool:
        """Whether `operand` is dependent or captured. Call it for a result that no op has used."""
        if self.is_dependent(operand):
            return True
        if is_captured := self._captures(operand):
            self._captured[id(operand), call] = Capture(operand, call)
        return is_captured

    def record(self, call: Call | None, inputs: Tensors, outputs: Tensors) -> None:
        dependent = tuple([self.note_use(x, call) for x in inputs])
        if call is not None and self._keeps is not None:
            self.steps.append(Step(call, dependent, self._keeps(call, dependent, inputs, outputs)))
        if self._is_passive or (any(dependent) and self._through_cuts):
            self._mark(outputs)
        elif any(dependent) and (call is None or has_gradient(call)):
            self._mark([y for y in outputs if spec_of(y).inexact])

    def record_function(self, plan: Any, inputs: Tensors, outputs: Tensors, saved: Any) -> None:
        self.record(plan.call, inputs, outputs)

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        self._variables_read[id(variable)] = variable
        if self.note_use(variable):
            self._mark([value])

    def _mark(self, tensors: Tensors) -> None:
        for tensor in tensors:
            self.add_source(tensor)

    def tracks(self, operand: Operand) -> bool:
        return not self._is_passive and (self.is_dependent(operand) or self._captures(operand))

    def tracks_elsewhere(self, operand: Operand) -> bool:
        return False  # The tapes around it answer for themselves.

    def note_export(self, operand: Operand) -> None:
        if isinstance(operand, Variable):
            self._variables_read[id(operand)] = operand
        if self.is_dependent(operand):
            self.was_exported = True
            if self.on_export is not None:
                self.on_export(self)
        super().note_export(operand)

    def refuse_plain_use(self, operand: Operand, message: str) -> bool:
        if self._guards_exports:
            return super().refuse_plain_use(operand, message)
        return self.is_dependent(operand)


def has_gradient(call: Call) -> bool:
    """Whether a gradient passes through the op, under the default registry."""
    plan = default_plan(call)
    return plan.has_gradient and not isinstance(plan, NotDifferentiablePlan)
