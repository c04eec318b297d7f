"""What the three constructs share: predicates, and matching one nest of tensors to another."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.gradients.core_ops import cast
from autotape.gradients.precision import needs_precise_gradient
from autotape.ir.call import Call, interned_call
from autotape.ir.op import Op, Traits
from autotape.ir.settings import current_settings, widest
from autotape.ir.spec import Axis, Spec
from autotape.ops.elementwise.casts import asarray
from autotape.ops.elementwise.selection import where
from autotape.parallel.collectives import all_sum
from autotape.parallel.program import refuse_plain_host_ops
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, is_traced_by_jax, spec_of, specs_of
from autotape.transforms.host_draws import refusing_host_draws
from autotape.transforms.tracing.subgraph import Subgraph


def flatten(nest: Any) -> tuple[list[Tensor], Any]:
    leaves, structure = jax.tree.flatten(nest)
    return [asarray(leaf) for leaf in leaves], structure


def predicate(name: str, value: Any) -> Tensor:
    tensor = to_tensor(value)
    if tensor.shape:
        raise InvalidArgumentError(
            f"{name} needs a scalar predicate, but got shape {tensor.shape}. Reduce it with at.any "
            "or at.all, or choose elementwise with at.where."
        )
    return tensor if tensor.dtype == bool else tensor != 0


def in_python(tensors: Sequence[Tensor]) -> bool:
    """Whether control flow on these tensors can run as plain Python."""
    trace = current_trace()
    return not any(map(is_traced_by_jax, tensors)) and (trace is None or trace.readable)


def run_loop(name: str, bodies: Any, run: Callable[[], Any]) -> Any:
    """Untraced, a loop's body runs as Python on every step, and so draws anew."""
    if in_python(()):
        return run()
    error = functools.partial(
        FailedPreconditionError,
        f"The body of a traced {name} drew from NumPy's or Python's generators, or made one "
        "without a seed, so every step would get the same numbers. Draw from at.random, or draw "
        "before the loop.",
    )
    return refusing_host_draws(bodies, run, error)


def strong(x: Tensor) -> Tensor:
    return cast(x, x.dtype) if spec_of(x).weak or spec_of(x).host_scalar else x


def gives_way(wide: Tensor, other: Tensor) -> bool:
    """Whether it holds 64-bit floats, and `other` the same kind in 32 bits."""
    return (wide.dtype.name, other.dtype.name) in (
        ("float64", "float32"),
        ("complex128", "complex64"),
    )


def fresh(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Carried values with identities of their own, as in and after a traced loop."""
    return [cast(x, x.dtype) if spec_of(x).inexact else x for x in tensors]


def any_along(pred: Tensor, axes: Sequence[Axis]) -> Tensor:
    """Whether `pred` holds for some element of these batches, or on some device."""
    for axis in reversed(axes):
        votes = where(pred, 1, 0)
        pred = (all_sum(votes, axis) if axis.across_devices else axis.sum(votes)) > 0
    return pred


def with_axes(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    for axis in axes:
        x = axis.spread(x)
    return x


def check_alike(subject: str, first: tuple[Sequence[Any], Any], second: tuple[Any, Any]) -> None:
    """Each of the two is a list of tensors and their nest's structure."""
    described = [
        structure.unflatten(f"{x.dtype}{list(x.shape)}" for x in tensors)
        for tensors, structure in (first, second)
    ]
    if first[1] != second[1] or any(
        (x.shape, x.dtype) != (y.shape, y.dtype) for x, y in zip(first[0], second[0], strict=True)
    ):
        raise InvalidArgumentError(
            f"{subject} must have the same structure, shapes and dtypes, but are {described[0]} "
            f"and {described[1]}. Cast or reshape one of them."
        )


def control_call(
    name: str,
    key: tuple,
    bodies: Sequence[Subgraph],
    kernel: Callable[..., Any],
    inputs: Sequence[Tensor],
    outputs: Sequence[Spec],
) -> Call:
    """A call whose kernel runs the bodies' graphs; `key` must determine the rest of it."""
    specs = specs_of(inputs)
    settings = widest(current_settings(), [body.call for body in bodies], ())
    device = next((spec.device for spec in outputs if spec.device), None)

    def new_call() -> Call:
        inner = [call for body in bodies for call in body.graph.flattened().calls()]
        if len({call.across for call in inner} - {None}) > 1:
            raise InvalidArgumentError(
                f"The body of a traced {name} uses two parallel devices. Give each its own {name}."
            )
        traits = Traits(needs_precise_gradient=any(map(needs_precise_gradient, inner)))
        op, weight = Op(name, kernel, traits=traits), sum(len(body.graph.steps) for body in bodies)
        call = Call(op, {}, specs, (*outputs,), True, settings, device, weight=weight, inner=inner)
        if call.across is not None:
            refuse_plain_host_ops(inner, call.across.layout)
        return call

    return interned_call((name, key, specs, settings, *(body.call for body in bodies)), new_call)
