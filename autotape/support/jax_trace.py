"""Where the caller stands among JAX's transformations. The only user of `jax.extend`."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import (
    ClosedJaxpr as ClosedJaxpr,
    Literal as Literal,
    get_opaque_trace_state,
    jaxpr_as_fun as jaxpr_as_fun,
)

LOST_IN_JAX = (
    "A tensor that is being recorded or traced was used inside a JAX transformation, where its "
    "gradient would be lost. Wrap the JAX function with at.lift, and pass the tensor as an "
    "argument."
)

_NO_CHANGE = contextlib.nullcontext()
_NO_MESH = jax.sharding.AbstractMesh((), ())
with jax.core.eval_context():
    NO_TRACE = get_opaque_trace_state()


def current_jax_trace() -> Any:
    """A value that differs inside each `jax.jit`, `jax.vmap` or other transformation."""
    return get_opaque_trace_state()


def is_jax_tracing() -> bool:
    return get_opaque_trace_state() != NO_TRACE


def is_jax_staging() -> bool:
    """Whether Python runs once for many runs of its ops, as under `jax.jit` and not `jax.grad`."""
    return is_jax_tracing() and isinstance(jax.lax.iota("int32", 1), jax.core.Tracer)


def outside_traces() -> Any:
    """A context in which JAX computes values, even if the caller is inside `jax.jit`."""
    return jax.core.eval_context() if is_jax_tracing() else _NO_CHANGE


def trace_now(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """The function's jaxpr and its results' shapes, which no later change in Python can reach."""
    # Programs run on automatic axes, where a trace with explicit ones in its types would fail.
    # So the mesh of `jax.set_mesh` is left out, unless the function cannot do without it.
    if jax.sharding.get_abstract_mesh().explicit_axes:
        with contextlib.suppress(Exception), jax.sharding.use_abstract_mesh(_NO_MESH):
            return trace_now(function, *arguments)
    # The lambda is new, so JAX has no earlier trace of it to reuse.
    closed, shapes = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*arguments)
    constants = [x if isinstance(x, jax.Array) else copy.deepcopy(x) for x in closed.consts]
    return ClosedJaxpr(closed.jaxpr, constants), shapes
