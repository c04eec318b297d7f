"""What a tape does for one call, given which of its inputs are tracked."""

import enum
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autotape import core
from autotape.core import Masking, Node, Role
from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.gradients.registry import (
    Entry,
    ForwardOperation,
    GradientFunction,
    GradientRegistry,
    default_registry,
    missing_rule,
    not_differentiable,
)
from autotape.gradients.rule import Rule
from autotape.ir.attributes import snapshot
from autotape.ir.caches import UNBOUNDED, memoized
from autotape.ir.call import Call
from autotape.ir.spec import Axis, Spec, sorted_axes
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import active_recorders, recording_only
from autotape.runtime.tensor import Operand, Tensor
from autotape.support.contexts import overriding

Mask = Sequence[bool]


class Guards(enum.Enum):
    """How a pass keeps the zeros of masks from turning into NaN. See `masks.py`."""

    AS_NEEDED = "it decides by itself"
    OFF = "a pass around it checks the result"
    ON = "it guards what its own ops mask"
    ON_WITH_SEEDS = "it also takes a seed's zeros for masks"
    FIND_REACH = "it computes no gradient, but which elements one reaches"


class PassOptions(NamedTuple):
    """How one backward pass treats every op."""

    registry: GradientRegistry
    nan_safe: bool = False
    sums_hidden_axes: bool = True  # Whether an input outside a batch gets the batch's sum
    must_be_linear: bool = False  # The pass is going to be transposed.
    is_transposed: bool = False  # Its constants are another pass's slopes, and so mask nothing.
    guards: Guards = Guards.AS_NEEDED


class Plan(core.PlanFields):
    """How to differentiate a recorded op. Its `role` tells the core what it may do by itself."""

    pure = False  # Whether its rule may be replayed from a cache instead of being run
    runs_user_code = False
    is_users_rule = False  # Unlike a solver's, which sees to its own higher derivatives
    none_indices: frozenset[int] = frozenset()
    elementwise = False
    is_read = False  # Whether it only stands for a Variable's read, in traced code
    axes: tuple[Axis, ...] = ()
    origin = ""  # Where the rule came from, for error messages
    # If one output may be computed from another: a function that gives outputs' whole gradients
    output_gradients: Any = None
    body: Any = None  # The traced code that it stands for

    def __init__(self, name: str, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> None:
        self.name = name
        self.inputs = inputs
        self.outputs = outputs
        self.multiple = len(outputs) > 1

    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions) -> Any:
        """The inputs' gradients as the rule returned them, given one gradient per output."""
        raise NotImplementedError

    def ignores(self, position: int) -> bool:
        """Whether it is known to give that input no gradient."""
        return False


class Leaf(Plan):
    """A watched tensor, or a read of a Variable."""

    pure = True

    def __init__(self) -> None:
        super().__init__("Leaf", (), ())
        self.role = Role.LEAF


class Foreign(Plan):
    """A value that another thread computed from one that is tracked."""

    pure = True

    def __init__(self) -> None:
        super().__init__("AnotherThread", (), ())
        self.role = Role.FOREIGN

    def error(self) -> Exception:
        return FailedPreconditionError(
            "This derivative needs a value that another thread computed from a recorded tensor or "
            "a watched Variable, but only the thread that entered a tape or an accumulator is "
            "recorded. Do that work in this thread, or take each part's gradient in its own "
            "thread. If a constant is meant, apply at.stop_gradient to the result there."
        )


class Output(Plan):
    """One output of an op that has a node of its own."""

    pure = True

    def __init__(self, position: int) -> None:
        super().__init__("Output", (), ())
        self.role, self.position, self.masking = Role.OUTPUT, position, 0


LEAF = core.hooks.leaf = Leaf()
FOREIGN = core.hooks.foreign = Foreign()


@memoized("plans of outputs", UNBOUNDED)
def output_plan(position: int) -> Output:
    return Output(position)


class CallPlan(Plan):
    """For one call and one pattern of tracked inputs. The core copies a built-in op's plan for
    calls of other sizes, so only its `call`, `inputs` and `outputs` may depend on those.
    """

    call: Call
    usual_role = Role.OTHER

    def __init__(self, call: Call, entry: Entry | None, tracked: Sequence[bool]) -> None:
        super().__init__(call.op.name, call.inputs, call.outputs)
        self.call = call
        self.tracked = tracked
        self.elementwise = call.op.traits.elementwise
        self.axes = call.axes
        self.has_gradient = any([spec.inexact for spec in call.outputs])
        self.role = self.usual_role if self.has_gradient else Role.NO_GRADIENT
        self.declare(tracked, ())
        if entry is not None:
            self.none_indices = entry.none_indices
            self.origin = f"registered at {entry.location}"


class MissingPlan(CallPlan):
    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions) -> Any:
        raise missing_rule(self.name)


class NotDifferentiablePlan(CallPlan):
    pure = True
    usual_role = Role.CUT

    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions) -> Any:
        return (None,) * len(wanted)

    def ignores(self, position: int) -> bool:
        return True


class BuiltinPlan(CallPlan):
    def __init__(self, call: Call, entry: Entry, tracked: tuple[bool, ...], rule: Rule) -> None:
        super().__init__(call, entry, tracked)
        saves, self._run, formulas = rule.bind(call.inputs + call.outputs, call.multiple, tracked)
        self.declare(tracked, saves)
        self._rule, self.pure = rule, not call.op.traits.checks_gradient
        self.masking = _masking(call, tracked, saves)
        if self.has_gradient and self.pure:
            self.role = Role.BUILT_IN
            self.formulas = None if call.axes or call.is_placed else formulas

    def ignores(self, position: int) -> bool:
        return self._rule.ignores(position)

    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions) -> Any:
        call = self.call
        g = tuple(gradients) if call.multiple else gradients[0]
        return self._run(saved, g, wanted, call.inputs + call.outputs, call.attrs)


