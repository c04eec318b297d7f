"""Each expression, on a matrix `a` and vectors `v` and `w`, against NumPy."""
# ruff: noqa: E501

import pickle

import jax.numpy as jnp
import numpy
import pytest
import scipy.special

import autotape as at
import autotape.numpy as anp
from tests.numpy.compare import check, uniform

EXPRESSIONS = """
a + v, 2 * a, a / 3, a ** 2, 2 ** a, a ** v, a % 0.3, a // 0.3, -a, abs(a), a @ v, v @ w, divmod(a, v)
a > v, a == a, (a > 0.5) & (a < 1), ~(a > 0.5), (a > 0.5) * 2, (a > 0.5) + 0.5, (a > 0.7).sum()
a.astype("f") * 2.0, a.astype("f") * np.float32(2), np.float32(v), a.astype("f").sum()
a * numpy.arange(3), numpy.ones(3) - a, numpy.float64(2) * a, [1, 2, 3] * a, a * 10**25 / 10**25
a * 1j + v, np.exp(1j * a).real, (a * (1 + 2j)).imag, np.angle(a + 1j * v), (a + 1j).conj(), a.imag
np.sin(a), np.arctan2(a, v), np.hypot(a, 2), np.maximum(a, 0.7), np.sign(a), np.power(a, 3), np.cbrt(a)
np.modf(3 * a), np.frexp(a), np.ldexp(a, 2), np.logaddexp(a, v), np.float_power(a, 2), np.fmod(a, v)
scipy.special.erf(a), scipy.special.gammaln(a), scipy.special.expit(v)
np.add.reduce(a), np.multiply.reduce(a, None), np.subtract.reduce(a, 1), np.hypot.reduce(a, keepdims=True)
np.add.accumulate(a, 1), np.maximum.accumulate(v), np.subtract.outer(v, w), np.add.reduceat(v, [0, 2, 1])
np.divide(a, a * (a > 0.6), out=np.ones((3, 3)), where=a > 0.6), np.add(v, w, np.zeros(3))
np.dot(a, v, np.zeros(3)), np.sum(a, 0, out=np.zeros(3)), np.clip(a, 0.5, 0.9, out=a.copy())
a[1], a[1, 2], a[-1, ::-1], a[..., None, 0], a[[0, 2]], a[[0, 0], [1, 1]], a[a > 0.6], a[:, [True, False, True]]
a[np.argmax(v)], v[np.argsort(w)], a[np.ix_([0, 2], [1, 2])], a[np.triu_indices(3)], a.T[1:, 0], a[:0], v[True]
a.flat[4], a.flat[::2], list(a.flat), a.T.flat[[1, 5]], list(a), [*v]
a.T, a.reshape(9), a.T.reshape(-1), a.reshape(9, order="F"), a.T.ravel("K"), a.flatten("F"), a[::2].ravel()
a.ravel()[::4], a.ravel()[1:7].reshape(2, 3), a.ravel()[:8].reshape(2, 4)[:, 1:3], a.diagonal(1), np.diag(a)
np.diag(v, 1), np.einsum("ii->i", a), np.einsum("ij->j", a), np.einsum("ij,j", a, v, optimize=True), np.rot90(a)
np.flip(a), np.flip(v[0]), np.moveaxis(a[None], 0, -1), np.rollaxis(a, 1), np.squeeze(a[:1]), np.expand_dims(v, 0)
np.split(a, [1]), np.array_split(v, 2), np.hsplit(a, 3), np.unstack(a), np.atleast_2d(v, v[0]), np.atleast_3d(a)
np.broadcast_to(v, (2, 3)), np.broadcast_arrays(v, a), np.lib.stride_tricks.sliding_window_view(v, 2)
np.lib.stride_tricks.as_strided(a, (2, 2), (8, 16)), np.trim_zeros(np.append(v, 0)), np.real_if_close(v + 0j)
np.array([v[0], 1, w[1]]), np.array([[v[0], 0], [1, w[0]]]), np.array([v, numpy.ones(3)]), np.array(a, order="F")
np.array(v, ndmin=3), np.asarray(a, complex), np.copy(a.T), np.ascontiguousarray(a.T), np.asfortranarray(a)
np.full((2, 3), v[0]), np.full_like(a, v[1]), np.zeros_like(a), np.ones_like(v, int), np.float64(v[0])
np.linspace(v[0], v[1], 4), np.linspace(v, w, 3), np.logspace(0, v[0], 3), np.arange(v[0], 3, v[1]), np.geomspace(v[0], 2, 3)
np.meshgrid(v, w), np.mgrid[0:v[0]:3j, 0:2], np.ogrid[0:v[0]:3j, 0:2], np.fromfunction(lambda i, j: i * v[0] + j, (2, 2))
np.r_[v, 0, w[0], 1:3], np.c_[v, w], np.c_[a, v], np.r_["0,2", v, w], np.r_["1,2,0", v, w], np.fromiter((x * x for x in v), float)
np.concatenate([v, w]), np.concatenate((a, a), None), np.concatenate(a), np.stack([v, w], 1), np.vstack([a, v])
np.hstack([v, 1.0]), np.column_stack([v, w]), np.block([[a, v[:, None]]]), np.append(v, [1, 2]), np.dstack([v, w])
np.concatenate([v.astype("f"), numpy.arange(2)]).astype("f"), np.concatenate([v, w], dtype="f")
np.tile(v, 2), np.repeat(a, [1, 0, 2], 0), np.roll(a, 1, 0), np.delete(v, 1), np.insert(v, 1, w[0]), np.resize(v, (2, 4))
np.pad(a, 1), np.pad(v, (1, 2), "wrap"), np.pad(v, 1, mode="edge"), np.pad(v, 1, constant_values=2), np.pad(v, 2, "reflect")
np.take(a, [1, 7]), a.take([0], 1), np.take_along_axis(a, a.argsort(1), 1), np.compress([1, 0, 1], v), np.extract(a > 0.6, a)
np.where(a > 0.6, a, 0), np.where(a > 0.6), np.select([v > 0.9, v > 0.5], [v, w], 3), np.choose([0, 1, 0], [v, w]), np.nonzero(v)
np.clip(a, 0.5, None), a.clip(max=0.9), np.round(a, 1), np.nan_to_num(a), np.tril(a), np.triu(a, 1), np.diagflat(v), np.vander(v)
a.sum(), a.sum(0, keepdims=True), a.mean(1), a.prod(), a.max(0), a.min(), a.var(), a.std(0, ddof=1), np.ptp(a), a.trace()
np.sum([v, w]), np.max([v[0], w[0]]), np.sum(a, where=a > 0.6), np.max(a, initial=0.1), np.mean(v[0]), np.sum(v[0], axis=None)
np.median(a), np.percentile(a, [20, 70]), np.quantile(a, 0.3, axis=0), np.average(v, weights=w), np.nanmean(a), np.nanstd(a)
a.cumsum(), a.cumprod(1), np.diff(a), np.diff(v, prepend=0), np.ediff1d(v), np.gradient(a), np.gradient(v, 0.5), np.trapezoid(v, w)
np.cov(a), np.corrcoef(v, w), np.interp([0.5, 1.5], [0, 1, 2], v), np.convolve(v, w), np.correlate(v, w, "full"), np.unwrap(9 * a)
np.sort(a), np.sort(a, axis=None), a.argsort(), np.partition(v, 1)[1], np.unique(v), np.sort_complex(v), np.lexsort((v, w))
np.union1d(v, w), np.intersect1d(v, v[1:]), np.setdiff1d(v, v[1:]), np.setxor1d(v, w), np.isin(v, w), np.searchsorted(np.sort(v), w)
np.outer(v, w), np.inner(a, v), np.vdot(a, a), np.kron(v, w), np.cross(v, w), np.tensordot(a, a, 2), np.vecdot(a, v), a.dot(2)
np.allclose(a, a), np.isclose(v, w), np.array_equal(v, w), np.array_equiv(v, v), np.count_nonzero(a), np.any(a > 1), np.isreal(v)
np.bincount([0, 2, 0], v), np.digitize(v, [0.5, 1]), np.sinc(a), np.i0(a), np.spacing(v) > 0, np.argwhere(a > 0.6)
np.histogram(numpy.array([0.1, 0.5, 0.7]), 2, weights=v), np.histogram(a, 3), np.histogram(v, [0, 0.6, 1], weights=w, density=True)
np.histogram(v, 2, (0, 2), weights=w), np.histogram2d(v, w, 2, weights=a[0]), np.histogramdd(a[:, :2], 2, density=True)
np.polyval(v, w), np.polyval([1, 2], a), np.polyadd(v, w[1:]), np.polysub(v, w), np.polymul(v, w), np.polydiv(a.ravel()[:5], v)
np.polyder(v), np.polyint(v, 2, [1, 2]), np.poly(v), np.poly(a), np.sort(np.roots(v * [1, 9, 1])), np.poly1d([1, 2, 3])(v)
np.polyfit(v, w, 1), np.polyfit(a.ravel(), a.T.ravel(), 2, w=np.tile(v, 3), cov=True), np.polyfit(v, a, 1, full=True)
np.polynomial.polynomial.polyval(v, w), np.polynomial.chebyshev.chebval(v, a), np.polynomial.legendre.legval(v, w)
np.polynomial.hermite.hermval(v, w), np.polynomial.hermite_e.hermeval(v, w), np.polynomial.laguerre.lagval(v, w)
np.apply_along_axis(lambda r: r * v, 0, a), np.apply_along_axis(np.sum, 1, a), np.apply_along_axis(np.diag, 0, a[:, :2])
np.apply_over_axes(np.sum, a, [0, 1]), np.piecewise(a, [a < 0.5, a > 1], [np.sin, 2, lambda x: x * v[0]])
np.vectorize(lambda x, y: x * y if x > y else y)(a, v), np.vectorize(np.dot, signature="(n),(n)->()")(a, v)
np.linalg.inv(a), np.linalg.solve(a, v), np.linalg.det(a), np.linalg.slogdet(a), np.linalg.cholesky(a + 3 * np.eye(3)), np.linalg.cholesky(a + 3 * np.eye(3), upper=True), np.linalg.pinv(a[:2])
np.linalg.eigh(a), np.linalg.eigh(a, "U"), np.linalg.eigvalsh(a, "U"), np.sort(np.linalg.eigvals(a + a.T)), np.linalg.svd(a).S, abs(np.linalg.qr(a).R)
np.linalg.norm(a), np.linalg.norm(v, 1), np.linalg.norm(a, axis=1), np.linalg.matrix_power(a, -2), np.linalg.multi_dot([a, a, v])
np.linalg.lstsq(a[:, :2], v), np.linalg.lstsq(a, v), np.linalg.cond(a), np.linalg.matrix_rank(a), np.linalg.matrix_norm(a)
np.fft.fft(v), np.fft.irfft(np.fft.rfft(a)), np.fft.fft2(a, norm="ortho"), np.fft.fftshift(v), np.fft.fftfreq(4, v[0])
np.random.RandomState(1).normal(v, w), np.random.default_rng(1).uniform(0, v, (2, 3)), np.random.default_rng(1).permutation(a)
np.random.RandomState(1).choice(v, 4), np.random.default_rng(1).exponential(v), np.random.default_rng(1).lognormal(v, w)
""".strip().splitlines()


