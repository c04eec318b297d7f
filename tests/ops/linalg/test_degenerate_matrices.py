"""At ties, defects and dependent columns, a gradient is the true one or NaN."""

import numpy as np
import pytest

import autotape as at
from autotape import linalg
from autotape.testing import run_model

pytestmark = pytest.mark.usefixtures("quick_compiles")
RNG = np.random.default_rng(0)
EYE, ZERO, TIED = np.eye(3), np.zeros((3, 3)), np.diag([1.0, 1, 5])
RANK_ONE = np.outer([1.0, 2, 4], [1, 2, 4])
BASIS = RNG.normal(size=(3, 3))
JORDAN = np.array([[0.0, 1, 1], [0, 0, 2], [0, 0, 5]])
HIDDEN_JORDAN = BASIS @ (EYE + np.eye(3, k=1)) @ np.linalg.inv(BASIS)
DEPENDENT = np.array([[3, 0.9], [4, 1.2], [0, 1e-8]])
SWAP, SPLIT = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 0]]), np.diag([1.0, -1, 0])


def by_eigh(x, f=at.positive):
    values, vectors = linalg.eigh(x)
    return (vectors * f(values)) @ at.conj(vectors).mT


def by_svd(x, f=at.positive):
    u, values, vh = linalg.svd(x, full_matrices=False)
    return (u * f(values)) @ vh


def by_eig(x, f=at.positive):
    values, vectors = linalg.eig(x)
    return at.real((vectors * f(values)) @ linalg.inv(vectors))


def by_qr(x):
    q, r = linalg.qr(x)
    return q @ r


def off_and_last(matrix):
    return matrix[0, 1] + matrix[2, 2]


def squares(values):
    return lambda x: at.real(at.sum(values(x) ** 2))


def top_eigenvalue(x):
    return at.max(at.real(linalg.eigvals(x)))


def element_of_top_eigenvector(x):
    values, vectors = linalg.eig(x)
    return at.abs(vectors[0, at.argmax(at.real(values))])


def single(x):
    return np.asarray(x, np.complex64 if np.iscomplexobj(x) else np.float32)


def gradients(cases):
    return lambda *xs: [at.grad(case[0])(x) for case, x in zip(cases, xs, strict=True)]


def any_nan(results):
    return [at.any(at.isnan(result)) for result in results]


# Each true gradient is not 0 on the tie, or does not exist.
UNKNOWN = [
    (lambda x: by_eigh(x, at.log)[0, 1], EYE),
    (lambda x: off_and_last(by_eigh(x, at.log)), TIED),
    (lambda x: at.imag(by_eigh(x, at.log)[0, 1]), EYE + 0j),
    (lambda x: by_eigh(x.astype("float16"))[0, 1], ZERO),
    (lambda x: (lambda m: m[0, 2] - m[1, 2] + m.sum())(by_eigh(x)), ZERO + 1),
    (lambda x: off_and_last(by_svd(x, at.log)), TIED),
    (lambda x: by_svd(x)[2, 1], np.diag([1.0, 0, 0])[:, :2]),
    (lambda x: at.imag(by_svd(x)[1, 1]), np.diag([1 + 0j, 0])),
    (lambda x: off_and_last(by_eig(x, at.exp)), TIED),
    (squares(linalg.eigvals), np.eye(3, k=1)),
    (top_eigenvalue, HIDDEN_JORDAN),
    (element_of_top_eigenvector, JORDAN),
    (lambda x: by_qr(x)[2, 1], DEPENDENT),
]


def test_coincidences_and_hidden_degeneracy_give_nan(check):
    inputs = [single(x) for _, x in UNKNOWN]
    check(lambda *xs: any_nan(gradients(UNKNOWN)(*xs)), inputs, [True] * len(UNKNOWN))


def test_a_tape_around_a_traced_decomposition():
    decomposed = at.function(linalg.eigh)
    decomposed(at.eye(2))

    def corner(x):
        values, vectors = decomposed(x)
        return ((vectors * at.log(values)) @ vectors.T)[0, 1]

    assert np.isnan(at.grad(corner)(at.eye(2)).numpy()).any()


def test_values_that_are_not_recorded_are_exact():
    np.testing.assert_array_equal(linalg.eigh(at.eye(3))[1].numpy(), EYE)


@pytest.mark.parametrize("values", [linalg.eigvalsh, linalg.svdvals, linalg.eigvals])
def test_second_derivatives_at_zero_give_nan(check, values):
    f = squares(values)

    def model(x, swap, split):
        return any_nan(
            [
                at.grad(lambda x: at.sum(at.grad(f)(x) * swap))(x),
                at.grad(lambda x: at.jvp(f, (x,), (swap,))[1])(x),
                at.jvp(at.grad(f), (x,), (split,))[1],
            ]
        )

    check(model, [single(x) for x in (ZERO, SWAP, SPLIT)], [True] * 3)


def test_tangent_of_a_rebuilt_matrix(check):
    def model(x, split):
        return [
            (at.isnan(at.jvp(f, (x,), (split,))[1][0, 0]), at.jvp(f, (x,), (x,))[1][0, 0])
            for f in (by_eigh, by_svd, by_eig)
        ]

    check(model, [single(TIED), single(SPLIT)], [(True, 1.0)] * 3)


NEARLY_EYE = np.diag(1 + 6 * np.finfo(np.float32).eps * np.arange(3))
FIRST = np.outer(DEPENDENT[:, 0] / np.linalg.norm(DEPENDENT[:, 0]), [1, 0])
KNOWN = [
    (lambda x: linalg.eigvalsh(x).sum(), NEARLY_EYE, EYE),
    (lambda x: by_eigh(x, at.log)[0, 2], TIED, np.eye(3)[::-1] * [1, 0, 1] * np.log(5) / 8),
    (lambda x: at.trace(by_eigh(x, at.square)), RANK_ONE, 2 * RANK_ONE),
    (lambda x: (lambda m: m[0, 1] - m[1, 0])(by_svd(x, at.ones_like)), EYE, SPLIT @ SWAP),
    (lambda x: by_svd(x)[0, 1], np.diag([1.0, 0, 0])[:, :2], np.eye(3, k=1)[:, :2]),
    (squares(linalg.eigvals), BASIS @ TIED @ BASIS.T, 2 * BASIS @ TIED @ BASIS.T),
    (top_eigenvalue, JORDAN, np.outer([0, 0, 1], [7 / 25, 2 / 5, 1])),
    (lambda x: at.abs(linalg.qr(x)[1][0, 0]), DEPENDENT, FIRST),
]


@pytest.mark.parametrize("mode", [*at.testing.MODES, "interpreted"])
def test_results_that_ignore_the_degeneracy_have_their_gradient(mode):
    results = run_model(gradients(KNOWN), [single(case[1]) for case in KNOWN], mode)
    for number, (case, got) in enumerate(zip(KNOWN, results, strict=True)):
        np.testing.assert_allclose(got, case[2], rtol=1e-5, atol=1e-5, err_msg=f"case {number}")
