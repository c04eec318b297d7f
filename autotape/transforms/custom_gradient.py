"""Replaces the gradient of a function's body with one written by hand."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autotape.errors import InvalidArgumentError
from autotape.gradients.arguments import mirrored
from autotape.gradients.forward import forward_errors_postponed
from autotape.gradients.plan import FunctionPlan, Mask, NotDifferentiablePlan, Policy, plan_for
from autotape.gradients.recording import Recording
from autotape.gradients.registry import default_registry
from autotape.ops.casts import asarray, identity
from autotape.runtime.dispatch import notify_function
from autotape.runtime.op import Call
from autotape.runtime.state import Recorder, local
from autotape.runtime.tensor import Operand, Tensor
from autotape.runtime.variable import Variable


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that returns `(value, backward)`.

    `backward` takes the value's gradient (one argument for each item, if the value is a tuple or a
    list) and returns one gradient for each positional argument. If the body reads trainable
    Variables, it takes `variables=` too, and returns `(input_gradients, variable_gradients)`.
    """
    name = getattr(f, "__name__", "a custom gradient")
    code = getattr(f, "__code__", None)
    location = f"{code.co_filename}:{code.co_firstlineno}" if code else "custom_gradient"

    @functools.wraps(f, updated=())
    def decorated(*args: Any, **kwargs: Any) -> Any:
        state = local.state
        if not state.recorders:
            return jax.tree.map(lambda y: asarray(y)._alias(), _pair(name, f(*args, **kwargs))[0])
        leaves, structure = jax.tree.flatten(args)
        inputs = [asarray(leaf) for leaf in leaves if isinstance(leaf, Operand)]
        body = _Body(state.recorders)
        try:
            supply = map(body.own, inputs)
            leaves = [next(supply) if isinstance(leaf, Operand) else leaf for leaf in leaves]
            arguments = jax.tree.unflatten(structure, leaves)
            with state.recording_only((*state.recorders, body)), forward_errors_postponed():
                value, backward = _pair(name, f(*arguments, **kwargs))
                value = jax.tree.map(asarray, value)
            results, of_value = jax.tree.flatten(value)
            body.note_uses(results)
            variables, closed_over = body.variables_read, list(body.closed_over.values())
        finally:
            body.release()
        rule = _Backward(name, backward, arguments, of_value, variables)
        if any(r.tracks(x) for x in closed_over for r in state.recorders):
            raise _lost_gradient(name)
        if variables and not rule.takes_variables:
            if any(r.tracks(v) for v in variables for r in state.recorders):
                raise rule.lost_variables()
        inputs += [variable.read() for variable in variables]
        outputs = [result._alias() for result in results]
        plan = _CustomPlan(name, inputs, closed_over, outputs, location, len(variables))
        notify_function(plan, [*inputs, *closed_over], outputs, rule)
        return jax.tree.unflatten(of_value, outputs)

    return decorated


def _pair(name: str, returned: Any) -> tuple[Any, Callable[..., Any]]:
    if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
        raise InvalidArgumentError(f"With custom_gradient, {name} must return (value, backward).")
    return returned


def _lost_gradient(name: str) -> Exception:
    return InvalidArgumentError(
        f"{name} has a custom gradient, and uses a recorded tensor that is not among its "
        "positional arguments, which would silently get no gradient. Pass it as a positional "
        "argument, or apply at.stop_gradient to it inside the function."
    )


