"""Seeded programs with views and writes, against the dense derivatives and finite differences."""

import numpy
import pytest

import autotape as at
import autotape.numpy as np

N = 12


def step(xp, rng, arrays):
    """Writes into one of the vectors, or gives a new one."""
    a, b = (arrays[i] for i in rng.integers(len(arrays), size=2))
    ids, (i, j), k = rng.integers(-N, N, N), rng.integers(N, size=2), int(rng.integers(1, 5))
    match rng.integers(16):
        case 0:
            return xp.sin(a) * b
        case 1:
            return a[ids]
        case 2:
            return xp.roll(a, k) - b
        case 3:
            return xp.concatenate([a[k:], xp.zeros(1), b[: k - 1]])
        case 4:
            return xp.cumsum(a.reshape(4, 3), k % 2).T.ravel() / 3
        case 5:
            return (a.reshape(6, 2) - b.reshape(6, 2).mean(1, keepdims=True)).ravel()
        case 6:
            return xp.tanh(a.reshape(3, 2, 2) @ b.reshape(3, 2, 2)).ravel()
        case 7:
            return xp.where(a > 0.123, xp.cos(b), a)
        case 8:
            return a[::-1]
        case 9:
            return xp.pad(xp.diff(a), (k % 2, 1 - k % 2))
        case 10:
            a[k::2] = xp.sin(b[k::2][::-1])
        case 11:
            a[ids[:k] % N] = b[:k] * 0.5
        case 12:
            xp.add.at(a, ids[:5], xp.cos(b[:5]))
        case 13:
            a[i] = b[j] * a[i] if b[j] > 0.123 else 0.3
        case 14:
            a.reshape(3, 4)[:, k - 1] *= xp.cos(b[j])
        case 15:
            mask = b > 0.123
            a[mask] = xp.sin(b[mask])


def program(xp, seed, x):
    rng, arrays = numpy.random.default_rng(seed), [x * 1, x**2]
    for _ in range(10):
        if (new := step(xp, rng, arrays)) is not None:
            arrays.append(new)
    return xp.concatenate([arrays[0], *arrays[-2:]])[: rng.choice([N + 5, 3 * N])]


@pytest.mark.parametrize("seed", range(40))
def test_jacobian(seed):
    def f(x):
        return program(np, seed, x)

    jacobian = at.sparse_jacobian(f if seed % 4 else at.checkpoint(f))
    for x in numpy.random.default_rng(seed).uniform(-1, 1, (2, N)):
        actual = jacobian(x).toarray()
        numpy.testing.assert_allclose(actual, at.jacobian(f)(x), rtol=1e-10, atol=1e-12)
        up, down = ([program(numpy, seed, x + h * e) for e in numpy.eye(N)] for h in (1e-6, -1e-6))
        numpy.testing.assert_allclose(actual.T, numpy.subtract(up, down) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(100, 115))
def test_hessian(seed):
    def f(x):
        return np.sum(np.sin(program(np, seed, x)))

    hessian = at.sparse_hessian(f if seed % 4 else at.checkpoint(f))
    for x in numpy.random.default_rng(seed).uniform(-1, 1, (2, N)):
        numpy.testing.assert_allclose(hessian(x).toarray(), at.hessian(f)(x), atol=1e-10)