@pytest.mark.parametrize("line", EXPRESSIONS, ids=lambda line: line[:40])
def test_expressions_match_numpy(line):
    f = eval(f"lambda np, a, v, w: [{line}]", {"numpy": numpy, "scipy": scipy})
    check(f, uniform(3, 3), uniform(3), uniform(3, seed=1))


def test_it_has_every_name_of_jax_numpy_that_numpy_has():
    for ours, theirs, real in [
        (anp, jnp, numpy),
        (anp.linalg, jnp.linalg, numpy.linalg),
        (anp.fft, jnp.fft, numpy.fft),
    ]:
        names = [name for name in dir(theirs) if name[0] != "_" and hasattr(real, name)]
        assert len(names) > 15 and [name for name in names if not hasattr(ours, name)] == []


def test_it_has_every_method_of_numpys_array_but_those_on_raw_bytes():
    missing = {name for name in dir(numpy.ndarray) if name[0] != "_"} - set(dir(anp.ndarray))
    assert missing <= {
        "byteswap",
        "ctypes",
        "data",
        "setfield",
        "itemset",
        "newbyteorder",
        "ptp",
        "tostring",
    }


def test_a_function_with_no_version_runs_on_values_and_refuses_what_is_recorded():
    x = anp.array([4.0, -1.0])
    assert anp.emath.sqrt(x).tolist() == [2, 1j]
    with at.Tape() as tape:
        tape.watch(x)
        assert isinstance(anp.kaiser(3, anp.array(2.0)), anp.ndarray)
        with pytest.raises(ValueError, match="kaiser has no differentiable version"):
            anp.kaiser(3, x[0])
        with pytest.raises(ValueError, match="j0 has no differentiable version"):
            scipy.special.j0(x)


