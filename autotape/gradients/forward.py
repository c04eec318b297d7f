"""Forward mode, by transposing each op's registered rule as the op runs."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax

from autotape.errors import (
    AutotapeError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from autotape.gradients.arguments import check_unconnected_option, identities, mirrored
from autotape.gradients.backward import differentiate
from autotape.gradients.conform import on_device_of, with_dtype_of
from autotape.gradients.core_ops import zeros_for
from autotape.gradients.observer import in_backward_pass
from autotape.gradients.plan import NotDifferentiablePlan, Plan, Policy, plan_for
from autotape.gradients.recording import Recording
from autotape.gradients.registry import GradientRegistry, default_registry
from autotape.gradients.rule import Patch
from autotape.gradients.trace_boundary import check_visible, note_identities
from autotape.gradients.transpose import Transposed
from autotape.runtime.cache import BoundedCache
from autotape.runtime.contexts import Guarded, context
from autotape.runtime.dispatch import execute, to_tensor
from autotape.runtime.op import Call
from autotape.runtime.settings import current_settings
from autotape.runtime.state import FollowUp, Recorder, local
from autotape.runtime.tensor import Operand, Tensor
from autotape.runtime.trace import ClosedTrace
from autotape.runtime.variable import Variable

Tangents = Sequence[Tensor | None]


class _Tangents(Recording):
    """Keeps each tangent in a node of its tensor, with no edges, so that the two die together."""

    record_pair = Recorder.record_pair
    follows_up_early = True

    def __init__(self, registry: GradientRegistry) -> None:
        super().__init__(registry, watch_accessed_variables=False)
        self.of_variables: dict[int, Tensor] = {}
        self.postponing = 0
        self._policy = Policy(registry, sums_hidden_axes=False, must_be_linear=True)

    def tracks(self, operand: Tensor | Variable) -> bool:
        return self.of(operand) is not None

    def of(self, operand: Tensor | Variable) -> Any:
        """The tangent, None, or the error that kept it from being computed."""
        if isinstance(operand, Variable):
            return self.of_variables.get(operand._identity)
        node = self.node_of(operand)
        return None if node is None else node.saved

    def set(self, tensor: Tensor, tangent: Any) -> None:
        if tangent is not None and tensor._spec.inexact:
            self.watch(tensor)
            self.node_of(tensor).saved = tangent  # type: ignore[union-attr]

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        self.set(value, self.of(variable))

    def record(
        self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> FollowUp | None:
        tracked = tuple(map(self.tracks, inputs))
        if not any(tracked):
            return None
        plan = plan_for(self.registry, call, tracked)
        if not plan.has_gradient or isinstance(plan, NotDifferentiablePlan):
            return None
        tensors = (*inputs, *outputs)
        saved = tuple(tensors[position] for position in plan.saves)
        return self.record_function(plan, inputs, outputs, saved)

    def record_function(  # type: ignore[override]
        self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Any
    ) -> FollowUp | None:
        tangents = [self.of(x) for x in inputs]
        if all(tangent is None for tangent in tangents):
            return None
        return lambda: self._propagate(plan, saved, tangents, outputs)

    def _propagate(
        self, plan: Plan, saved: Any, tangents: list[Any], outputs: Sequence[Tensor]
    ) -> None:
        # Tapes see how tangents are computed. So do the accumulators around this one, no others.
        state = local.state
        position = state.recorders.index(self)
        inner = [r for r in state.recorders[position:] if not isinstance(r, _Tangents)]
        results: Sequence[Any]
        try:
            for tangent in tangents:
                if isinstance(tangent, Exception):
                    raise tangent.with_traceback(None)
            with state.recording_only((*state.recorders[:position], *inner)):
                results = _output_tangents(plan, saved, tangents, self._policy)
        except AutotapeError as error:
            # As on a tape, an op without a rule is an error only on a path that is asked for.
            if not self.postponing and not isinstance(error, NotFoundError):
                raise
            results = [error.with_traceback(None)] * len(outputs)
        for output, tangent in zip(outputs, results, strict=True):
            self.set(output, tangent)


@context
def forward_errors_postponed() -> Iterator[Any]:
    """For a body whose derivative will be replaced: its tangents fail only if they are used."""
    depths = [(r, r.postponing) for r in local.state.recorders if isinstance(r, _Tangents)]

    def postpone(extra: int) -> None:
        for accumulator, depth in depths:
            accumulator.postponing = depth + extra

    yield lambda: postpone(0)
    postpone(1)


def _transposed_rule(plan: Plan, saved: Any, tangents: Tangents, policy: Policy) -> Tangents:
    wanted = [tangent is not None for tangent in tangents]
    smooth = [position for position, spec in enumerate(plan.outputs) if spec.inexact]

    def pullback(gradients: list[Tensor]) -> Tangents:
        given = dict(zip(smooth, gradients, strict=True))
        detector = local.state.detector
        with in_backward_pass(plan.name, detector and detector.origin()):
            terms = dict(differentiate(plan, saved, given, wanted, policy))
        results = map(terms.get, range(len(wanted)))
        return [result.dense() if type(result) is Patch else result for result in results]

    specs = [plan.outputs[position] for position in smooth]
    pushed = Transposed(pullback, specs, policy, plan.axes).push(tangents)
    return list(map(dict(zip(smooth, pushed, strict=True)).get, range(len(plan.outputs))))


_replays: BoundedCache[tuple[Call | None, list[bool]]] = BoundedCache(4096)


def _output_tangents(plan: Plan, saved: Any, tangents: Tangents, policy: Policy) -> Tangents:
    """`_transposed_rule`, as one cached call where no recorder needs to see its ops."""
    state = local.state
    if not plan.pure or state.recorders or state.mode == "eager" or state.detector:
        return _transposed_rule(plan, saved, tangents, policy)
    specs = [None if tangent is None else tangent._spec for tangent in tangents]
    key = (plan, *specs, policy.registry._version, current_settings())
    known = _replays.get(key)
    if known is None:
        trace = ClosedTrace()
        values = [trace.placeholder(x._spec) for x in saved]
        seeds = [None if spec is None else trace.placeholder(spec) for spec in specs]
        with trace.active():
            results = _transposed_rule(plan, values, seeds, policy)
        graph = trace.graph([result for result in results if result is not None]).pruned()
        call = (
            graph.as_call("Tangent", trace.input_specs, trace.settings) if graph.outputs else None
        )
        known = _replays.put(key, (call, [result is not None for result in results]))
    call, present = known
    inputs = [*saved, *(tangent for tangent in tangents if tangent is not None)]
    computed = iter(execute(state, call, inputs) if call else ())
    return [next(computed) if is_present else None for is_present in present]


class ForwardAccumulator(Guarded):
    """Computes Jacobian-vector products of the ops run in its context, as they run.

    Args:
        primals: A tensor, a Variable or a nest of them.
        tangents: The direction: a nest like `primals`, with the same shapes.
        registry: Where rules are looked up; `default_registry` if None.
    """

    def __init__(
        self, primals: Any, tangents: Any, *, registry: GradientRegistry | None = None
    ) -> None:
        self._tangents = _Tangents(registry or default_registry)
        self._active = False
        self._entered_trace = local.state.trace
        leaves, structure = identities(primals, "A primal")
        note_identities(leaves)
        if len({*map(id, leaves)}) != len(leaves):
            raise InvalidArgumentError("A primal is repeated. List it once, with summed tangents.")
        directions = mirrored(structure, tangents, "The tangents must be a nest like the primals")
        for primal, direction in zip(leaves, directions, strict=True):
            tangent = _fitted_tangent(primal, direction)
            if isinstance(primal, Variable):
                self._tangents.of_variables[primal._identity] = tangent
            else:
                self._tangents.set(primal, tangent)

    def __enter__(self) -> Self:
        if self._active:
            raise FailedPreconditionError(
                "This accumulator is already active. Leave its `with` block first."
            )
        state = local.state
        if state.log.holds_backward_pass and not state.recorders:
            state.log.flush()
        self._arm()
        self._active = True
        self._entered_trace = state.trace
        state.add_recorder(self._tangents)
        return self

    def _leave(self) -> None:
        state = local.state
        state.remove_recorder(self._tangents)
        self._active = False
        if state.log.steps:
            state.log.holds_backward_pass = True

    def __del__(self) -> None:
        if not getattr(self, "_active", True):  # `__init__` may have failed.
            self._tangents.release()

    def jvp(self, nest: Any, unconnected_gradients: str = "none") -> Any:
        """The tangent of each tensor in `nest`; see `Tape.gradient` for unconnected ones."""
        check_unconnected_option(unconnected_gradients)

        def tangent_of(leaf: Any) -> Tensor | None:
            operand: Any = leaf if isinstance(leaf, Operand) else to_tensor(leaf)
            check_visible("accumulator", self._tangents, self._entered_trace, [operand])
            tangent = self._tangents.of(operand)
            if isinstance(tangent, Exception):
                raise tangent
            if tangent is None and unconnected_gradients == "raise":
                raise InvalidArgumentError(
                    f"A tensor {operand._spec} does not depend on this accumulator's primals. "
                    "Compute it from them inside the accumulator's `with` block."
                )
            if tangent is None and unconnected_gradients == "zero":
                return on_device_of(operand._spec, zeros_for(operand._spec))
            return tangent

        return jax.tree.map(tangent_of, nest)


def _fitted_tangent(primal: Operand, direction: Any) -> Tensor:
    if not primal._spec.inexact:
        raise InvalidArgumentError(
            f"A primal must be float or complex, not {primal.dtype}. Cast it with at.astype."
        )
    tangent = to_tensor(direction)
    if tangent.shape != primal.shape or tangent._spec.is_complex > primal._spec.is_complex:
        raise InvalidArgumentError(
            f"A primal is {primal._spec}, but its tangent is {tangent._spec}. Give the tangent "
            "the primal's shape and dtype."
        )
    across = primal._spec.across
    if across is None and tangent._spec.across is not None:
        raise InvalidArgumentError(
            "A primal is a plain tensor, but its tangent is parallel. Replicate the primal."
        )
    return with_dtype_of(primal._spec, tangent if across is None else across.spread(tangent))
