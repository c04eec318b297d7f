"""Random stacks of transforms, each a function from two vectors to one, against JAX."""

import random
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at

JAX = types.SimpleNamespace(
    **{name: getattr(jax, name) for name in "grad jvp vjp jacobian vmap checkpoint".split()},
    sin=jnp.sin,
)
LAYERS = {
    "grad": lambda m, f: lambda x, c: m.grad(lambda y: (f(y, c) * x).sum())(x),
    "grad of closure": lambda m, f: lambda x, c: m.grad(lambda d: (f(x, d) ** 2).sum())(c),
    "jvp": lambda m, f: lambda x, c: m.jvp(f, (x, c), (c, x))[1],
    "vjp": lambda m, f: lambda x, c: m.vjp(f, x, c)[1](x * c)[0],
    "wide jacobian": lambda m, f: lambda x, c: m.jacobian(f)(x, c) @ c,
    "tall jacobian": lambda m, f: lambda x, c: m.jacobian(lambda s: f(s * x, c))(c[0]),
    "vmap": lambda m, f: lambda x, c: c @ m.vmap(f, (0, None), 1)(x[:, None] * c, c),
    "vmap of closure": lambda m, f: lambda x, c: x @ m.vmap(lambda s: f(x, s * c))(x),
    "checkpoint": lambda m, f: lambda x, c: m.checkpoint(lambda y: f(y, c) * x)(x),
}


def composed(m, names):
    def f(x, c):
        return m.sin(x * c) + x[::-1] * x

    for name in names:
        f = LAYERS[name](m, f)
    return f


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_jax(seed):
    names = random.Random(seed).choices(list(LAYERS), k=3)
    inputs = list(np.random.default_rng(seed).uniform(0.5, 1.0, (2, 2)).astype(np.float32))
    expected = jax.jit(composed(JAX, names))(*inputs)
    for mode in at.testing.MODES:
        actual = at.testing.run_model(composed(at, names), inputs, mode)
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, err_msg=f"{names} in {mode}")