@pytest.mark.parametrize(
    "f, error",
    [
        (lambda a: a[3], IndexError),
        (lambda a: a[0, -4], IndexError),
        (lambda a: a[[0, 3]], IndexError),
        (lambda a: a[anp.argmax(a) + 9], IndexError),
        (lambda a: a.__setitem__(a.argsort() + 1, 0), IndexError),
        (lambda a: anp.take(a, a.argsort() + 9), IndexError),
        (lambda a: a[0.5], IndexError),
        (lambda a: a.sum(2), numpy.exceptions.AxisError),
        (lambda a: a + a[0, :2], ValueError),
        (lambda a: a.__setitem__(0, a), ValueError),
        (lambda a: a[0].__iadd__(a), ValueError),
        (lambda a: a.diagonal().fill(0), ValueError),
        (lambda a: anp.array([a[0], a[0, 0]]), ValueError),
        (lambda a: a.__imul__(1j), TypeError),
        (lambda a: anp.arange(3).__iadd__(a[0]), TypeError),
        (lambda a: a[0, 0].__setitem__((), 1), TypeError),
        (lambda a: anp.linalg.inv(0 * a), numpy.linalg.LinAlgError),
        (lambda a: anp.linalg.solve(0 * a, a[0]), numpy.linalg.LinAlgError),
        (lambda a: anp.linalg.cholesky(-a), numpy.linalg.LinAlgError),
        (lambda a: anp.linalg.inv(a[:2]), numpy.linalg.LinAlgError),
    ],
)
def test_errors_are_numpys_and_lose_nothing(f, error):
    a = anp.array(uniform(3, 3))
    with pytest.raises(error):
        f(a)
    with at.Tape() as tape:
        tape.watch(a)
        with pytest.raises(error):
            f(a)
        total = anp.sum(a**2)
    numpy.testing.assert_allclose(tape.gradient(total, a), 2 * uniform(3, 3))


