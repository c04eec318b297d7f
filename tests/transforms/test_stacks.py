"""Random stacks of three transforms, under two derivatives, against JAX on the plain function."""

import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at

X, V = np.float32([0.3, -0.7]), np.float32([1.0, 2.0])


def custom(f):
    """`f`, with its own gradient given by hand."""
    return at.custom_gradient(lambda x: (f(x), lambda g: at.vjp(f, x)[1](g)[0]))


def mapped(xp, **options):
    """The argument is both mapped and closed over."""
    vmap = at.vmap if xp is at else lambda f, **_: jax.vmap(f)
    return lambda f: lambda x: xp.mean(vmap(lambda c: f(c * x), **options)(x), axis=0)


def unchanged(f):
    return f


LAYERS = {
    "custom": (custom, unchanged),
    "function": (at.function, unchanged),
    "checkpoint": (at.checkpoint, unchanged),
    "vmap": (mapped(at), mapped(jnp)),
    "chunks": (mapped(at, chunk_size=1), mapped(jnp)),
}
DERIVATIVES = {
    "jvp": lambda lib: lambda f: lambda x: lib.jvp(f, (x,), (V,))[1],
    "vjp": lambda lib: lambda f: lambda x: lib.vjp(f, x)[1](V)[0],
    "jacobian": lambda lib: lambda f: lambda x: lib.jacobian(f)(x) @ V,
}
EVERY_STACK = list(itertools.product(LAYERS, LAYERS, LAYERS, DERIVATIVES, DERIVATIVES))
CHECKPOINT_IN_A_RULE = ("custom", "checkpoint", "vmap", "vjp", "jvp")
STACKS = [*random.Random(0).sample(EVERY_STACK, 40), CHECKPOINT_IN_A_RULE]


@pytest.mark.parametrize("names", STACKS, ids="-".join)
def test_stack(names):
    ours, theirs = (lambda x: at.sin(x * x[::-1] + x)), (lambda x: jnp.sin(x * x[::-1] + x))
    order = list(names)
    random.Random("".join(names)).shuffle(order)
    for name in order:
        if name in LAYERS:
            ours, theirs = LAYERS[name][0](ours), LAYERS[name][1](theirs)
        else:
            ours, theirs = DERIVATIVES[name](at)(ours), DERIVATIVES[name](jax)(theirs)
    np.testing.assert_allclose(ours(at.asarray(X)).numpy(), jax.jit(theirs)(X), 1e-3, 1e-5)
