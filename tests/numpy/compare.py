"""Runs one function of `(np, *arrays)` on NumPy and on autotape.numpy, and compares the two."""

import jax
import numpy

import autotape as at
import autotape.numpy as anp


def leaves(result):
    return jax.tree.leaves(tuple(result) if isinstance(result, tuple | list) else result)


def assert_same(actual, expected, rtol=1e-9):
    for ours, theirs in zip(leaves(actual), leaves(expected), strict=True):
        ours, theirs = numpy.asarray(ours), numpy.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        single = ours.dtype in (numpy.float32, numpy.complex64)
        tolerance = 1e-5 if single else rtol
        numpy.testing.assert_allclose(ours, theirs, tolerance, tolerance * 1e-2)


def summary(np, result):
    """One real number that every element of the result bears on."""
    total = 0.0
    for leaf in map(np.asarray, leaves(result)):
        weights = numpy.cos(numpy.arange(1, leaf.size + 1)).reshape(leaf.shape)
        total = total + np.sum(weights * (leaf.real + 0.5 * leaf.imag * 1.0))
    return total


def differences(f, arrays, step=1e-6):
    gradients = [numpy.zeros_like(x) for x in arrays]
    for number, gradient in enumerate(gradients):
        for index in numpy.ndindex(gradient.shape):
            for sign in (1, -1):
                moved = [x.copy() for x in arrays]
                moved[number][index] += sign * step
                gradient[index] += sign * summary(numpy, f(numpy, *moved)) / (2 * step)
    return gradients


def check(f, *arrays, wrap=lambda f: f):
    """Values and dtypes against NumPy, recorded or not, and slopes against its differences."""
    expected = f(numpy, *(x.copy() for x in arrays))
    ours = wrap(lambda *xs: f(anp, *xs))
    assert_same(ours(*map(anp.array, arrays)), expected)

    def loss(*xs):
        result = ours(*xs)
        return summary(anp, result), result

    gradients, result = at.grad(loss, range(len(arrays)), True)(*map(anp.array, arrays))
    assert_same(result, expected)
    if all(numpy.asarray(y).dtype != numpy.float32 for y in leaves(expected)):
        for gradient, wanted in zip(gradients, differences(f, arrays), strict=True):
            numpy.testing.assert_allclose(gradient, wanted, 1e-5, 1e-6)


def uniform(*shape, seed=0):
    return numpy.random.default_rng([seed, *shape]).uniform(0.2, 1.2, shape)
