"""Compares every kind of first and second derivative with those of a formula."""

import numpy

import autotape as at
import autotape.numpy as np


def differences(f, x, step):
    """Central differences of fourth order, with the argument's axis last."""
    columns = [
        (8 * (f(x + h) - f(x - h)) - f(x + 2 * h) + f(x - 2 * h)) / (12 * step)
        for h in step * numpy.eye(len(x))
    ]
    return numpy.stack(columns, axis=-1)


def check(f, formula, x, tolerance=1e-6, second=True):
    """`f` is a real scalar of a vector. `formula` is the same, in NumPy or SciPy themselves."""
    x = numpy.array(x, float)
    v, u = numpy.random.default_rng(0).uniform(0.5, 1, (2, len(x)))
    gradient = differences(formula, x, 1e-3)

    def assert_close(actual, expected, tolerance=tolerance):
        scale = max(abs(numpy.asarray(expected)).max(), 1e-2)
        numpy.testing.assert_allclose(
            numpy.asarray(actual), expected, rtol=0, atol=tolerance * scale
        )

    def slope(x):
        return at.jvp(f, (x,), (np.array(v),))[1]

    assert_close(f(np.array(x)), formula(x))
    value, actual = at.value_and_grad(f)(np.array(x))
    assert_close(value, formula(x))
    assert_close(actual, gradient)
    assert_close(slope(np.array(x)), gradient @ v)
    if second:
        hessian = differences(lambda x: differences(formula, x, 1e-3), x, 3e-3)
        loose = max(10 * tolerance, 1e-5)
        assert_close(at.hvp(f, np.array(x), np.array(v)), hessian @ v, loose)
        assert_close(at.grad(slope)(np.array(x)), hessian @ v, loose)
        assert_close(at.jvp(at.grad(f), (np.array(x),), (np.array(v),))[1], hessian @ v, loose)
        assert_close(at.jvp(slope, (np.array(x),), (np.array(u),))[1], u @ hessian @ v, loose)
