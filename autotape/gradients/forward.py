"""Forward mode, by transposing each op's registered rule as the op runs."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax

from autotape.errors import (
    AutotapeError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from autotape.gradients.arguments import check_unconnected_option, identities, mirrored
from autotape.gradients.conform import on_device_of, with_dtype_of
from autotape.gradients.core_ops import zeros_for
from autotape.gradients.masks import may_hold_zero
from autotape.gradients.observed import differentiate_observed, differentiating
from autotape.gradients.pins import Pins
from autotape.gradients.plan import FOREIGN, NotDifferentiablePlan, PassOptions, Plan, plan_for
from autotape.gradients.registry import GradientRegistry, checked_registry
from autotape.gradients.rule import Patch
from autotape.gradients.tracker import Tracker
from autotape.gradients.transpose import Transposed
from autotape.ir.call import Call
from autotape.ir.settings import current_settings, wide_enough, widest
from autotape.runtime.activation import Activation, note_identities
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.mutable import Mutable, like
from autotape.runtime.recorder import FollowUp
from autotape.runtime.state import active_recorders, note_derivative, ops_are_unseen, recording_only
from autotape.runtime.tensor import Operand, Tensor, spec_of, specs_of
from autotape.runtime.trace_cache import Replay
from autotape.runtime.variable import Variable
from autotape.support.contexts import Guarded, context

Tangents = Sequence[Tensor | None]


class _Tangent(NamedTuple):
    value: Tensor
    reach: Tensor | None  # 0 where the value is masked, or None if it is nowhere. See `masks.py`.


class _Tangents(Tracker):
    """Keeps each tangent in a node of its tensor, with no edges, so that the two die together."""

    follows_up_early = True
    sees_outer_tangents = False

    def __init__(self, registry: GradientRegistry, nan_safe: bool) -> None:
        super().__init__(registry)
        self.of_variables: dict[int, _Tangent] = {}
        self.postponing = 0  # See `forward_errors_postponed`.
        self._options = PassOptions(registry, nan_safe, sums_hidden_axes=False, must_be_linear=True)

    def tracks(self, operand: Any) -> bool:
        return self.of(operand) is not None

    def of(self, operand: Tensor | Variable) -> Any:
        """A `_Tangent`, None, or the error that kept it from being computed."""
        if isinstance(operand, Variable):
            return self.of_variables.get(operand._identity)
        node = self.node_of(operand)
        if node is None:
            return None
        return FOREIGN.error() if node.plan is FOREIGN else node.saved

    def set(self, tensor: Tensor, tangent: Any) -> None:
        if tangent is not None and spec_of(tensor).inexact:
            self.watch(tensor)
            self.node_of(tensor).keep(tangent)  # type: ignore[union-attr]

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

    def record_function(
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
        recorders = active_recorders()
        position = recorders.index(self)
        inner = [r for r in recorders[position:] if r.sees_outer_tangents]
        results: Sequence[Any]
        try:
            for tangent in tangents:
                if isinstance(tangent, Exception):
                    raise tangent.with_traceback(None)
            wide = _as_precise_as(plan)
            with recording_only((*recorders[:position], *inner)), wide:
                results = _output_tangents(plan, saved, tangents, self._options)
        except AutotapeError as error:
            # As on a tape, an op without a rule is an error only on a path that is asked for.
            if not self.postponing and not isinstance(error, NotFoundError):
                raise
            results = [error.with_traceback(None)] * len(outputs)
        for output, tangent in zip(outputs, results, strict=True):
            self.set(output, tangent)


def _as_precise_as(plan: Plan) -> Any:
    if plan.call is None:
        return wide_enough([*plan.inputs, *plan.outputs])
    return widest(current_settings(), [plan.call], ()).applied()


@context
def forward_errors_postponed() -> Iterator[Any]:
    """For a body whose derivative will be replaced: its tangents fail only if they are used."""
    depths = [(r, r.postponing) for r in active_recorders() if isinstance(r, _Tangents)]

    def postpone(extra: int) -> None:
        for accumulator, depth in depths:
            accumulator.postponing = depth + extra

    yield lambda: postpone(0)
    postpone(1)


def _transposed_rule(plan: Plan, saved: Any, pairs: Tangents, options: PassOptions) -> Tangents:
    """It takes the inputs' tangents followed by their reaches, and gives the outputs' likewise."""
    tangents, reaches = pairs[: len(plan.inputs)], pairs[len(plan.inputs) :]
    wanted = [tangent is not None for tangent in tangents]
    smooth = [position for position, spec in enumerate(plan.outputs) if spec.inexact]

    def pullback(gradients: list[Tensor], linear: PassOptions) -> Tangents:
        given = dict(zip(smooth, gradients, strict=True))
        with differentiating(plan, None):
            terms = dict(differentiate_observed(plan, saved, given, wanted, linear))
        results = map(terms.get, range(len(wanted)))
        return [result.dense() if type(result) is Patch else result for result in results]

    specs = [plan.outputs[position] for position in smooth]
    transposed = Transposed(pullback, specs, options, plan.axes)
    found: tuple[Tangents, Tangents]
    if options.nan_safe:
        found = transposed.push(tangents), [None] * len(smooth)
    else:
        found = transposed.push_with_reaches(tangents, reaches)
    by_position = [dict(zip(smooth, each, strict=True)) for each in found]
    return [each.get(position) for each in by_position for position in range(len(plan.outputs))]


def _output_tangents(
    plan: Plan, saved: Any, tangents: Sequence[_Tangent | None], options: PassOptions
) -> list[_Tangent | None]:
    pairs = [
        None if tangent is None else tangent[field] for field in (0, 1) for tangent in tangents
    ]
    if plan.pure and ops_are_unseen():
        found = _replayed_rule(plan, saved, pairs, options)
    else:
        found = _transposed_rule(plan, saved, pairs, options)
    count = len(plan.outputs)
    results = zip(found[:count], found[count:], strict=True)
    return [None if value is None else _Tangent(value, reach) for value, reach in results]


def _replayed_rule(plan: Plan, saved: Any, pairs: Tangents, options: PassOptions) -> Tangents:
    """`_transposed_rule`, as one cached call."""
    specs = [None if x is None else spec_of(x) for x in pairs]

    def transposed(arguments: list[Any]) -> Tangents:
        return _transposed_rule(plan, arguments[: len(saved)], arguments[len(saved) :], options)

    replay = options.registry._tangents.get(
        (plan, options, *specs),
        lambda: Replay.of("Tangent", transposed, [*specs_of(saved), *specs]),
    )
    return replay([*saved, *(x for x in pairs if x is not None)])


class ForwardAccumulator(Guarded):
    """Computes Jacobian-vector products of the ops run in its context, as they run.

    Args:
        primals: A tensor, a Variable or a nest of them.
        tangents: The direction: a nest like `primals`, with the same shapes.
        registry: Where rules are looked up; `default_registry` if None.
        nan_safe: Keeps any tangent of exactly 0, masked or not, at 0 against inf or NaN.

    >>> x = at.asarray(3.0)
    >>> with at.ForwardAccumulator(x, 1.0) as accumulator:
    ...     y = x * x
    >>> accumulator.jvp(y)
    Tensor(6., shape=(), dtype=float32)
    """

    def __init__(
        self,
        primals: Any,
        tangents: Any,
        *,
        registry: GradientRegistry | None = None,
        nan_safe: bool = False,
    ) -> None:
        self._tangents = _Tangents(checked_registry(registry), nan_safe)
        self._activation = Activation("accumulator", self._tangents)
        leaves, structure = identities(primals, "A primal")
        note_identities(leaves)
        self._pins = Pins(self._tangents)
        if len({*map(id, leaves)}) != len(leaves):
            raise InvalidArgumentError("A primal is repeated. List it once, with summed tangents.")
        directions = mirrored(structure, tangents, "The tangents must be a nest like the primals")
        for primal, direction in zip(leaves, directions, strict=True):
            with wide_enough([spec_of(primal)]):
                given = to_tensor(direction)
                value = _fitted_tangent(primal, given)
            tangent = _Tangent(value, value._alias() if may_hold_zero(given) else None)
            if isinstance(primal, Variable):
                self._tangents.of_variables[primal._identity] = tangent
            elif isinstance(primal, Mutable):
                self._pins.pin(primal, functools.partial(self._tangents.set, tangent=tangent))
            else:
                self._tangents.set(primal, tangent)

    def __enter__(self) -> Self:
        if self._activation.is_open:
            raise FailedPreconditionError(
                "This accumulator is already active. Leave its `with` block first."
            )
        self._activation.begin_step()
        self._arm()
        self._activation.enter()
        return self

    def _leave(self) -> None:
        self._activation.leave()
        note_derivative()

    def __del__(self) -> None:
        if hasattr(self, "_activation") and not self._activation.is_open:  # `__init__` may fail.
            self._tangents.release()

    def __copy__(self) -> Self:
        """A second object would release the tangents when it was dropped."""
        return self

    def jvp(self, nest: Any, unconnected_gradients: str = "none") -> Any:
        """The tangent of each tensor in `nest`; see `Tape.gradient` for unconnected ones."""
        check_unconnected_option(unconnected_gradients)

        def tangent_of(leaf: Any) -> Tensor | None:
            operand: Any = leaf if isinstance(leaf, Operand) else to_tensor(leaf)
            self._activation.check_visible([operand])
            tangent = self._tangents.of(operand)
            if isinstance(tangent, Exception):
                raise tangent
            if tangent is None and unconnected_gradients == "raise":
                raise InvalidArgumentError(
                    f"A tensor {spec_of(operand)} does not depend on this accumulator's primals. "
                    "Compute it from them inside the accumulator's `with` block."
                )
            if tangent is None and unconnected_gradients == "zero":
                with wide_enough([spec_of(operand)]):
                    return on_device_of(spec_of(operand), zeros_for(spec_of(operand)))
            return None if tangent is None else tangent.value

        return jax.tree.map(lambda leaf: like(leaf, tangent_of(self._pins.target(leaf))), nest)


def _fitted_tangent(primal: Operand, tangent: Tensor) -> Tensor:
    if not spec_of(primal).inexact:
        raise InvalidArgumentError(
            f"A primal must be float or complex, not {primal.dtype}. Cast it with at.astype."
        )
    if tangent.shape != primal.shape or spec_of(tangent).is_complex > spec_of(primal).is_complex:
        raise InvalidArgumentError(
            f"A primal is {spec_of(primal)}, but its tangent is {spec_of(tangent)}. Give the "
            "tangent the primal's shape and dtype."
        )
    across = spec_of(primal).across
    if across is None and spec_of(tangent).across is not None:
        raise InvalidArgumentError(
            "A primal is a plain tensor, but its tangent is parallel. Replicate the primal."
        )
    return with_dtype_of(spec_of(primal), tangent if across is None else across.spread(tangent))
