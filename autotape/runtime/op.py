"""An op, and a call of it resolved for particular input specs and attributes."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from autotape.errors import AutotapeError, InvalidArgumentError, UnimplementedError
from autotape.runtime.attributes import freeze, snapshot
from autotape.runtime.cache import BoundedCache
from autotape.runtime.settings import Settings
from autotape.runtime.spec import Axis, Spec, make_spec, sorted_axes

if TYPE_CHECKING:
    from autotape.runtime.graph import Graph

MAX_CALLS = 8192
Attrs = dict[str, Any]
_serials = itertools.count()


class Op:
    """A named JAX kernel. Positional arguments are tensors; keyword-only ones are attributes."""

    elementwise = False
    forbids_merging = False  # Whether XLA must not reuse earlier results for what follows it
    adds = False  # Whether the kernel is `jnp.add`
    multiplies_matrices = False  # Whether the kernel is `jnp.matmul`
    stacks_inputs = False  # Whether the kernel is `jnp.stack`
    ignores_padding = False  # Whether rows added at the end of its first input change nothing
    on_host = False  # Whether the kernel leaves JAX; such an op has `run_on_host`
    collective = False  # Whether the kernel communicates between the devices of a parallel device
    runs_alone = False  # Whether it only hands buffers over, between programs

    def __init__(self, name: str, kernel: Callable[..., Any]) -> None:
        self.name = name
        self.kernel = kernel

    @functools.cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.kernel).parameters.values())

    @functools.cached_property
    def default_attrs(self) -> Attrs:
        return {
            parameter.name: parameter.default
            for parameter in self.parameters
            if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is not parameter.empty
        }

    def handles(self, axis: Axis, attrs: Attrs) -> bool:
        """Whether the kernel deals with a hidden axis itself, instead of being mapped over it."""
        return False

    def infer(self, specs: Sequence[Spec], attrs: Attrs) -> Spec | tuple[Spec, ...]:
        """The outputs' specs, given inputs that have only the hidden axes that it `handles`."""
        result = jax.eval_shape(
            lambda *arrays: self.kernel(*arrays, **attrs), *(spec.abstract() for spec in specs)
        )
        structs = result if isinstance(result, tuple | list) else [result]
        if not structs or not all(isinstance(item, jax.ShapeDtypeStruct) for item in structs):
            raise TypeError("the kernel must return an array or a flat tuple of arrays")
        outputs = tuple(make_spec(s.shape, np.dtype(s.dtype), s.weak_type) for s in structs)
        return outputs if structs is result else outputs[0]

    def resolve(self, specs: Sequence[Spec], attrs: Attrs, settings: Settings) -> Call:
        """The memoised call; bad shapes and dtypes raise here."""
        try:
            key = (self, *specs, freeze(attrs)) if attrs else (self, *specs)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{self.name}: {error}") from None
        call = settings.calls.get(key)
        if call is None:
            call = self._new_call(tuple(specs), self.default_attrs | snapshot(attrs), settings)
            if len(settings.calls) >= MAX_CALLS:
                settings.calls.clear()
            settings.calls[key] = call
        return call

    def _new_call(self, specs: tuple[Spec, ...], attrs: Attrs, settings: Settings) -> Call:
        hidden = sorted_axes(axis for spec in specs for axis in spec.axes)
        if sum(axis.across_devices for axis in hidden) > 1:
            raise InvalidArgumentError(
                f"{self.name} got operands of two parallel devices. Move one with unpack and pack."
            )
        mapped = tuple(axis for axis in hidden if not self.handles(axis, attrs))
        if mapped:
            unmapped = [
                spec.replace(axes=tuple(a for a in spec.axes if a not in mapped)) for spec in specs
            ]
            if mapped[0].across_devices:  # Plain operands are broadcast from wherever they are.
                unmapped = [spec.replace(device=None) for spec in unmapped]
            base = self.resolve(unmapped, attrs, settings)
            outputs = tuple(s.replace(axes=sorted_axes(s.axes + mapped)) for s in base.outputs)
            return Call(self, attrs, specs, outputs, base.multiple, settings, base.device, mapped)
        device = self.placement(specs, attrs) or settings.device
        inferred = self._explained_infer(specs, attrs)
        multiple = isinstance(inferred, tuple)
        outputs = inferred if isinstance(inferred, tuple) else (inferred,)
        outputs = tuple(spec.replace(device=device) for spec in outputs)
        return Call(self, attrs, specs, outputs, multiple, settings, device)

    def placement(self, specs: Sequence[Spec], attrs: Attrs) -> Any:
        """The device that the op must run on, if any."""
        devices = {spec.device for spec in specs} - {None}
        if len(devices) > 1:
            raise InvalidArgumentError(
                f"{self.name} got operands on {' and '.join(sorted(map(str, devices)))}. "
                "Move them to one device with at.asarray(x, device=...)."
            )
        return devices.pop() if devices else None

    def _explained_infer(self, specs: Sequence[Spec], attrs: Attrs) -> Spec | tuple[Spec, ...]:
        try:
            return self.infer(specs, attrs)
        except AutotapeError:
            raise
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise UnimplementedError(
                f"The kernel of {describe(self.name, specs)} needs its inputs' values, but kernels "
                "are traced. Write it with jax.numpy (jnp.where in place of `if`), or make static "
                "arguments keyword-only."
            ) from error
        except (TypeError, ValueError, IndexError, NotImplementedError) as error:
            raise InvalidArgumentError(
                f"{describe(self.name, specs)} cannot take these arguments: {error}\n"
                "Reshape or cast the inputs to fit."
            ) from error


