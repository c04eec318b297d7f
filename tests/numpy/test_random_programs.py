"""Seeded programs of views and writes: values against NumPy, slopes against its complex step."""

import random

import numpy
import pytest

import autotape as at
import autotape.numpy as anp
from tests.numpy.compare import uniform


def some_slice(rng, size, length=None):
    length = length or rng.randint(1, size)
    step = rng.randint(1, max(1, min(3, (size - 1) // max(length - 1, 1))))
    low = rng.randint(0, size - 1 - (length - 1) * step)
    high = low + (length - 1) * step
    return rng.choice([slice(low, high + 1, step), slice(high, low - 1 if low else None, -step)])


def some_view(rng, np, x):
    kind = rng.randrange(7)
    if kind == 0:
        return x.transpose(rng.sample(range(x.ndim), x.ndim))
    if kind == 1:  # NumPy's layout decides whether this is a view or a copy.
        rows = rng.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
        return x.reshape(rows, -1, order=rng.choice("CF"))
    if kind == 2:
        return x.ravel(rng.choice("CFK"))
    if kind == 3 and x.ndim > 1:
        return x[(slice(None),) * (axis := rng.randrange(x.ndim)) + (rng.randrange(x.shape[axis]),)]
    if kind == 4 and x.ndim < 4:
        return np.expand_dims(x, rng.randint(0, x.ndim))
    return x[tuple(some_slice(rng, size) for size in x.shape)]


def some_operand(rng, np, arrays, shape):
    """Often a part of the array that is being written to."""
    x = rng.choice(arrays)
    if x.ndim == len(shape) and all(n <= size for n, size in zip(shape, x.shape, strict=True)):
        return x[tuple(some_slice(rng, size, n) for size, n in zip(x.shape, shape, strict=True))]
    if rng.random() < 0.5:
        return x[tuple(map(rng.randrange, x.shape))]
    return np.resize(x, shape)


def program(np, seed, x):
    rng = random.Random(seed)
    arrays = [x, np.zeros((4, 3), x.dtype, rng.choice("CF")), np.ones(6, x.dtype)]
    total = 0
    for _ in range(25):
        target, kind = rng.choice(arrays), rng.randrange(11)
        operand = some_operand(rng, np, arrays, target.shape)
        rows = [rng.randrange(len(target)) for _ in range(len(target))]
        if kind < 3:
            arrays.append(some_view(rng, np, target))
        elif kind == 3:
            target[...] = np.copy(operand) if target.ndim == 1 else operand
        elif kind == 4:
            target += operand
        elif kind == 5:
            target *= np.cos(operand)
        elif kind == 6:
            np.subtract(operand, target, out=target)
        elif kind == 7:
            target[tuple(map(rng.randrange, target.shape))] += np.sin(np.sum(operand))
        elif kind == 8:
            target[rows] = np.sin(operand)
        elif kind == 9:
            np.add.at(target, rows, np.sin(operand))
        else:
            total = total + np.sum(target * operand)
            arrays.append(target.copy(rng.choice("CFK")))
    return total + sum(np.sum(np.sin(a) * numpy.arange(a.size).reshape(a.shape)) for a in arrays)


@pytest.mark.parametrize("seed", range(120))
def test_values_and_slopes(seed):
    x, direction = uniform(3, 4, 2), uniform(3, 4, 2, seed=1)
    expected = program(numpy, seed, x + 1e-30j * direction)

    def f(x):
        return program(anp, seed, x)

    wrapped = [f, f, f, at.checkpoint(f), at.function(f)][seed % 5]
    with at.execution_mode("compiled" if seed % 24 == 0 else "deferred"):
        value, gradient = at.value_and_grad(wrapped)(anp.array(x))
        slope = anp.sum(gradient * direction) if seed % 3 else at.jvp(wrapped, x, direction)[1]
    numpy.testing.assert_allclose([f(anp.array(x)), value], expected.real, 1e-10)
    numpy.testing.assert_allclose(slope, expected.imag / 1e-30, 1e-8)
