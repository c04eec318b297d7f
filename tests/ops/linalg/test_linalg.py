"""Derivatives of linear algebra at singular, tied, zero and extreme inputs."""

import jax
import numpy as np
import pytest
from absl.testing import parameterized

import autotape as at
from autotape import linalg

TIED, ZERO = np.diag([1.0, 1, 5]), np.zeros((3, 3))
RANK_ONE = np.outer([1, 2, 4], [1, 2, 4])
CORNERS = np.array([[0, 0, 0.125], [0, 0, 0], [0.125, 0, 0]])


def gradient(function):
    def differentiated(x):
        with at.Tape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return differentiated


def corner_of_projector(vectors):
    return (vectors @ vectors.mT)[0, 2]


def corner_of_root(x):
    values, vectors = linalg.eigh(x)
    return ((vectors * at.sqrt(values)) @ vectors.mT)[0, 1]


def rebuilt(x, f=at.positive):
    values, vectors = linalg.eigh(x)
    return (vectors * f(values)) @ vectors.mT


def rebuilt_from_eig(x):
    values, vectors = linalg.eig(x)
    return at.real((vectors * values) @ linalg.inv(vectors))


def logarithm_from_svd(x):
    u, values, vh = linalg.svd(x)
    return (u * at.log(values)) @ vh


def corner_of_top_pair(x):
    values, vectors = linalg.eigh(x)
    return values[2] * corner_of_projector(vectors[:, 2:])


def det_along_diagonal(x):
    return gradient(lambda y: gradient(linalg.det)(y)[0, 0])(x)[1, 1]


CASES = [
    (lambda x: linalg.norm(x) ** 2, [0, 0], [0, 0]),
    (linalg.norm, [3e200, 4e200], [0.6, 0.8]),
    (linalg.norm, [3e-200, 4e-200], [0.6, 0.8]),
    (lambda x: linalg.norm(x, 0.5), [0, 4], [0, 1]),
    (lambda x: linalg.norm(x, 1.5), [0, -4e300], [0, -1]),
    (lambda x: linalg.norm(x, "nuc"), TIED, np.eye(3)),
    (lambda x: linalg.norm(x, "nuc") + linalg.norm(x, 2), ZERO, ZERO),
    (lambda x: linalg.norm(x, -2), TIED, np.diag([0.5, 0.5, 0])),
    (lambda x: at.einsum("ii,i->", x, [2.0, 3.0]), np.ones((2, 2)), np.diag([2, 3])),
    (lambda x: corner_of_projector(linalg.eigh(x)[1][:, 2:]), TIED, CORNERS),
    (lambda x: corner_of_projector(linalg.eigh(x)[1][:, :2]), TIED, -CORNERS),
    (
        lambda x: corner_of_projector(linalg.svd(x).U[:, :1]),
        TIED,
        np.diag([5 / 24], 2) + np.diag([1 / 24], -2),
    ),
    (corner_of_top_pair, TIED, 5 * CORNERS),
    (rebuilt, np.diag([0, 1, 2]), np.ones((3, 3))),
    (linalg.det, np.diag([1, 2, 3], 1), np.diag([-6], -3)),
    (lambda x: gradient(linalg.det)(x)[0, 0], np.diag([0, 0, 5]), np.diag([0, 5, 0])),
    (det_along_diagonal, ZERO, np.diag([0, 0, 1])),
    (lambda x: linalg.pinv(x)[0, 0], np.diag([2, 0, 0]), np.diag([-0.25, 0, 0])),
    (lambda x: linalg.expm(x)[0, 1], ZERO, np.diag([1, 0], 1)),
]
UNKNOWN = [
    (corner_of_root, TIED),
    (rebuilt, ZERO),
    (rebuilt, RANK_ONE),
    (rebuilt_from_eig, RANK_ONE),
    (lambda x: rebuilt(x, at.log), TIED),
    (logarithm_from_svd, TIED),
    (lambda x: linalg.eigh(x)[1][:, 0].sum(), TIED),
    (lambda x: linalg.slogdet(x)[1], ZERO),
    (lambda x: at.abs(linalg.eigvals(x)).sum(), [[1, 1], [0, 1]]),
]


def gradients(cases, mode):
    def model(*inputs):
        return [gradient(case[0])(x) for case, x in zip(cases, inputs, strict=True)]

    with jax.enable_x64(True):
        return at.testing.run_model(model, [np.array(case[1], float) for case in cases], mode)


class EdgeTest(parameterized.TestCase):
    @parameterized.parameters(*at.testing.MODES)
    def test_gradients(self, mode):
        for number, (case, got) in enumerate(zip(CASES, gradients(CASES, mode), strict=True)):
            np.testing.assert_allclose(got, case[2], atol=1e-12, err_msg=f"case {number}")

    @parameterized.parameters(*at.testing.MODES)
    def test_unknown_gradients_are_not_finite(self, mode):
        for number, got in enumerate(gradients(UNKNOWN, mode)):
            self.assertFalse(np.isfinite(got).all(), f"case {number}")


def test_arguments_that_select_a_triangle(check):
    x = np.array([[1.0, 7.0], [2.0, 4.0]], np.float32)

    def results(xp, x):
        return [
            xp.linalg.svd(x + np.eye(2), hermitian=True)[1],
            xp.linalg.svd(x + np.eye(2), compute_uv=False, hermitian=True),
            xp.linalg.pinv(x + np.eye(2), hermitian=True),
            xp.linalg.matrix_rank(x, hermitian=True),
            xp.linalg.eigvalsh(x + np.eye(2), UPLO="L"),
            xp.linalg.eigh(x, UPLO="U")[0],
        ]

    check(lambda x: results(at, x), [x], results(np, x))
    check(linalg.eigvalsh, [x], np.linalg.eigvalsh((x + x.T) / 2))


@pytest.mark.parametrize("sizes", [(1, 50, 30), (3, 40, 50), (1, 1, 600), (2, 600, 1), (0, 30, 30)])
def test_gradient_of_a_transposed_weight(sizes):
    """Its product is computed column by column, so that its terms add up quickly."""
    rng, (batch, inputs, outputs) = np.random.default_rng(0), sizes
    x, weight = (rng.standard_normal((n, inputs), np.float32) for n in (batch, outputs))
    w = at.Variable(weight)
    for _ in range(4):
        with at.Tape() as tape:
            y = sum(at.sum((x @ w.T) ** 2) for _ in range(3))
        expected = 6 * (x @ weight.T).T @ x
        np.testing.assert_allclose(tape.gradient(y, w), expected, rtol=1e-3, atol=1e-3)