def describe(name: str, specs: Sequence[Spec]) -> str:
    return f"{name}({', '.join(f'{spec.dtype.name} of shape {spec.shape}' for spec in specs)})"


class Call:
    """Everything about one op call but its input values. Hashes by identity."""

    __slots__ = (
        "op", "attrs", "inputs", "outputs", "multiple", "settings", "device", "axes",
        "padding", "serial", "graph", "sights", "weight", "across", "collectives", "mixes_devices",
        "calls_host", "has_checks", "reads_every_flag",
    )  # fmt: skip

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
    ) -> None:
        self.op = op
        self.attrs = attrs
        self.inputs = inputs
        self.outputs = outputs
        self.multiple = multiple
        self.settings = settings
        self.device = device
        self.axes = axes  # The hidden axes that the kernel is mapped over
        self.padding = (None,) * (len(outputs) - 1)  # Reserves a slot for each further output
        self.serial = next(_serials)
        self.graph: Graph | None = None  # The steps that this call stands for, if it is composite
        self.weight = 1  # How many steps it compiles to
        self.has_checks = False  # Such a call is never logged or pruned; see `alarms.py`.
        self.sights = 0  # In logs of new structure; see `executor.py`.
        self.across = next((spec.across for spec in inputs + outputs if spec.across), None)
        # Those that it runs between processes. A call with any is never logged, because a log runs
        # at different times in different processes.
        spans = op.collective and self.across is not None and self.across.spans_processes
        self.collectives: list[Call] = [self] if spans else []
        self.mixes_devices = op.collective or op.runs_alone  # One component may reach another.
        self.calls_host = op.on_host
        # Whether matmul precision or strict promotion could bear on it
        self.reads_every_flag = not op.elementwise or not all(
            spec.dtype == outputs[0].dtype and spec.ndim in (0, outputs[0].ndim) for spec in inputs
        )

    def containing(self, calls: Iterable[Call]) -> Call:
        """Notes that the kernel runs `calls`, which may use a parallel device."""
        for call in calls:
            self.calls_host |= call.calls_host
            self.has_checks |= call.has_checks
            if call.across is not None:
                self.across = self.across or call.across
                self.collectives += call.collectives
                self.mixes_devices |= call.mixes_devices
        return self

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
            result = self.op.kernel(*arrays, **self.attrs)
        results = result if self.multiple else (result,)
        # An input loses its weak type by being stored in a table, and could widen the result.
        return tuple(
            y if y.dtype == spec.dtype else y.astype(spec.dtype)
            for y, spec in zip(results, self.outputs, strict=True)
        )

    def __repr__(self) -> str:
        return describe(self.op.name, self.inputs)


_interned: BoundedCache[Call] = BoundedCache(400_000)


def interned_call(key: Hashable, steps: int, make: Callable[[], Call]) -> Call:
    """The one call for `key`, for a call made of `steps` others, so that programs repeat."""
    call = _interned.get(key)
    if call is None:
        call = _interned.put(key, make(), steps + 100)
        call.weight = steps
    return call


def _dimension(spec: Spec, axis: Axis, removed: Sequence[Axis]) -> int | None:
    stored = [a for a in spec.axes if not a.across_devices and a not in removed]
    return stored.index(axis) if axis in stored else None
