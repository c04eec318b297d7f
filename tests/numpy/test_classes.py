"""Subclasses of ndarray, matrices, masked arrays, polynomials and emath, against NumPy's own."""

# ruff: noqa: E501
import copy
import importlib
import pickle

import numpy
import pytest

import autotape as at
import autotape.numpy as anp
from autotape.numpy._arrays.counterparts import class_for
from autotape.numpy._arrays.stand_ins import StandIn, stand_in_for
from autotape.numpy._arrays.subclasses import base_method, super_of
from tests.numpy.compare import uniform

pytestmark = [
    pytest.mark.filterwarnings("ignore:the matrix subclass:PendingDeprecationWarning"),
    pytest.mark.filterwarnings("ignore:(invalid value|divide by zero):RuntimeWarning"),
]
SERIES = numpy.polynomial.Polynomial.__base__


class Tagged(numpy.ndarray):
    def __array_finalize__(self, source):
        self.tag = "derived" if hasattr(source, "tag") else "viewed"

    @property
    def length(self):
        return numpy.sqrt((self * self).sum())


class Cyclic(Tagged):
    __array_priority__ = 3

    def __getitem__(self, index):
        return super().__getitem__(index % len(self) if isinstance(index, int) else index)

    def __mul__(self, other):
        return super().__mul__(other) + 1


