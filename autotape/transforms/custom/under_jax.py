"""JAX differentiates kernels, so it would ignore a custom gradient. That is made an error."""

from collections.abc import Sequence
from typing import Any

import jax

from autotape.errors import UnimplementedError
from autotape.ir.call import Call, interned_call
from autotape.ir.op import Form, Op
from autotape.ir.settings import current_settings
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, is_traced_by_jax, spec_of
from autotape.support.jax_trace import is_jax_tracing
from autotape.transforms.tracing.composite import run_composite


class _WhetherUnderJax:
    """A trace that depends on this is not reused on the other side of a JAX transformation."""

    @property
    def _version(self) -> bool:
        return is_jax_tracing()


_WHETHER_UNDER_JAX = _WhetherUnderJax()


def closed_to_jax(argument: Any) -> Any:
    """The same value, through which JAX's derivatives raise."""
    if isinstance(argument, jax.core.Tracer):
        is_inexact = jax.dtypes.issubdtype(argument.dtype, jax.numpy.inexact)
        return _identity(argument) if is_inexact else argument
    if type(argument) is not Tensor:
        return argument
    spec, settings, trace = spec_of(argument), current_settings(), current_trace()
    if not spec.inexact or spec.host_scalar:
        return argument
    if trace is not None:
        trace.dependencies.add(_WHETHER_UNDER_JAX)
    if not (is_traced_by_jax(argument) if trace is None else is_jax_tracing()):
        return argument
    call = interned_call(
        (_CLOSED, spec, settings), lambda: Call(_CLOSED, {}, (spec,), (spec,), False, settings)
    )
    return run_composite(call, [argument], lambda inputs, gradients, *_: gradients)[0]


@jax.custom_jvp
def _identity(x: Any) -> Any:
    return x


@_identity.defjvp
def _refuse(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    raise UnimplementedError(
        "JAX is differentiating a function with at.custom_gradient, and would ignore its backward "
        "function. Call it under at.grad or a tape, outside any lifted function or model, or give "
        "the function a jax.custom_vjp."
    )


_CLOSED = Op(
    "CustomGradientInput", lambda x: _identity(x), Form(numpy=lambda _: lambda x: x, passes=0)
)
