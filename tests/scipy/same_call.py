"""Runs one call, written once, on SciPy and on `autotape.scipy`."""

import functools

import jax
import numpy as np
import scipy

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp
from tests.ops.oracle import noise_like
from tests.scipy import against_scipy


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape)


def check(call, *arrays):
    """`call(sp, *arrays)`: its values, and both modes to second order."""
    against_scipy.check(functools.partial(call, sp), functools.partial(call, scipy), *arrays)


def check_slope(call, *arrays):
    """The gradient alone, for the many options of one function."""
    expected = jax.tree.leaves(call(scipy, *arrays))
    weights = [noise_like(np.asarray(y), i) for i, y in enumerate(expected)]
    steps = [noise_like(x, 10 + i) * 1e-6 for i, x in enumerate(arrays)]

    def loss(library, *xs):
        ys = jax.tree.leaves(call(library, *xs))
        return sum((y * w).real.sum() for y, w in zip(ys, weights, strict=True))

    ahead, behind = (
        loss(scipy, *(x + sign * h for x, h in zip(arrays, steps, strict=True))) for sign in (1, -1)
    )
    xs = [anp.array(x) for x in arrays]
    with at.Tape() as tape:
        tape.watch(xs)
        total = loss(sp, *xs)
    gradients = tape.gradient(total, xs, unconnected_gradients="zero")
    change = sum(np.vdot(np.asarray(g), h).real for g, h in zip(gradients, steps, strict=True))
    against_scipy.assert_close(total, loss(scipy, *arrays), 1e-11)
    against_scipy.assert_close(change * 1e6, (ahead - behind) / 2e-6, 1e-6)


def check_formula(call, *arrays):
    """The values in a batch, where they are the formula's and not SciPy's."""
    batch = at.vmap(functools.partial(call, sp))(*(anp.array(x[None]) for x in arrays))
    pairs = zip(jax.tree.leaves(batch), jax.tree.leaves(call(scipy, *arrays)), strict=True)
    for ours, theirs in pairs:
        assert ours.dtype == np.asarray(theirs).dtype
        against_scipy.assert_close(ours[0], theirs, 1e-10)
