"""The interpreter's factors are XLA's, with the same signs, order and pivots."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from jax.lax import linalg

import autotape as at
import autotape.numpy as anp
import autotape.scipy.linalg
import autotape.scipy.special
from autotape.runtime.control import in_mode

pytestmark = pytest.mark.skipif("jax.default_backend() != 'cpu'")


def matrices(dtype, *shape):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary if dtype[0] == "c" else real).astype(dtype)


def assert_as_in_xla(function, *inputs):
    with jax.enable_x64(True):
        actual, expected = at.lift(function)(*inputs), jax.jit(function)(*inputs)
    tolerance = 1e3 * np.finfo(inputs[0].dtype).eps
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x.numpy(), np.asarray(y), tolerance, tolerance, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_square_matrices(dtype, nothing_compiles):
    def factors(a):
        return (
            linalg.eig(a),
            jnp.linalg.eigvals(a),
            linalg.eig(a, compute_right_eigenvectors=False),
            linalg.eigh(a, symmetrize_input=False),
            linalg.eigh(a, lower=False, symmetrize_input=False),
            linalg.cholesky(a @ a.mT.conj() + jnp.triu(a, 1), symmetrize_input=False),
            jnp.linalg.solve(a, a[..., :2] + 1),
            jnp.linalg.slogdet(a),
            jax.jacrev(lambda a: jnp.linalg.inv(a).real.sum())(a),
        )

    assert_as_in_xla(factors, matrices(dtype, 2, 4, 4))


@pytest.mark.parametrize("dtype", ["f8", "c8"])
@pytest.mark.parametrize("shape", [(2, 5, 3), (2, 4), (1, 1)])
def test_rectangular_matrices(dtype, shape, nothing_compiles):
    def factors(a):
        lu = linalg.lu(a)
        return (
            [f(a, full_matrices=full) for f in (linalg.qr, linalg.svd) for full in (False, True)],
            linalg.svd(a, compute_uv=False),
            (lu, linalg.lu_pivots_to_permutation(lu[1], shape[-2])),
        )

    assert_as_in_xla(factors, matrices(dtype, *shape))


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_every_triangular_solve(dtype, nothing_compiles):
    names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
    choices = itertools.product([False, True], repeat=len(names))
    options = [dict(zip(names, flags, strict=True)) for flags in choices]

    def solutions(a, b):
        return [linalg.triangular_solve(a, b if x["left_side"] else b.T, **x) for x in options]

    assert_as_in_xla(solutions, matrices(dtype, 3, 3) + 3 * np.eye(3), matrices(dtype, 3, 2))


@pytest.mark.parametrize(
    "function",
    [
        jnp.linalg.cholesky,
        jnp.linalg.inv,
        lambda a: jnp.linalg.eigvals(a / 0),
        functools.partial(linalg.qr, pivoting=True),
    ],
)
def test_xla_takes_what_the_routines_do_not(function):
    with in_mode("interpreted"):
        assert_as_in_xla(function, np.array([[1.0, 2], [2, 4]]))


@pytest.mark.parametrize(
    "function",
    [
        lambda np, sp, a: np.linalg.eigvals(a),
        lambda np, sp, a: np.linalg.det(a + 1j * a.T**2),
        lambda np, sp, a: np.linalg.pinv(a[:3]),
        lambda np, sp, a: np.polyfit(np.arange(16), a.ravel(), 2),
        lambda np, sp, a: np.interp(a, np.arange(-3, 4), np.arange(7) ** 2),
        lambda np, sp, a: np.median(a) + np.sinc(a),
        lambda np, sp, a: sp.linalg.expm(a),
        lambda np, sp, a: sp.special.gamma(a**2 + 1),
    ],
)
def test_first_gradient_of_numpy_code_compiles_nothing(function, nothing_compiles):
    a, direction = matrices("f8", 2, 4, 4)
    gradient = at.grad(lambda a: anp.sum(abs(function(anp, autotape.scipy, a)) ** 2))(a)
    up, down = (np.sum(abs(function(np, scipy, a + h * direction)) ** 2) for h in (1e-6, -1e-6))
    np.testing.assert_allclose(np.vdot(gradient, direction), (up - down) / 2e-6, rtol=1e-6)