class Logged(numpy.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        inputs = [x.view(numpy.ndarray) if isinstance(x, Logged) else x for x in inputs]
        result = super().__array_ufunc__(ufunc, method, *inputs, **kwargs)[...].view(Logged)
        result.tag = ufunc.__name__, method
        return result

    def __array_function__(self, function, types, args, kwargs):
        if function is numpy.flip:
            return 2 * args[0]
        return super().__array_function__(function, types, args, kwargs)


class Buffered(numpy.ndarray):
    def __new__(cls, values):
        return super().__new__(cls, (2,), buffer=values, offset=8)


def parts(y):
    """Its class and attributes, and the arrays of numbers in it."""
    if isinstance(y, tuple | list):
        inner = list(map(parts, y))
        return [kind for kind, _ in inner], [x for _, arrays in inner for x in arrays]
    cls = y._stands_for if isinstance(y, StandIn) else type(y)
    if y is numpy.ma.masked or y is None:
        return repr(y), []
    if issubclass(cls, numpy.ma.MaskedArray):
        return (cls, numpy.ma.getmaskarray(y).tolist()), [y.filled(0)]
    if issubclass(cls, SERIES):
        return cls, [y.coef, y.domain, y.window]
    if cls is numpy.poly1d:
        return cls, [y.coeffs]
    if issubclass(cls, numpy.ndarray) and cls is not numpy.ndarray:
        return (cls, getattr(y, "tag", None)), [y.view(numpy.ndarray)]
    return "plain", [y]


def total(np, arrays):
    flat = np.concatenate([np.ravel(x) for x in (*arrays, 0.0)])
    return np.sum(numpy.cos(numpy.arange(flat.size)) * (flat.real + 0.5 * flat.imag))


def check(source):
    """Classes, masks, values and dtypes against NumPy's, and a slope against its differences."""
    inputs = [uniform(3), uniform(3, seed=1), uniform(3, 3) + numpy.eye(3)]
    steps = [uniform(*x.shape, seed=2) - 0.7 for x in inputs]
    *statements, expression = source.split("; ")

    def run(np, v, w, a):
        names = dict(globals(), np=np, ma=np.ma, P=np.polynomial, v=v * 1, w=w * 1, a=a * 1)
        names["m"] = np.ma.masked_where(numpy.eye(3, k=1) + numpy.eye(3, k=-2) > 0, a)
        exec("; ".join(statements), names)
        return parts(eval(expression, names))

    def loss(*inputs):
        kinds, arrays = run(anp, *inputs)
        found.extend([kinds, [anp.asarray(x).numpy() for x in arrays]])
        return total(anp, arrays) + 0 * inputs[0][0]

    def moved(by):
        return total(
            numpy, run(numpy, *(x + by * s for x, s in zip(inputs, steps, strict=True)))[1]
        )

    found = []
    kinds, arrays = run(numpy, *inputs)
    gradients = at.grad(loss, (0, 1, 2))(*map(anp.array, inputs))
    assert found[0] == kinds
    for ours, theirs in zip(found[1], map(numpy.asarray, arrays), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        numpy.testing.assert_allclose(
            ours, theirs, 1e-6 if ours.dtype.char in "fF" else 1e-9, 1e-11
        )
    if not any(x.dtype.char in "fF" for x in found[1]):
        slope = sum(numpy.sum(g.numpy() * s) for g, s in zip(gradients, steps, strict=True))
        numpy.testing.assert_allclose(slope, (moved(1e-6) - moved(-1e-6)) / 2e-6, 1e-5, 1e-6)


REAL_MATRIX = numpy.arange(9.0).reshape(3, 3).view(numpy.matrix)
REAL_MASKED = numpy.ma.array([1.0, numpy.nan, 3], mask=[0, 1, 0])
REAL_CYCLIC = numpy.arange(3.0).view(Cyclic)
REAL_SERIES = numpy.polynomial.Chebyshev([1, 2, 3], [0, 2])

CASES = """
e = np.emath; e.sqrt(v), e.sqrt(-v), e.log(v - 0.7), e.log2(-v), e.log10(-v), e.logn(w, -v), e.power(-v, w)
e = np.lib.scimath; e.arcsin(v / 2), e.arcsin(3 * v + 0.1j), e.arccos(v + 1), e.arcsin(v[0] + 1), e.arctanh(v + 1)
np.emath.sqrt(-v.astype(np.float32)), numpy.emath.sqrt(-v)
t = v.view(Tagged); t, t + 1, 2 * t, w - t, t / w, -t, np.sin(t), numpy.exp(t), t[1:], t[0], t[[0, 2]], t > 0.5, t.length
t = a.view(Tagged); t.T, t.sum(), t.mean(0), t.cumsum(), t.copy(), t.reshape(-1), t.trace(), t @ v, t.dot(w), t.argmax(0), t.real
t = a.view(Tagged); np.concatenate([t, a]), np.where(t > 1, t, 0), np.linalg.inv(t), np.linalg.norm(t), np.diff(t), np.sum(t, 0)
t = v.view(Tagged); np.asarray(t), np.array(t), np.asanyarray(t), np.array(t, subok=True), np.zeros_like(t), np.cross(t, w), list(t)
t = v.view(Tagged); t[0] = w[1]; t *= w; t[1:] += 1; np.add(t, w, out=t); w += t; v, t, w
t = v.view(Tagged); np.add.reduce(t), np.multiply.outer(t, w), divmod(t, 0.3), copy.copy(t), np.float64(2) * t, w[0] * t
c = v.view(Cyclic); c[4], c * w, w * c, c.length, c + v.view(Tagged), v.view(Tagged) + c, np.sum(c), np.sort(c), np.stack([c, c])
REAL_CYCLIC * v, v * REAL_CYCLIC, v + REAL_CYCLIC, np.hypot(v, REAL_CYCLIC), np.dot(a, REAL_CYCLIC)
g = v.view(Logged); g + w, w * g, np.sin(g), numpy.cos(g), g.sum(), np.flip(g), np.roll(g, 1), g.cumsum()
b = (Buffered if np is numpy else class_for(Buffered))(v); b[0] = w[0] * w[1]; b, v
A = np.matrix(a); A * A, A**2, A**-1, A.I, A.T, A.H, A.A, A.A1, 2 * A, A * v[0], v[0] * A, v * A, a * A, A * a, A + 1, A @ A
A = np.asmatrix(a); A[0], A[:, 1], A[1, 2], A.sum(), A.sum(0), A.mean(1), A.max(0), A.std(), A.argmax(1), A.ravel(), A.tolist(), list(A)
A = np.matrix(a); np.multiply(A, A), np.dot(A, v), np.linalg.solve(A, A[:, 0]), np.sum(A, 1), np.trace(A), np.diag(A), np.kron(A, A), np.vstack([A, v])
A = np.matrix(np.zeros((2, 2))); B = np.matrix([[1.0, 2], [3, 4]]); A[0, 1] = v[0]; B[1] = w[:2]; A *= B; A += B; A, B
A = np.asmatrix(a); A[0] = v; a, np.matrix([[v[0], 1], [2, w[0]]]), np.matrix(v), np.bmat([[A, a], [a, A]]), np.bmat("A, a", {"A": A}, {"a": a})
R = REAL_MATRIX; R * a, a * R, v * R, R * v[0], v[0] * R, R + a, a - R, R @ a, np.matrix(a) * R, R * np.matrix(a), np.dot(R, a), np.matrix(R) * a
m, m + 1, v * m, m / v, 1 / m, m**2, 2**m, -m, abs(m), m - m.T, m > 0.8, m == m, a < m, v[0] * m
ma.masked_less(v, 0.6), ma.masked_inside(a, 0.4, 0.9), ma.masked_invalid(np.log(a - 0.7)), ma.array(v, mask=[0, 1, 0]), ma.masked_values(v, 9)
m.filled(v[0]), m.compressed(), m.count(), m.count(0), ma.getdata(m), ma.getmask(m), ma.getmaskarray(v), ma.filled(m, 2), m.tolist()
np.log(m - 0.7), np.sqrt(m - 0.7), ma.log(a - 0.7), ma.sqrt(a - 0.7), ma.arcsin(a), np.exp(m), np.divide(a, m * [0, 1, 1]), ma.divide(v, w * [0, 1, 1]), ma.power(v - 0.7, 0.5)
m.sum(), m.sum(0), m.mean(), m.mean(1), m.std(), m.var(0), m.min(), m.max(1), m.prod(0), m.cumsum(1), m.argmin(), m.any(), m.anom(), ma.array(v).mean(), ma.array(v).std()
np.sum(m), np.mean(m, 0), np.std(m), np.max(m), np.average(m), np.diff(m), np.sort(m), np.clip(m, 0.5, 1), np.concatenate([m, a]), np.where(a > 1, m, 0), np.transpose(m)
ma.average(m, 1, v), ma.average(m), ma.median(m), ma.median(m, 0), ma.dot(m, a), m.dot(v), ma.maximum(m, v), ma.add.reduce(m), ma.cov(m)
ma.where(a > 1, m, v), ma.where(v > 0.6, v, ma.masked), ma.concatenate([m, a]), ma.vstack([m, v]), ma.outer(m[0], w), m.ravel(), m.reshape(1, 9), m.copy()
m[0, 1], m[0, 0], m[0], m[:, [0, 1]], m[a > 0.8], m[m > 0.8], m[0, 1:2].sum(), v[0] + ma.masked, ma.masked * v, list(m[0])
m[0, 1] = v[0]; m[1, 1] = ma.masked; m[2] += w; m *= v; m /= w; m[:, 0][0] = w[2]; m
z = ma.zeros(3); z[0] = v[1]; z[1] = ma.masked; y = ma.masked_all(3); y[2] = w[0]; z, y, ma.array([v[0], w[1]], mask=[1, 0])
R = REAL_MASKED; R * v, v * R, R + v[0], v / R, R / v, R > v, (v * R).sum(), np.add(v, R), m + R, R - m, ma.dot(R, v)
p = np.poly1d(v); p(w), p(2.0), p * p, p + w, p - 1, 2 * p, p / 2, p**2, p.deriv(), p.integ(), p(p), p[1], np.polyval(p, w), np.polyder(p), np.polyadd(p, w), np.asarray(p)
np.poly1d(v, True), np.poly1d([1, 2, 3])(v), np.poly1d(np.polyfit(v, w, 1))(a), np.sort(np.poly1d(v * [1, 9, 1]).roots)
p = P.Polynomial(v, [0, 2 + w[0]]); p(a), p(0.3), p + p, p * p, p - w[0], w[0] * p, p / 2, p**2, p.deriv(), p.integ(2, [w[1], 1]), p.convert(), p.copy()
p = P.Legendre(v); p.convert(kind=P.Hermite), p(p), p // P.Legendre(w[:2]), P.Chebyshev.cast(p), P.Laguerre.fromroots(v).roots(), P.HermiteE([1, 2, 3])(w)
P.Chebyshev.fit(a.ravel(), np.sin(a.ravel()), 2), P.Polynomial.fit(v, w, 1).convert(), P.Polynomial.basis(2)(v)
q = P.Chebyshev(v, [0, 2]); REAL_SERIES + q, q * REAL_SERIES, REAL_SERIES - q, REAL_SERIES * v[0]
"""
FAMILY = """
{0}val(w, v), {0}val(v[0], a), {0}val2d(v, w, a), {0}der(v), {0}int(v, 1, w[0], w[1]), {0}mul(v, w), {0}add(v, w[:2]), {0}sub(v, w)
{0}fit(v, w, 1), {0}vander(v, 2), {0}roots({0}fromroots(v)), {0}div(v, w[:2]), {0}line(v[0], v[1]), {0}mulx(v[:1]), {0}int(v[:1], 2)
"""
FAMILIES = {
    "polynomial": "poly", "chebyshev": "cheb", "legendre": "leg", "laguerre": "lag",
    "hermite": "herm", "hermite_e": "herme",
}  # fmt: skip


@pytest.mark.parametrize("source", CASES.strip().splitlines())
def test_it_means_what_numpy_means(source):
    check(source)


@pytest.mark.parametrize(("module", "prefix"), FAMILIES.items())
def test_a_family_of_polynomials(module, prefix):
    calls = ", ".join(FAMILY.format(f"f.{prefix}").strip().splitlines())
    conversions = "" if prefix == "poly" else f", f.{prefix}2poly(v), f.poly2{prefix}(v)"
    check(f"f = P.{module}; {calls}{conversions}")


@pytest.mark.parametrize(
    "source",
    [
        "P.legendre.legmul(z, v), P.hermite.hermint(z[:1], 2), P.laguerre.lagmulx(z[:1])",
        "P.chebyshev.chebline(v[0], z[0]), P.polynomial.polyadd(z, z), np.poly1d(z).coeffs",
    ],
)
def test_a_coefficient_that_is_zero_keeps_its_gradient(source):
    def loss(z, np=anp):
        names = {"np": np, "P": np.polynomial, "z": z, "v": uniform(3)}
        return total(np, eval(source, names))

    steps = 1e-6 * numpy.eye(3) + 1e-9
    slopes = [(loss(step, numpy) - loss(-step, numpy)) / 2e-6 for step in steps]
    numpy.testing.assert_allclose(at.grad(loss)(anp.zeros(3)), slopes, atol=0.02)


def test_a_masked_element_passes_zero_through_nan_and_inf():
    def loss(x):
        return anp.ma.masked_invalid(anp.sqrt(x) / x).mean() + anp.ma.log(x).sum()

    assert at.grad(loss)(numpy.array([-1.0, 0, 4, numpy.nan])).tolist() == [0, 0, 3 / 16, 0]


def test_while_nothing_records_they_are_numpys_own():
    x = anp.arange(4.0)
    masked, matrix = anp.ma.masked_less(x, 1), anp.asmatrix(x)
    assert (type(masked), type(matrix)) == (numpy.ma.MaskedArray, numpy.matrix)
    assert isinstance(masked, anp.ma.MaskedArray) and isinstance(matrix, anp.matrix)
    assert anp.ma.masked is numpy.ma.masked and anp.ma.MaskError is numpy.ma.MaskError
    matrix[0, 1] = 7
    assert x[1] == 7


def test_a_tape_takes_stand_ins_as_targets_and_sources():
    x = anp.array([1.0, 2])
    with at.GradientTape() as tape:
        source = x.view(Tagged)
        tape.watch(source)
        target = (source * x).sum()
    assert isinstance(target, Tagged) and isinstance(target, anp.ndarray)
    assert tape.gradient(target, source).tolist() == [2, 4]
    assert at.grad(lambda x: x.view(Cyclic).sum())(numpy.ones(2)).tolist() == [1, 1]
    assert at.grad(lambda x: at.sum(at.square(x.view(Tagged))))(x).tolist() == [2, 4]


def test_a_subclass_of_autotapes_ndarray():
    class Position(anp.ndarray):
        def __new__(cls, values, unit):
            return anp.asarray(values).view(cls)

        def __init__(self, values, unit):
            self.unit = unit

        def __array_finalize__(self, source):
            self.unit = getattr(source, "unit", None)

        def __neg__(self):
            return super().__neg__() * 2

    def loss(x):
        p = anp.roll(-Position(x, "m")[1:], 1)
        assert (
            type(p) is Position
            and p.unit == "m"
            and type(anp.linalg.inv(p * anp.eye(2))) is Position
        )
        return p[0]

    assert at.grad(loss)(numpy.ones(3)).tolist() == [0, 0, -2]
    assert repr(Position([1, 2], "m")) == "Position([1, 2])"


def test_what_a_hook_needs():
    x = anp.array([1.0, 2])
    cyclic = class_for(Cyclic)(2, buffer=x)
    assert super_of(Cyclic, cyclic).__mul__(3).tolist() == [3, 6]
    assert base_method("__mul__")(cyclic, 3).tolist() == [3, 6]
    assert super_of(Cyclic, Cyclic).__new__(Cyclic, 3)._stands_for is Cyclic
    assert type(cyclic._exported()) is Cyclic
    assert at.grad(stand_in_for(REAL_SERIES))(0.5) == pytest.approx(REAL_SERIES.deriv()(0.5))


def test_they_print_copy_and_pickle_as_numpys_do():
    def made(np, x):
        return np.matrix(x), np.ma.masked_less(x, 2), np.poly1d(x), np.polynomial.Legendre(x)

    x = anp.array([1.0, 2])
    with at.GradientTape() as tape:
        tape.watch(x)
        ours = copy.deepcopy(made(anp, x))
        for each in ours:
            with pytest.raises(at.errors.AutotapeError, match="pickled"):
                pickle.dumps(each)
    for each, wanted in zip(ours, made(numpy, x.numpy()), strict=True):
        assert (repr(each), str(each)) == (repr(wanted), str(wanted))
        assert type(pickle.loads(pickle.dumps(each))) is type(wanted)


def test_they_can_be_traced():
    def f(np, a):
        series = np.polynomial.Legendre(a[0])
        return (
            (np.matrix(a).I * np.matrix(a).T).sum() + np.sum(a.view(Tagged))[()] + series(a[1, 1])
        )

    a = uniform(2, 2)
    assert at.function(lambda a: f(anp, a))(anp.array(a)).item() == pytest.approx(
        f(numpy, a).item()
    )


class Initialised(numpy.ndarray):
    def __init__(self, *args):
        self.ready = True


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.view(Initialised), "__init__"),
        (lambda x: at.sin(anp.ma.masked_less(x, 1)), "mask"),
        (lambda x: anp.polynomial.polynomial.polyroots(x[::-1]), "last coefficient"),
        (lambda x: stand_in_for(REAL_CYCLIC).__setitem__(0, x[0]), "shares the memory"),
        (lambda x: numpy.asarray(x.view(Tagged)), "cut"),
        (lambda x: float(anp.ma.array(x[1:2])), "gradient"),
        (REAL_SERIES, "cut"),
    ],
)
def test_what_would_lose_its_meaning_raises(function, message):
    with pytest.raises((at.errors.AutotapeError, TypeError), match=message):
        at.grad(function)(numpy.arange(3.0))


@pytest.mark.parametrize("name", ["ma", "ma.extras", "polynomial.legendre", "lib.scimath", "emath"])
def test_submodules_can_be_imported(name):
    assert importlib.import_module(f"autotape.numpy.{name}").__all__
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module(f"autotape.numpy.{name}.missing")
