"""A call: an op together with the specs and attributes that it is applied to."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from autotape import core
from autotape.errors import ResourceExhaustedError
from autotape.ir.caches import Cache
from autotape.ir.op import Attrs, Op
from autotape.ir.settings import Settings
from autotape.ir.spec import Axis, Spec
from autotape.ir.weak_types import typed_as
from autotape.support.jax_trace import jaxpr_as_fun


class Effects(NamedTuple):
    """What running a call does besides computing each device's outputs from its inputs."""

    calls_host: bool = False
    has_checks: bool = False  # It may raise on bad values, so it is never logged or pruned.
    # It calls a user's host op, and so runs once, at the call, even if nothing uses its results.
    acts: bool = False
    mixes_devices: bool = False  # One component of a parallel tensor may reach another.
    # The calls in it that communicate between processes. A call with any is never logged, because
    # a log runs at different times in different processes.
    collectives: tuple[Any, ...] = ()
    checks_range: bool = False  # It fails on an index that is out of range; see `ranges.py`.

    @property
    def must_run(self) -> bool:
        return self.has_checks or self.acts

    @property
    def are_noticed(self) -> bool:
        """Whether a second run on the same inputs could be told from the first."""
        return any(self._replace(checks_range=False))

    def __or__(self, other: "Effects") -> "Effects":
        return Effects(
            self.calls_host or other.calls_host,
            self.has_checks or other.has_checks,
            self.acts or other.acts,
            self.mixes_devices or other.mixes_devices,
            self.collectives + other.collectives,
            self.checks_range or other.checks_range,
        )


NO_EFFECTS = Effects()
# XLA aborts the process on a size that overflows. This leaves room for a kernel's wider copies.
_MAX_BYTES = 2**59


class Call(core.CallFields):
    """Everything about one op call but its input values. Immutable, and hashes by identity."""

    __slots__ = ()

    def __init__(
        self,
        op: Op,
        attrs: Attrs,
        inputs: tuple[Spec, ...],
        outputs: tuple[Spec, ...],
        multiple: bool,
        settings: Settings,
        device: Any = None,
        axes: tuple[Axis, ...] = (),
        *,
        weight: int = 1,
        inner: Iterable["Call"] = (),
        effects: Effects = NO_EFFECTS,
        jaxpr: Any = None,
    ) -> None:
        """`inner` are the calls that the kernel runs. Their effects become this call's too."""
        for spec in outputs:
            if not 0 < spec.nbytes <= _MAX_BYTES:
                _refuse_if_oversized(op, spec)
        self.op = op
        self.attrs = attrs
        self.inputs = inputs
        self.outputs = outputs
        self.multiple = multiple  # Whether the kernel returns a tuple
        self.settings = settings
        self.device = device
        self.axes = axes  # The hidden axes that the kernel is mapped over
        self.weight = weight  # How many steps it compiles to
        self.padding = (None,) * (len(outputs) - 1)  # Reserves a slot for each further output
        self.jaxpr = jaxpr  # Of the unmapped kernel, if it was traced to find the outputs' specs
        self.effects: Effects = effects
        # Whether it holds nothing of a user's, through which it could be in a reference cycle
        self.is_inert = jaxpr is None and op.form.numpy is not None
        self._find_traits(inner)

    def _find_traits(self, inner: Iterable["Call"]) -> None:
        op, effects = self.op, self.effects
        self.across: Any = None  # The axis of the parallel device that it runs on, if any
        self.is_placed = self.device is not None  # Whether it is tied to particular devices
        for spec in self.inputs + self.outputs:
            if spec.across or spec.device:
                self.across, self.is_placed = self.across or spec.across, True
        traits = op.traits
        if op.run_on_host or traits.collective or traits.runs_alone:
            spans = traits.collective and self.across is not None and self.across.spans_processes
            effects |= Effects(
                calls_host=op.run_on_host is not None,
                acts=traits.acts,
                mixes_devices=traits.collective or traits.runs_alone,
                collectives=(self,) if spans else (),
            )
        for call in inner:
            if call.is_placed:
                self.across, self.is_placed = self.across or call.across, True
            if call.effects is not NO_EFFECTS:
                effects |= call.effects
        self.effects = effects
        self.is_loggable = not (
            effects.must_run or effects.collectives or traits.runs_alone or op.run_on_host
        )
        # Whether matmul precision or strict promotion could bear on it
        self.reads_every_flag = not traits.elementwise
        for spec in self.inputs if traits.elementwise else ():
            out = self.outputs[0]
            if spec.dtype != out.dtype or 0 != spec.ndim != out.ndim:
                self.reads_every_flag = True

    def emit(self, *arrays: Any) -> Sequence[Any]:
        """Applies the kernel to JAX arrays or tracers that carry their batch dimensions."""
        batches = [axis for axis in self.axes if not axis.across_devices]
        if not batches:
            return self._unmapped(*arrays)
        function: Any = self._unmapped
        for done in reversed(range(len(batches))):
            ins, outs = (
                tuple(_dimension(spec, batches[done], batches[:done]) for spec in specs)
                for specs in (self.inputs, self.outputs)
            )
            function = jax.vmap(function, ins, outs)
        return function(*arrays)

    def _unmapped(self, *arrays: Any) -> tuple[Any, ...]:
        with self.settings.applied(), jax.named_scope(self.op.name):
            if self.op.traits.traced_once:
                return tuple(map(jnp.asarray, jaxpr_as_fun(self.jaxpr)(*arrays)))
            # A value may have lost or gained a weak type on its way, as in a loop's tables.
            result = self.op.kernel(*map(typed_as, self.inputs, arrays), **self.attrs)
        return tuple(result) if self.multiple else (result,)

    def __repr__(self) -> str:
        return describe(self.op.name, self.inputs)


core.hooks.call_type = Call


def _refuse_if_oversized(op: Op, spec: Spec) -> None:
    """An empty array's strides can overflow too."""
    if math.prod(filter(None, spec.stored_shape)) * spec.dtype.itemsize > _MAX_BYTES:
        raise ResourceExhaustedError(
            f"{op.name} would make {spec.dtype.name} of shape {spec.stored_shape}, which is more "
            "than any machine can address. Check the sizes, and how the operands broadcast."
        )


def describe(name: str, specs: Sequence[Spec]) -> str:
    return f"{name}({', '.join(f'{spec.dtype.name} of shape {spec.shape}' for spec in specs)})"


def _dimension(spec: Spec, axis: Axis, removed: Sequence[Axis]) -> int | None:
    stored = [a for a in spec.axes if not a.across_devices and a not in removed]
    return stored.index(axis) if axis in stored else None


_interned: Cache[Call] = Cache("calls made of other calls", 400_000)  # In steps


def interned_call(key: Hashable, make: Callable[[], Call]) -> Call:
    """The one call for `key`, so that code which is traced again gives the same programs."""
    call = _interned.get(key)
    if call is None:
        call = make()
        _interned.put(key, call, call.weight + 100)
    return call