class _Body(Recording):
    """Finds the Variables that a body reads, and the outside tensors that it differentiates."""

    record_pair = Recorder.record_pair

    def __init__(self, outer: Sequence[Recorder]) -> None:
        super().__init__(default_registry, watch_accessed_variables=False)
        self._outer = outer
        self._trace = local.state.trace
        self._read: dict[int, Variable] = {}
        self.closed_over: dict[int, Tensor] = {}

    @property
    def variables_read(self) -> list[Variable]:
        return list(self._read.values())

    def own(self, argument: Tensor) -> Tensor:
        """A new identity, which tells the argument from the same tensor closed over."""
        with forward_errors_postponed():
            inside = identity(argument) if argument._spec.inexact else argument
        self.watch(inside)
        return inside

    def tracks(self, operand: Tensor | Variable) -> bool:
        return False

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        if variable._spec.inexact:
            if variable.trainable or any(r.tracks(variable) for r in self._outer):
                self._read.setdefault(variable._identity, variable)
            self.watch(value)

    def note_uses(self, tensors: Sequence[Tensor]) -> None:
        for x in tensors:
            # In a trace, a tape may come to track a tensor later.
            may_be_tracked = self._trace is not None or any(r.tracks(x) for r in self._outer)
            if x._spec.inexact and not x._spec.host_scalar and may_be_tracked:
                if self.node_of(x) is None:
                    self.closed_over[id(x)] = x

    def record(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        if any(spec.inexact for spec in call.outputs):
            plan = plan_for(default_registry, call, tuple(spec.inexact for spec in call.inputs))
            cuts = isinstance(plan, NotDifferentiablePlan)
            self.record_function(plan, () if cuts else inputs, outputs, None)

    def record_function(
        self, plan: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
    ) -> None:
        self.note_uses(inputs)
        for output in outputs:
            self.watch(output)


class _Backward:
    """Calls the user's `backward`, and lines its results up with the flattened inputs."""

    def __init__(
        self,
        name: str,
        backward: Callable[..., Any],
        arguments: tuple,
        of_value: Any,
        variables: list[Variable],
    ) -> None:
        self._name, self._backward, self._of_value = name, backward, of_value
        self._variables = variables
        # For each argument, its nest with True for each tensor
        self._arguments = jax.tree.map(lambda leaf: isinstance(leaf, Operand), arguments)
        parameters = inspect.signature(backward).parameters
        self.takes_variables = "variables" in parameters or any(
            p.kind is p.VAR_KEYWORD for p in parameters.values()
        )
        self._needs_variables = (
            "variables" in parameters and parameters["variables"].default is inspect.Parameter.empty
        )
        kinds = [p.kind for key, p in parameters.items() if key != "variables"]
        self._takes_one = len(kinds) == 1 and kinds[0] is not inspect.Parameter.VAR_POSITIONAL

    def lost_variables(self) -> Exception:
        return InvalidArgumentError(
            f"{self._name} has a custom gradient and reads {self._variables[0]._label()}, which "
            "would silently get no gradient. Write backward(g, variables) and return "
            "(input_gradients, variable_gradients), or pass the Variable as an argument."
        )

    def __call__(self, gradients: Sequence[Any], wanted_variables: bool) -> list[Any]:
        seed = self._of_value.unflatten(gradients)
        spread = isinstance(seed, tuple | list) and not (self._takes_one and len(seed) > 1)
        seeds = seed if spread else [seed]
        if not self.takes_variables or not (self._variables or self._needs_variables):
            if wanted_variables:
                raise self.lost_variables()
            return self._of_inputs(self._backward(*seeds)) + [None] * len(self._variables)
        returned = self._backward(*seeds, variables=list(self._variables))
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise self._mismatch("(input_gradients, variable_gradients)")
        of_variables = returned[1] if isinstance(returned[1], tuple | list) else [returned[1]]
        if len(of_variables) != len(self._variables):
            raise self._mismatch(f"a gradient for each of its {len(self._variables)} variables")
        return [*self._of_inputs(returned[0]), *of_variables]

    def _of_inputs(self, returned: Any) -> list[Any]:
        """Arguments without a tensor, such as `self`, may be left out or be given anything."""
        with_tensors = [nest for nest in self._arguments if any(jax.tree.leaves(nest))]
        several = list(returned) if isinstance(returned, tuple | list) else [returned]
        for given in (several, [returned]):
            for arguments in (self._arguments, with_tensors):
                if len(given) == len(arguments):
                    try:
                        return [g for pair in map(_flat, arguments, given) for g in pair]
                    except InvalidArgumentError:
                        continue
        raise self._mismatch(f"one gradient for each of its {len(self._arguments)} arguments")

    def _mismatch(self, expected: str) -> Exception:
        return InvalidArgumentError(
            f"The backward function of {self._name} must return {expected}, in nests like theirs, "
            "with None for those that have none."
        )


def _flat(is_tensor: Any, gradient: Any) -> list[Any]:
    flags, structure = jax.tree.flatten(is_tensor)
    if gradient is None or not any(flags):
        return [None] * sum(flags)
    return [g for g, flag in zip(mirrored(structure, gradient, ""), flags, strict=True) if flag]


class _CustomPlan(FunctionPlan):
    def __init__(
        self,
        name: str,
        inputs: Sequence[Tensor],
        closed_over: Sequence[Tensor],
        outputs: Sequence[Tensor],
        location: str,
        variables: int,
    ) -> None:
        specs = [x._spec for x in (*inputs, *closed_over)]
        super().__init__(name, specs, [y._spec for y in outputs], location)
        self.origin = f"defined at {location}"
        self._variables = slice(len(inputs) - variables, len(inputs))

    def run(self, saved: Any, gradients: Sequence[Any], wanted: Mask, policy: Policy) -> Any:
        closed_over = wanted[self._variables.stop :]
        if any(closed_over):
            raise _lost_gradient(self.name)
        return saved(gradients, any(wanted[self._variables])) + [None] * len(closed_over)