def test_float64_needs_no_flag_and_sets_none():
    x = anp.array([1 + 1e-12])
    gradient = at.grad(lambda x: anp.sum((x - 1) ** 2))(x)
    assert gradient.dtype == anp.float64 and gradient.item() == 2 * (x.item() - 1)
    assert jnp.zeros(1).dtype == at.zeros(1).dtype == numpy.float32


def test_scalar_types_are_dtypes_constructors_and_classes():
    total = anp.ones(2, anp.float32).sum()
    assert numpy.dtype(anp.float32) == total.dtype == anp.float32 == total.dtype.type
    assert (
        isinstance(total, anp.float32) and isinstance(total, anp.floating) and anp.isscalar(total)
    )
    assert not isinstance(total, anp.ndarray | anp.integer) and isinstance(
        numpy.ones(1), anp.ndarray
    )
    assert anp.issubdtype(total.dtype, anp.floating) and anp.finfo(anp.float32).eps == 2**-23
    assert anp.int32(2.5) == 2 and anp.float32([1, 2]).dtype == numpy.float32
    assert {total: 1}[2.0] == 1 and f"{total:.1f} {total}" == "2.0 2.0" and round(total) == 2


def test_random_numbers_are_numpys():
    def draws(np):
        np.random.seed(3)
        rng, x = np.random.default_rng(4), np.arange(6.0)
        np.random.shuffle(x)
        rng.shuffle(x.reshape(2, 3), axis=1)
        state = np.random.RandomState(5)
        return x, np.random.randn(2), rng.normal(size=3), rng.choice(5, 2), state.rand(2, 2)

    for ours, theirs in zip(draws(anp), draws(numpy), strict=True):
        assert type(ours) is anp.ndarray and ours.tolist() == theirs.tolist()


def test_pickles():
    rngs = anp.random.default_rng(0), anp.random.RandomState(0)
    things = anp.eye(2).T, anp.float32(2), anp.sin, anp.sum, anp.linalg.norm, anp.float64, at.sum
    loaded = pickle.loads(pickle.dumps((*things, *rngs)))
    assert [type(x) for x in loaded] == [type(x) for x in (*things, *rngs)]
    assert loaded[0].tolist() == [[1, 0], [0, 1]] and loaded[2:7] == things[2:]
    assert [rng.random() for rng in loaded[7:]] == [rng.random() for rng in rngs]
