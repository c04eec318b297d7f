import tracemalloc

import jax
import numpy as np
import pytest
import scipy.linalg

import autotape as at
import autotape.numpy as anp
from autotape.scipy import linalg
from tests.ops.record import complex_uniform, uniform
from tests.scipy import same_call
from tests.scipy.against_scipy import assert_close, check, recorded

# No matrix is symmetric, so that reading the wrong triangle shows.
A, B = uniform(3, 3) / 2 + np.diag([3, 5, 7]), uniform(3, 3, seed=1) / 4 + 2 * np.eye(3)
Z, W = complex_uniform(3, 3) / 2 + np.diag([3, 5, 7]), complex_uniform(3, 3) / 4 + 2 * np.eye(3)
G, TALL, V, EYE = uniform(3, 3, seed=2), uniform(3, 2), uniform(3), np.eye(3)
STACK, JORDAN = np.stack([A, B]), 2 * EYE + np.eye(3, k=1)
NEGATIVE, BAND = A - 4 * EYE, uniform(4, 3) / 2 + np.array([[0], [4], [0], [0]])
STRUCTURES = "gen sym her pos diagonal tridiagonal".split() + ["upper triangular"]


def case(name, *arrays, label="", **options):
    def call(module, *xs):
        return getattr(module, name)(*xs, **options)

    return custom(f"{name} {label} {options or ''}", call, *arrays)


def custom(name, call, *arrays):
    kinds = "".join(f" {x.dtype.kind}{'x'.join(map(str, x.shape))}" for x in arrays)
    return pytest.param(call, arrays, id=" ".join((name + kinds).split()))


CASES = [
    *(case("solve", A, V, assume_a=structure) for structure in STRUCTURES),
    *(case("solve", Z, W, assume_a=structure, lower=True) for structure in ("sym", "her")),
    case("solve", A, V, assume_a="lower triangular", transposed=True),
    case("solve", STACK, V),
    case("inv", A),
    case("det", A),
    case("norm", A, ord=1),
    case("solve_triangular", Z, W, trans="C"),
    case("cholesky", A),
    case("cholesky", Z, lower=True),
    case("cho_factor", A),
    custom("cho_solve", lambda m, a, b: m.cho_solve(m.cho_factor(a), b), A, V),
    custom("solve_banded", lambda m, a, b: m.solve_banded((2, 1), a, b), BAND, V),
    custom("solve_banded", lambda m, a, b: m.solve_banded((0, 2), a, b), Z[::-1] + 2, W),
    case("lu", G),
    case("lu", TALL, permute_l=True),
    case("lu", W[1::-1], p_indices=True),
    case("lu_factor", np.stack([G, A[::-1]])),
    custom("lu_solve", lambda m, a, b: m.lu_solve(m.lu_factor(a), b), A[[1, 2, 0]], V),
    custom("lu_solve C", lambda m, a, b: m.lu_solve(m.lu_factor(a), b, 2), Z[[1, 2, 0]], W),
    case("qr", G, pivoting=True),
    case("qr", TALL, mode="economic"),
    case("qr", TALL, mode="r"),
    case("qr_multiply", TALL, V),
    case("svd", TALL, full_matrices=False),
    case("svd", G, lapack_driver="gesvd"),
    case("svdvals", TALL),
    case("pinv", TALL),
    case("pinv", A, atol=4.0, return_rank=True),
    case("lstsq", TALL, V),
    case("lstsq", A, V, cond=0.6),
    case("eigvalsh", A, B, lower=False),
    case("eigvalsh_tridiagonal", V, V[1:], select="i", select_range=(1, 2)),
    case("eig", A),
    case("eig", G - 2 * G.T, label="rotating"),
    case("eigvals", A, B),
    case("expm", TALL[1:]),
    case("expm_frechet", TALL[1:], TALL[:2]),
    *(
        case(name, x, label=label)
        for name in ("sqrtm", "logm")
        for label, x in {"": Z, "eye": EYE, "defective": JORDAN, "negative": NEGATIVE}.items()
    ),
    case("sqrtm", STACK),
    case("polar", EYE, label="eye"),
    case("polar", TALL, side="left"),
    case("polar", W[:2]),
    case("solve_sylvester", A, B[1:, 1:], TALL),
    case("solve_continuous_lyapunov", Z, W),
    case("solve_discrete_lyapunov", Z / 10, W),
    case("block_diag", TALL, V),
    case("toeplitz", Z[0]),
    case("toeplitz", V, V[1:]),
    *(case(name, V) for name in "hankel circulant fiedler companion fiedler_companion".split()),
    case("convolution_matrix", V, n=4, mode="same"),
    case("leslie", V, V[1:]),
]


@pytest.mark.parametrize(("call", "arrays"), CASES)
def test_values_and_derivatives(call, arrays):
    check(lambda *xs: call(linalg, *xs), lambda *xs: call(scipy.linalg, *xs), *arrays)


@pytest.mark.parametrize(
    ("call", "arrays"),
    [
        case("eigh", A),
        case("eigh", Z, lower=False),
        case("eigh", A, subset_by_value=(4, 20)),
        case("eigh", A, B, subset_by_index=(0, 1)),
        case("eigh", Z, W, lower=False),
        *(case("eigh", A, B, type=kind) for kind in (2, 3)),
        case("eigh_tridiagonal", V, V[1:]),
    ],
)
def test_hermitian_eigenvectors(call, arrays):
    def steady(module, *xs):  # SciPy's signs flip with rounding, which would spoil the differences.
        values, vectors = call(module, *xs)
        return values, vectors * np.sign(vectors[0].real)

    check(lambda *xs: steady(linalg, *xs), lambda *xs: steady(scipy.linalg, *xs), *arrays)
    vectors = recorded(lambda *xs: call(linalg, *xs), *arrays)[1]
    assert_close(vectors, call(scipy.linalg, *arrays)[1], 1e-12)


