"""Checks what a rule returned, and fits each gradient to its input."""

from collections.abc import Sequence
from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import cast, gradient_dtype, sum_over, with_shape
from autotape.gradients.plan import Plan
from autotape.ir.engine_ops import TO_DEVICE
from autotape.ir.spec import Spec
from autotape.runtime.convert import DATA_TYPES
from autotape.runtime.dispatch import apply, to_tensor
from autotape.runtime.tensor import Operand, Tensor, spec_of

_GRADIENT_TYPES = (Operand, int, *DATA_TYPES)


def one_per_input(plan: Plan, results: Any) -> Sequence[Any]:
    if not isinstance(results, tuple | list):
        results = (results,)
    if len(results) != len(plan.inputs):
        raise InvalidArgumentError(
            f"The gradient function of {plan.name} ({plan.origin}) returned {len(results)} "
            f"gradients, but the op has {len(plan.inputs)} inputs. Return one for each input, "
            "with None for those that have no gradient."
        )
    return results


def as_gradient(plan: Plan, position: int, result: Any) -> Tensor:
    if not isinstance(result, _GRADIENT_TYPES):
        raise InvalidArgumentError(
            f"The gradient function of {plan.name} ({plan.origin}) returned a "
            f"{type(result).__name__} for input {position}. Return a tensor or None."
        )
    return to_tensor(result)


def fitted(plan: Plan, position: int, gradient: Tensor) -> Tensor:
    """Summed over the axes along which the input was broadcast, in its dtype and on its device."""
    spec = plan.inputs[position]
    if spec_of(gradient).shape != spec.shape:
        shape = spec_of(gradient).shape
        extra = len(shape) - spec.ndim
        if extra < 0 or any(
            n not in (1, m) for n, m in zip(spec.shape, shape[extra:], strict=True)
        ):
            raise InvalidArgumentError(
                f"The gradient function of {plan.name} ({plan.origin}) returned shape {shape} for "
                f"input {position}, which has shape {spec.shape}. Return the input's shape, or "
                "one that it broadcasts to."
            )
        axes = [i for i, size in enumerate(shape) if i < extra or size != spec.shape[i - extra]]
        gradient = with_shape(sum_over(gradient, tuple(axes)), spec.shape)
    return on_device_of(spec, with_dtype_of(spec, gradient))


def on_device_of(spec: Spec, gradient: Tensor) -> Tensor:
    """A parallel tensor's gradient is parallel; a plain one's is summed over the components."""
    if spec.across is not None:
        return spec.across.spread(gradient)
    if (across := spec_of(gradient).across) is not None:
        gradient = across.sum(gradient)
    if spec_of(gradient).device != spec.device:
        return apply(TO_DEVICE, [gradient], {"device": spec.device})
    return gradient


def with_dtype_of(spec: Spec, gradient: Tensor) -> Tensor:
    if spec_of(gradient).dtype != spec.dtype or spec_of(gradient).weak:
        return cast(gradient, gradient_dtype(spec))
    return gradient
