"""Compares recorded calls with SciPy's values and its finite differences."""

import warnings

import numpy as np

import autotape as at
import autotape.numpy as anp


def quietly(function, *args, **kwargs):
    with warnings.catch_warnings(action="ignore"):
        return function(*args, **kwargs)


def value_and_slopes(function, args, varied=None):
    """With the gradients of the result's sum."""
    args = [anp.array(x, float) for x in args]
    sources = args if varied is None else [args[i] for i in varied]
    with at.Tape() as tape:
        tape.watch(sources)
        out = function(*args)
    return out.numpy(), [g.numpy() for g in tape.gradient(out, sources, None, "zero")]


def difference(function, step):
    """The derivative at 0, with an error of the order of `step**4`."""
    near, far = (function(h) - function(-h) for h in (step, 2 * step))
    return (8 * near - far) / (12 * step)


def check(ours, theirs, args, varied=None):
    """The value, each gradient, a tangent, and a second derivative in a random direction."""
    args = [np.asarray(x, float) for x in args]
    varied = range(len(args)) if varied is None else varied
    rng = np.random.default_rng(0)
    u, v = ({i: rng.uniform(0.1, 0.3, args[i].shape) for i in varied} for _ in range(2))

    def moved(h, first, k=0.0):
        shifted = [x + h * first.get(i, 0) + k * v.get(i, 0) for i, x in enumerate(args)]
        return quietly(theirs, *shifted)

    arrays = [anp.array(x) for x in args]
    sources = [arrays[i] for i in varied]
    with at.ForwardAccumulator(sources, [anp.array(v[i]) for i in varied]) as forward:
        with at.Tape() as tape:
            tape.watch(sources)
            out = ours(*arrays)
        slopes = tape.gradient(out, sources, None, "zero")
    tangent, *products = (x.numpy() for x in forward.jvp([out, *slopes], "zero"))

    assert out.dtype == float and out.shape == np.shape(moved(0, u))
    np.testing.assert_allclose(out.numpy(), moved(0, u), 1e-10, 1e-14)
    np.testing.assert_allclose(tangent, difference(lambda h: moved(h, v), 1e-3), 1e-7, 1e-8)
    for i, slope in zip(varied, slopes, strict=True):
        expected = difference(lambda h, i=i: moved(h, {i: u[i]}).sum(), 1e-3)
        np.testing.assert_allclose(np.sum(slope.numpy() * u[i]), expected, 1e-7, 1e-8)
    curvature = difference(lambda k: difference(lambda h: moved(h, u, k).sum(), 2e-3), 2e-3)
    found = sum(np.sum(product * u[i]) for i, product in zip(varied, products, strict=True))
    np.testing.assert_allclose(found, curvature, 1e-5, 1e-6)