def _masking(call: Call, tracked: tuple[bool, ...], saves: Sequence[int]) -> int:
    traits, specs = call.op.traits, call.inputs + call.outputs
    if traits.selects or traits.rectifies:
        return Masking.HIDES if traits.selects else Masking.HIDES_FINITE
    # Beside these ops, an integer is an index or a label, and is no factor.
    factors = [at for at in saves if specs[at].inexact or traits.elementwise or traits.bilinear]
    if not factors:
        return 0
    if any([at >= len(tracked) or tracked[at] for at in factors]):
        return Masking.SPOILS | (0 if traits.smooth or traits.bilinear else Masking.SINGULAR)
    if traits.multiplies:
        return Masking.SPOILS | Masking.HIDES | Masking.SCALES
    return Masking.SPOILS | (Masking.HIDES_FINITE if traits.bilinear else 0)


class _RunningFactory(threading.local):
    active = False


running_factory = _RunningFactory()


class HostReads(Recorder):
    """Collects the values that a user's rule reads, as with `numpy()`."""

    def __init__(self) -> None:
        self.values_read: list[Operand] = []

    def record(self, call: Call, inputs: Any, outputs: Any) -> None:
        return None

    def record_function(self, plan: Any, inputs: Any, outputs: Any, saved: Any) -> None:
        return None

    def note_export(self, operand: Operand) -> None:
        self.values_read.append(operand)

    def repeated_by(self, function: GradientFunction) -> GradientFunction:
        """A gradient function that counts as reading what its factory read."""

        def reading(*gradients: Any) -> Any:
            for recorder in active_recorders():
                if isinstance(recorder, HostReads):
                    recorder.values_read += self.values_read
            return function(*gradients)

        return reading if self.values_read else function


class FactoryPlan(CallPlan):
    """A user's rule. Once its factory has run, the node holds only the gradient function."""

    runs_user_code = is_users_rule = True

    def __init__(self, call: Call, entry: Entry, tracked: Sequence[bool]) -> None:
        super().__init__(call, entry, tracked)
        self._factory = entry.factory
        self.declare(tracked, range(len(call.inputs) + len(call.outputs)))

    def run_factory(self, node: Node) -> None:
        with overriding(running_factory, active=True):
            node.keep(self.build(node.saved))

    def build(self, saved: Sequence[Tensor]) -> GradientFunction:
        count = len(self.inputs)
        skipped = tuple(index for index, tracked in enumerate(self.tracked) if not tracked)
        attrs = snapshot(self.call.attrs)
        op = ForwardOperation(self.name, tuple(saved[:count]), tuple(saved[count:]), attrs, skipped)
        reads = HostReads()
        with recording_only((*active_recorders(), reads)):
            function = self._factory(op)
        if not callable(function):
            raise InvalidArgumentError(
                f"The factory for {self.name} ({self.origin}) returned {type(function).__name__}. "
                "It must return a function from the outputs' gradients to the inputs'."
            )
        return reads.repeated_by(function)

    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions) -> Any:
        return (saved if callable(saved) else self.build(saved))(*gradients)


class FunctionPlan(Plan):
    """An op recorded by hand. Its node holds the gradient function."""

    runs_user_code = True

    def __init__(
        self, name: str, inputs: Sequence[Spec], outputs: Sequence[Spec], location: str
    ) -> None:
        super().__init__(name or "an unnamed operation", inputs, outputs)
        self.origin = f"recorded at {location}"
        self.axes = sorted_axes(axis for spec in (*inputs, *outputs) for axis in spec.axes)

    def run(
        self, saved: Callable | None, gradients: Sequence[Any], wanted: Mask, options: PassOptions
    ) -> Any:
        if saved is None:
            raise InvalidArgumentError(
                f"A gradient reached {self.name}, {self.origin} with a null gradient_function. "
                "Pass a gradient function, or if the op has no gradient, declare that with "
                "register_not_differentiable and pass what the registry's lookup returns."
            )
        return saved(*gradients)


def plan_for(registry: GradientRegistry, call: Call, tracked: tuple[bool, ...]) -> CallPlan:
    plan = registry._plans.get((call, tracked))
    if plan is None:
        new = _new_plan(registry._entry_for(call.op), call, tracked)
        plan = registry._plans.put((call, tracked), new)
    return plan


core.hooks.plan_for = plan_for


def default_plan(call: Call) -> CallPlan:
    """The plan under the default registry, if every float and complex input is tracked."""
    return plan_for(default_registry, call, tuple(spec.inexact for spec in call.inputs))


def _new_plan(entry: Entry | None, call: Call, tracked: tuple[bool, ...]) -> CallPlan:
    if entry is None:
        return MissingPlan(call, entry, tracked)
    if entry.factory is not_differentiable:
        return NotDifferentiablePlan(call, entry, tracked)
    if isinstance(entry.factory, Rule):
        if entry.factory.op is not call.op:
            return _ClashPlan(call, entry, tracked)
        return BuiltinPlan(call, entry, tracked, entry.factory)
    return FactoryPlan(call, entry, tracked)


class _ClashPlan(CallPlan):
    """A user's op that has a built-in op's name, whose rule would be wrong for it."""

    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, options: PassOptions) -> Any:
        raise InvalidArgumentError(
            f"An op was defined with the name {self.name}, whose rule belongs to a built-in op. "
            "Give your op another name, and register a rule for it."
        )
