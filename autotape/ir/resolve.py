"""Finds the call for an op, its inputs' specs and its attributes. Bad arguments raise here."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autotape import core
from autotape.errors import AutotapeError, InvalidArgumentError, UnimplementedError
from autotape.ir.attributes import freeze, snapshot
from autotape.ir.call import NO_EFFECTS, Call, Effects, describe
from autotape.ir.op import Attrs, Op, Outputs
from autotape.ir.ranges import IN_RANGE
from autotape.ir.settings import Settings
from autotape.ir.spec import Spec, make_spec, sorted_axes
from autotape.support.jax_trace import trace_now

# `resolve(op, specs, attrs, settings)`. The same arguments give the same object.
resolve: Callable[[Op, Sequence[Spec], Attrs, Settings], Call] = core.find_call


def _attribute_key(op: Op, value: Any) -> Any:
    try:
        return freeze(value)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{op.name}: {error}") from None


def resolve_by_rule(op: Op, specs: Sequence[Spec], attrs: Attrs, settings: Settings) -> Call | None:
    """A call on plain specs with all its attributes given, if no trace is needed to find it."""
    outputs = _ruled_outputs(op, specs, attrs, settings)
    return None if outputs is None else _call(op, tuple(specs), attrs, settings, outputs)


def _new_call(op: Op, specs: tuple[Spec, ...], attrs: Attrs, settings: Settings) -> Call:
    op.check_arguments(len(specs), attrs)
    attrs = op.default_attrs | snapshot(attrs)
    device = None
    for spec in specs:
        if spec.axes and (mapped := _mapped_call(op, specs, attrs, settings)):
            return mapped
        device = device or spec.device
    device = op.placement(attrs) if op.placement else device and _common_device(op, specs)
    outputs, jaxpr = _ruled_outputs(op, specs, attrs, settings), None
    if outputs is None:
        outputs, jaxpr = _explained_outputs(op, specs, attrs)
    return _call(op, specs, attrs, settings, outputs, device, jaxpr)


core.hooks.freeze, core.hooks.new_call = _attribute_key, _new_call


def _call(
    op: Op,
    specs: tuple[Spec, ...],
    attrs: Attrs,
    settings: Settings,
    found: Outputs,
    device: Any = None,
    jaxpr: Any = None,
) -> Call:
    outputs = found if isinstance(found, tuple) else (found,)
    if device is not None:
        outputs = tuple(spec if spec.device else spec.replace(device=device) for spec in outputs)
    multiple, effects = isinstance(found, tuple), _effects(op)
    return Call(op, attrs, specs, outputs, multiple, settings, device, effects=effects, jaxpr=jaxpr)


def _effects(op: Op) -> Effects:
    return Effects(checks_range=True) if op is IN_RANGE else NO_EFFECTS


def _mapped_call(op: Op, specs: tuple[Spec, ...], attrs: Attrs, settings: Settings) -> Call | None:
    """The call over the operands' hidden axes, unless the op deals with them itself."""
    hidden = sorted_axes(axis for spec in specs for axis in spec.axes)
    if sum(axis.across_devices for axis in hidden) > 1:
        raise InvalidArgumentError(
            f"{op.name} got operands of two parallel devices. Move one with unpack and pack."
        )
    mapped = tuple(axis for axis in hidden if not op.own_axis or axis is not attrs[op.own_axis])
    if not mapped:
        return None
    unmapped = [s.replace(axes=tuple(a for a in s.axes if a not in mapped)) for s in specs]
    if mapped[0].across_devices:  # Plain operands are broadcast from wherever they are.
        unmapped = [spec.replace(device=None) for spec in unmapped]
    base = resolve(op, unmapped, attrs, settings)
    outputs = tuple(s.replace(axes=sorted_axes(s.axes + mapped)) for s in base.outputs)
    return Call(
        op,
        attrs,
        specs,
        outputs,
        base.multiple,
        settings,
        base.device,
        mapped,
        effects=_effects(op),
        jaxpr=base.jaxpr,
    )


def _common_device(op: Op, specs: Sequence[Spec]) -> Any:
    devices = {spec.device for spec in specs} - {None}
    if len(devices) > 1:
        raise InvalidArgumentError(
            f"{op.name} got operands on {' and '.join(sorted(map(str, devices)))}. "
            "Move them to one device with at.asarray(x, device=...)."
        )
    return devices.pop() if devices else None


def _ruled_outputs(
    op: Op, specs: Sequence[Spec], attrs: Attrs, settings: Settings
) -> Outputs | None:
    """Rules assume JAX's usual promotion, and that the kernel would not narrow its operands."""
    rule = op.form.shape_rule
    if rule is None or op.form.is_final or not settings.promotes_freely:
        return None
    if len(specs) not in op.input_counts:  # NumPy would take a further operand as `out`.
        return None
    for spec in specs:
        if spec.needs_x64 and not settings.x64:
            return None
    try:
        return rule(*specs, **attrs)
    except (TypeError, ValueError, IndexError):
        return None


def _explained_outputs(op: Op, specs: Sequence[Spec], attrs: Attrs) -> tuple[Outputs, Any]:
    try:
        if op.form.is_final and op.form.shape_rule is not None:
            return op.form.shape_rule(*specs, **attrs), None
        return traced_outputs(op.kernel, specs, attrs)
    except AutotapeError:
        raise
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise UnimplementedError(
            f"The kernel of {describe(op.name, specs)} needs its inputs' values, but kernels "
            "are traced. Write it with jax.numpy (jnp.where in place of `if`), or make static "
            "arguments keyword-only."
        ) from error
    except (TypeError, ValueError, IndexError, NotImplementedError) as error:
        raise InvalidArgumentError(
            f"{describe(op.name, specs)} cannot take these arguments: {error}\n"
            "Reshape or cast the inputs to fit."
        ) from error


def traced_outputs(
    kernel: Callable[..., Any], specs: Sequence[Spec], attrs: Attrs
) -> tuple[Outputs, Any]:
    """The outputs' specs as JAX finds them by tracing the kernel, and that trace."""
    jaxpr, result = trace_now(
        lambda *arrays: kernel(*arrays, **attrs), *(spec.abstract() for spec in specs)
    )
    structs = result if isinstance(result, tuple | list) else [result]
    if not structs or not all(isinstance(item, jax.ShapeDtypeStruct) for item in structs):
        raise TypeError("the kernel must return an array or a flat tuple of arrays")
    outputs = tuple(make_spec(y.shape, np.dtype(y.dtype), y.weak_type) for y in jaxpr.out_avals)
    return outputs if structs is result else outputs[0], jaxpr
