"""Holds a function of `autotape.scipy` to SciPy's values, and to finite differences of those."""

import jax
import numpy as np

import autotape as at
import autotape.numpy as anp
from tests.ops.oracle import noise_like


def assert_close(actual, expected, tolerance):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    scale = max(1, abs(expected).max(initial=0))
    np.testing.assert_allclose(actual, expected, 0, tolerance * scale, equal_nan=False)


def recorded(function, *arrays):
    """The result under a tape that watches the arrays."""
    arrays = [anp.array(x) for x in arrays]
    with at.Tape() as tape:
        tape.watch(arrays)
        return function(*arrays)


def check(ours, theirs, *arrays):
    """Values, and along random directions: both modes, and both again over reverse mode."""
    expected = [np.asarray(y) for y in jax.tree.leaves(theirs(*arrays))]
    actual = [np.asarray(y) for y in jax.tree.leaves(recorded(ours, *arrays))]
    for got, want in zip(actual, expected, strict=True):
        assert got.dtype.kind == want.dtype.kind
        assert_close(got, want, 1e-11)
    weights = {i: noise_like(y, i).conj() for i, y in enumerate(expected) if y.dtype.kind in "fc"}
    u, v = ([noise_like(x, seed + i) / 2 for i, x in enumerate(arrays)] for seed in (10, 20))

    def loss(function, xs):
        ys = jax.tree.leaves(function(*xs))
        return sum((w * ys[i] * (1 + ys[i] / 8)).real.sum() for i, w in weights.items())

    def moved(s, t):
        return loss(theirs, [x + s * a + t * b for x, a, b in zip(arrays, u, v, strict=True)])

    def along(directions, gradients):
        return sum((g * d.conj()).real.sum() for g, d in zip(gradients, directions, strict=True))

    h = 1e-4
    slope = (moved(h / 100, 0) - moved(-h / 100, 0)) / (h / 50)
    curvature = (moved(h, h) - moved(h, -h) - moved(-h, h) + moved(-h, -h)) / (4 * h * h)
    xs = [anp.array(x) for x in arrays]
    with at.ForwardAccumulator(xs, v) as forward, at.Tape() as outer:
        outer.watch(xs)
        with at.Tape() as inner:
            inner.watch(xs)
            total = loss(ours, xs)
        first = along(u, inner.gradient(total, xs, unconnected_gradients="zero"))
    assert_close(first, slope, 1e-6)
    assert_close(forward.jvp(total), (moved(0, h / 100) - moved(0, -h / 100)) / (h / 50), 1e-6)
    assert_close(forward.jvp(first), curvature, 1e-4)
    assert_close(along(v, outer.gradient(first, xs, unconnected_gradients="zero")), curvature, 1e-4)