@pytest.mark.parametrize(
    ("call", "arrays"),
    [
        case("solve", A * 0, V),
        case("solve", -A, V, assume_a="pos"),
        case("solve", A, V, assume_a="round"),
        case("solve", A, V[1:]),
        case("inv", TALL),
        case("cholesky", -A),
        case("cholesky", A + np.tril(A * np.nan, -1), label="unread nan"),
        case("solve_triangular", A * 0, V),
        custom("solve_banded singular", lambda m, a: m.solve_banded((2, 1), a, V), BAND * 0),
        custom("solve_banded", lambda m, a: m.solve_banded((1, 1), a, V), BAND),
        case("eigh", A, -B),
        case("eigh", A, subset_by_index=(1, 3)),
        case("sqrtm", TALL),
        case("polar", A * np.inf),
        case("solve_sylvester", A, B, TALL),
        case("solve_discrete_lyapunov", EYE, A),
        case("companion", V * [0, 1, 1]),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_errors_are_scipys(call, arrays):
    with pytest.raises(ValueError) as theirs:
        call(scipy.linalg, *arrays)
    with pytest.raises(theirs.type) as ours:
        recorded(lambda *xs: call(linalg, *xs), *arrays)
    assert str(ours.value) == str(theirs.value)


@pytest.mark.parametrize(
    ("call", "arrays"),
    [
        case("schur", A),
        case("hessenberg", A),
        case("funm", A, func=np.sin),
        case("qr", A, mode="raw"),
        case("eig", A, left=True),
        case("eig", A, B),
        case("lstsq", A, V, cond=0.6, lapack_driver="gelsy"),
    ],
)
def test_what_has_no_derivative_works_only_unrecorded(call, arrays):
    results = call(linalg, *map(anp.array, arrays)), call(scipy.linalg, *arrays)
    jax.tree.map(np.testing.assert_array_equal, *results)
    with pytest.raises(at.errors.AutotapeError, match="has no d"):
        recorded(lambda *xs: call(linalg, *xs), *arrays)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("f", [linalg.sqrtm, linalg.logm, lambda a: linalg.polar(a)[0]])
def test_a_singular_matrix_has_a_gradient_of_nan(f):
    assert anp.isnan(at.grad(lambda a: f(a).sum())(anp.diag([1.0, 0.0]))).all()


def test_tracing_and_batching_keep_float64():
    def loss(a):
        x = linalg.lu_solve(linalg.lu_factor(linalg.sqrtm(a)), [1, 2, 3])
        return anp.sum(linalg.solve_banded((2, 1), BAND, x) * linalg.eigvalsh(a, B))

    expected = [at.grad(loss)(a) for a in STACK]
    assert_close(at.function(at.grad(loss))(A), expected[0], 1e-13)
    assert_close(at.vmap(at.grad(loss))(STACK), expected, 1e-13)


def test_tensors_variables_and_lists_are_operands():
    a, b = at.Variable(A), at.asarray(1.0)
    with at.Tape() as tape:
        tape.watch(b)
        x = linalg.solve(a, [b, 2, 3])
        first = x[0]
    assert type(x) is anp.ndarray
    gradients = tape.gradient(first, [a, b])
    assert_close(gradients[0], -np.outer(np.linalg.inv(A)[0], np.linalg.solve(A, [1, 2, 3])), 1e-6)
    assert_close(gradients[1], np.linalg.inv(A)[0, 0], 1e-6)


def test_nothing_is_overwritten():
    a = anp.array(A, order="F")
    linalg.lu_factor(a, True)
    linalg.inv(a, overwrite_a=True)
    assert_close(a, A, 0)


def test_a_rule_that_solves_has_forward_mode():
    @at.custom_gradient
    def solved(b):
        return linalg.solve(A, b), lambda g: linalg.solve(A.T, g)

    assert_close(at.jvp(solved, (anp.array(V),), (V,))[1], np.linalg.solve(A, V), 1e-12)


def test_a_long_band_needs_no_dense_matrix():
    size = 20_000
    band = np.array([[-1.0], [4.0], [-1.0]]) * np.ones(size)
    tracemalloc.start()
    try:
        gradient = at.grad(lambda x: anp.sum(linalg.solve_banded((1, 1), x, np.ones(size))))(band)
        assert_close(gradient[:, size // 2], [-0.25] * 3, 1e-12)
        assert tracemalloc.get_traced_memory()[1] < 100 * band.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype, rtol", [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_expm_of_a_badly_scaled_or_stiff_matrix(dtype, rtol):
    def expm_and_slope(a):
        return at.jvp(linalg.expm, [a.astype(dtype)], [a.astype(dtype)])

    balanced, scales = np.array([[-0.5, -2, -3], [1, 0, 0], [0, 1, 0]]), np.array([1e12, 1e6, 1])
    want, ratios = scipy.linalg.expm(balanced), scales[:, None] / scales
    np.testing.assert_allclose(
        expm_and_slope(balanced * ratios), [want * ratios, balanced @ want * ratios], rtol
    )
    rates = np.array([-1e17, -1, -10])
    np.testing.assert_allclose(expm_and_slope(np.diag(rates))[0], np.diag(np.exp(rates)), rtol)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [1, 1 + 0.5j])
def test_solveh_banded(lower, unit):
    band = same_call.noise(3, 5) * unit
    band[0 if lower else -1] = 5 + same_call.noise(5)

    def call(sp, band, b):
        return sp.linalg.solveh_banded(band, b, lower=lower)

    same_call.check_slope(call, band, same_call.noise(5, 2))
    same_call.check_formula(call, band, same_call.noise(5, 2))
