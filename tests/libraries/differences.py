"""The expected values of these tests: a plain run, and its finite differences."""

import numpy as np

import autotape as at


def differences(f, x, step=1e-6):
    steps = np.diag(step * np.where(x, abs(x), 1))
    return np.array([(f(x + h) - f(x - h)) / (2 * h.sum()) for h in steps])


def assert_differentiates(f, x, plain=None, rtol=1e-6):
    """`plain` is the same function without the hook."""
    x, plain = np.array(x, float), plain or f
    expected = differences(plain, x), plain(x.copy())
    assert np.abs(expected[0]).min() > 0, "A parameter has no effect, so a cut would not show."
    value, gradient = at.value_and_grad(f)(x)
    scale = np.where(x, abs(x), 1)
    slopes = expected[0] * scale
    np.testing.assert_allclose(float(value), expected[1], 1e-9)
    np.testing.assert_allclose(gradient * scale, slopes, rtol, rtol * np.abs(slopes).max())
