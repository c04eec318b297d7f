"""Linear algebra keeps its digits where products round their factors, as on a GPU or a TPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from jax.extend.core.primitives import dot_general_p
from jax.interpreters import mlir

import autotape as at
import autotape.numpy as anp
import autotape.scipy.linalg
import autotape.scipy.stats
from autotape.gradients import precision as backward_precision

pytestmark = [
    pytest.mark.skipif("jax.default_backend() != 'cpu'"),
    pytest.mark.usefixtures("quick_compiles"),
]
# JAX's name for each format, what products then ask for, and the bits that a factor keeps
FORMATS = {
    "tensorfloat32": (jax.lax.Precision.HIGH, 10),
    "bfloat16": (jax.lax.Precision.DEFAULT, 7),
}
RNG = np.random.default_rng(0)
A, W = RNG.normal(size=(2, 5, 5)).astype(np.float32)
BASIS = np.linalg.qr(A.astype(float))[0]
TIED = (BASIS * [1, 1, 2, 3, 5] @ BASIS.T).astype(np.float32)
POSITIVE = A @ A.T + 3 * np.eye(5, dtype=np.float32)


@pytest.fixture(params=FORMATS)
def rounded(request, monkeypatch):
    """Only products under this setting are rounded, so no other test meets a cached one."""
    from jax._src.interpreters.mlir import _platform_specific_lowerings as lowerings

    asked, bits = FORMATS[request.param]
    usual = lowerings["cpu"][dot_general_p]

    def narrowed(x):
        if jnp.iscomplexobj(x):
            return jax.lax.complex(narrowed(x.real), narrowed(x.imag))
        return jax.lax.reduce_precision(x, 8, bits)

    def product(x, y, **params):
        exact = params | {"precision": None}
        return dot_general_p.bind(narrowed(x), narrowed(y), **exact)

    def lowering(context, *operands, **params):
        rule = (
            mlir.lower_fun(product, False) if params["precision"] == (asked, asked) else usual.rule
        )
        return rule(context, *operands, **params)

    monkeypatch.setitem(lowerings["cpu"], dot_general_p, usual)
    mlir.register_lowering(dot_general_p, lowering, "cpu")

    def run(function, x, checks_ties=False):
        monkeypatch.setattr(backward_precision, "_rounds_products", lambda: checks_ties)
        with jax.default_matmul_precision(request.param), at.execution_mode("compiled"):
            return np.asarray(function(at.asarray(x)))

    return run


def gradient(function):
    def loss(x):
        y = function(x)
        return at.sum(at.real(y) * W[: y.shape[0], : y.shape[1]])

    return at.grad(loss)


def error(got, function, x):
    with jax.enable_x64(True):
        expected = at.testing.run_model(function, [x.astype(float)], "interpreted")
    return np.abs(got - expected).max() / np.abs(expected).max()


def test_the_emulation_rounds(rounded):
    square = gradient(lambda x: x @ x)
    assert error(rounded(square, A), square, A) > 1e-4


def through_scipy(function):
    return lambda x: at.asarray(function(anp.asarray(x)))


SMOOTH = {
    "cholesky": at.linalg.cholesky,
    "inv": at.linalg.inv,
    "solve": lambda x: at.linalg.solve(x, W),
    "eigh": lambda x: at.linalg.eigh(x)[1] ** 2,
    "svd": lambda x: at.linalg.svd(x[:, :3], False)[0] ** 2,
    "qr": lambda x: at.linalg.qr(x[:3])[1] ** 2,
    "lstsq": lambda x: at.linalg.lstsq(x[:, :3], W)[0],
    "second order": gradient(at.linalg.inv),
    "polar": through_scipy(lambda x: autotape.scipy.linalg.polar(x + A)[1]),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_rules_keep_their_digits(rounded, name):
    function = gradient(SMOOTH[name])
    assert error(rounded(function, POSITIVE), function, POSITIVE) < 2e-5


def test_multivariate_draws_keep_their_digits(rounded):
    def draws(cov):
        return at.random.default_rng(0).multivariate_normal(A[0], cov, 4)

    expected = at.testing.run_model(draws, [POSITIVE], "interpreted")
    np.testing.assert_allclose(rounded(draws, POSITIVE), expected, 0, 2e-5)


def test_a_singular_normal_keeps_its_digits(rounded):
    root = np.float32([[1, 2], [3, 1], [2, 5]])
    x, cov = root @ [0.3, 0.7], root @ root.T

    def density(cov):
        with at.Tape():
            logpdf = autotape.scipy.stats.multivariate_normal.logpdf
            return logpdf(x, None, anp.asarray(cov), True)

    expected = scipy.stats.multivariate_normal.logpdf(x, None, cov.astype(float), True)
    np.testing.assert_allclose(rounded(density, cov), expected, 1e-9)


def projector(columns):
    return columns @ columns.T


def tied_vectors(x):
    return at.linalg.eigh(x)[1][:, :2]


def polar_factor(x):
    u, _, vh = at.linalg.svd(x)
    return u @ vh


def in_a_branch(x):
    return at.cond(x[0, 0] > 0, tied_vectors, lambda x: x[:, :2], x)


AT_TIES = {
    "projector": lambda x: projector(tied_vectors(x)),
    "traced projector": lambda x: projector(at.function(in_a_branch)(x)),
    "complete qr": lambda x: projector(at.linalg.qr(x[:, :2], "complete")[0][:, 2:]),
    "polar factor": polar_factor,
}


@pytest.mark.parametrize("name", AT_TIES)
def test_the_users_products_do_not_spoil_a_tie(rounded, name):
    function = gradient(AT_TIES[name])
    assert error(rounded(function, TIED, checks_ties=True), function, TIED) < 2e-5


def test_a_tied_basis_still_gives_nan(rounded):
    function = gradient(lambda x: at.asarray(A) @ tied_vectors(x))
    assert np.isnan(rounded(function, TIED, checks_ties=True)).any()


def test_gradients_are_checked_at_full_precision(rounded):
    def check(x):
        at.testing.check_gradients(lambda x: x.astype(np.float32) @ W[:2, :2], [x], order=1)
        return jax.default_matmul_precision.value

    assert rounded(check, A[0, :2]).item() in FORMATS
