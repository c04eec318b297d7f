"""Each engine's `Namespace`, with the further functions that these problems call.

Besides those with NumPy's or SciPy's names:

- `set_item(x, index, value)` gives the updated `x`. Only PyTorch writes in place.
- `detached_copy(x)` gives a copy with no gradient, to write into.
- `branch(condition, if_true, if_false)` calls one of two functions. Only jax.jit has no `if`.
- `value_and_grad(f, *sources)` gives a scalar and a gradient for each source.
- `value_and_jacobian(f, *sources)` gives a vector and a matrix, whose columns are the elements of
  all the sources. Tapes take one backward pass for each row, as GradBench's PyTorch entries do.
- `hvp(f, x, v)` gives the Hessian times `v`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import autotape as at
from benchmarks.engines import AUTOTAPE, JAX, torch_namespace
from benchmarks.gradbench.problem import Functions
from benchmarks.namespace import Namespace

SAME_NAMES = "concat cos dot einsum exp log max sqrt stack zeros_like ones_like".split()


def _extend(base: Namespace, module: Any, **more: Callable[..., Any]) -> Functions:
    return Functions(
        **base._asdict(),
        **{name: getattr(module, name) for name in SAME_NAMES},
        **{
            name: functools.partial(getattr(module, name), dtype=module.float64)
            for name in ("zeros", "ones", "eye")
        },
        cross=module.linalg.cross,
        **more,
    )


def python_branch(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    return if_true() if condition else if_false()


def _updated(x: Any, index: Any, value: Any) -> Any:
    return x.at[index].set(value)


def torch_functions() -> Functions:
    import torch

    def set_item(x: Any, index: Any, value: Any) -> Any:
        x[index] = value
        return x

    def value_and_grad(f: Callable[..., Any], *sources: Any) -> Any:
        leaves = [x.detach().requires_grad_() for x in sources]
        value = f(*leaves)
        return value.detach(), torch.autograd.grad(value, leaves)

    def value_and_jacobian(f: Callable[..., Any], *sources: Any) -> Any:
        leaves = [x.detach().requires_grad_() for x in sources]
        value = f(*leaves)
        rows = (torch.autograd.grad(y, leaves, retain_graph=True) for y in value)
        matrix = torch.stack([torch.concat([g.reshape(-1) for g in row]) for row in rows])
        return value.detach(), matrix

    return _extend(
        torch_namespace(),
        torch,
        tensor=torch.tensor,
        min=lambda x, axis: torch.min(x, axis)[0],
        logsumexp=torch.logsumexp,
        set_item=set_item,
        detached_copy=lambda x: x.detach().clone(),
        branch=python_branch,
        value_and_grad=value_and_grad,
        value_and_jacobian=value_and_jacobian,
        hvp=lambda f, x, v: torch.autograd.functional.vhp(f, x, v)[1],
    )


def autotape_functions() -> Functions:
    def value_and_grad(f: Callable[..., Any], *sources: Any) -> Any:
        with at.Tape() as tape:
            tape.watch(sources)
            value = f(*sources)
        return value, tape.gradient(value, sources)

    def value_and_jacobian(f: Callable[..., Any], *sources: Any) -> Any:
        with at.Tape(persistent=True) as tape:
            tape.watch(sources)
            value = f(*sources)
            elements = list(value)
        rows = (tape.gradient(y, sources) for y in elements)
        return value, at.stack([at.concat([g.reshape(-1) for g in row]) for row in rows])

    return _extend(
        AUTOTAPE,
        at,
        tensor=at.asarray,
        min=at.min,
        logsumexp=at.special.logsumexp,
        set_item=_updated,
        detached_copy=at.stop_gradient,
        branch=python_branch,
        value_and_grad=value_and_grad,
        value_and_jacobian=value_and_jacobian,
        hvp=at.hvp,
    )


def jax_functions() -> Functions:
    def value_and_jacobian(f: Callable[..., Any], *sources: Any) -> Any:
        value, backward = jax.vjp(f, *sources)
        # A loop over the rows would compile a copy of the backward pass for each.
        blocks = jax.vmap(backward)(jnp.eye(len(value)))
        return value, jnp.concat([block.reshape(len(value), -1) for block in blocks], axis=1)

    return _extend(
        JAX,
        jnp,
        tensor=jnp.asarray,
        min=jnp.min,
        logsumexp=jax.nn.logsumexp,
        set_item=_updated,
        detached_copy=jax.lax.stop_gradient,
        branch=jax.lax.cond,
        value_and_grad=lambda f, *xs: jax.value_and_grad(f, range(len(xs)))(*xs),
        value_and_jacobian=value_and_jacobian,
        hvp=lambda f, x, v: jax.jvp(jax.grad(f), (x,), (v,))[1],
    )


FUNCTIONS = {"torch": torch_functions, "autotape": autotape_functions, "jax.jit": jax_functions}
