"""`autotape.math` and `autotape.cmath` against Python's own modules."""

import cmath
import fractions
import itertools
import math
import pickle

import jax
import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp
from autotape.numpy._arrays.array import is_pythons
from autotape.numpy._arrays.python_numbers import as_complex, as_float

UNARY = """
acos acosh asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs gamma lgamma log
log10 log1p log2 radians sin sinh sqrt tan tanh
""".split()
BINARY = "atan2 copysign fmod hypot log nextafter pow remainder".split()
EXACT = "ceil floor frexp isfinite isinf isnan modf trunc ulp".split()
COMPLEX = """
acos acosh asin asinh atan atanh cos cosh exp log log10 phase polar sin sinh sqrt tan tanh
""".split()
EDGES = [0.0, -0.0, 1.0, -1.0, -2.5, 0.3, 1000.0, 1e300, math.inf, -math.inf, math.nan]


def outcome(function, *args):
    """Python's values for the result, or the class of the error."""
    try:
        result = function(*args)
    except (ValueError, OverflowError, ZeroDivisionError, TypeError) as error:
        return type(error)
    results = result if type(result) is tuple else (result,)
    assert all(is_pythons(y) for y in results if hasattr(y, "numpy"))
    return [y._number() if hasattr(y, "numpy") else y for y in results]


def recorded(function, *values, wrap=np.asarray):
    with at.Tape() as tape:
        operands = [anp.array(x)[()] if wrap is np.asarray else wrap(x) for x in values]
        for x in operands:
            tape.watch(x)
        return outcome(function, *operands)


def assert_same(actual, expected, note):
    if isinstance(expected, type) or isinstance(actual, type):
        assert actual is expected, note
        return
    assert list(map(type, actual)) == list(map(type, expected)), note
    for y, wanted in zip(actual, expected, strict=True):
        for a, b in ((y.real, wanted.real), (y.imag, wanted.imag)):
            is_near = a == b or math.isclose(a, b, rel_tol=1e-13, abs_tol=1e-300)
            is_alike = is_near and math.copysign(1, a) == math.copysign(1, b)
            assert is_alike or (a != a and b != b), (note, y, wanted)


def double(x):
    """A Tensor, which takes the general path in both cores."""
    with jax.enable_x64(True):
        return at.asarray(x, at.float64)


@pytest.mark.parametrize("real", [math, cmath])
def test_it_has_every_name(real):
    ours = getattr(at, real.__name__)
    assert ours.__all__ == [name for name in dir(real) if name[0] != "_"]
    assert ours.pi is real.pi and pickle.loads(pickle.dumps(ours.exp)) is ours.exp
    assert real.__name__ not in at.__all__


def test_plain_numbers_get_pythons_results():
    others = [3, True, 10**400, "1", 1j, None, np.float32(2), fractions.Fraction(7, 2), [1.0]]
    for name in UNARY + EXACT + ["fsum", "prod", "hypot"]:
        for x in EDGES + others:
            ours, theirs = (outcome(getattr(m, name), x) for m in (at.math, math))
            assert repr(ours) == repr(theirs), (name, x)
    assert type(at.math.exp(anp.float64(1))) is type(at.math.exp(at.asarray(1.0))) is float


@pytest.mark.parametrize("name", UNARY + EXACT)
def test_values_and_errors_of_one_operand(name):
    for x, wrap in itertools.product(EDGES, [np.asarray, double]):
        actual = recorded(getattr(at.math, name), x, wrap=wrap)
        assert_same(actual, outcome(getattr(math, name), x), (x, wrap))


@pytest.mark.parametrize("name", BINARY)
def test_values_and_errors_of_two_operands(name):
    for x, y in itertools.product([0.0, 1.0, -2.5, 1000.0, math.inf], repeat=2):
        for wrap in (np.asarray, double):
            actual = recorded(getattr(at.math, name), x, y, wrap=wrap)
            assert_same(actual, outcome(getattr(math, name), x, y), (x, y, wrap))


@pytest.mark.parametrize("name", COMPLEX)
def test_branch_cuts_and_signed_zeros(name):
    for parts in itertools.product([0.0, -0.0, 1.0, -2.0, 2.0, 1000.0], repeat=2):
        z = complex(*parts)
        assert_same(recorded(getattr(at.cmath, name), z), outcome(getattr(cmath, name), z), z)


FORMULAS = {
    **{name: lambda m, c, x, name=name: getattr(m, name)(x) for name in UNARY if name != "acosh"},
    **{f"{n} of two": lambda m, c, x, n=n: getattr(m, n)(3.1 * x, x * x) for n in BINARY},
    "sums": lambda m, c, x: m.fsum([1e100, x * x, -1e100]) * m.prod([x, 2, x], start=x),
    "norms": lambda m, c, x: m.hypot(x, 2, x * x) + m.dist([x, 1], [3, x * x]),
    "parts": lambda m, c, x: m.modf(5 * x)[0] * m.frexp(9 * x)[0] * m.ldexp(x, 3) * m.floor(9 * x),
    "complex": lambda m, c, x: abs(c.sqrt(c.rect(x, x) - 2) + c.log(x, 1j) + c.polar(x + 1j)[1]),
}
if hasattr(math, "fma"):
    FORMULAS["fused"] = lambda m, c, x: m.fma(x, x * x, x) * m.sumprod([x, 2], [x, x * x])


@pytest.mark.parametrize("name", FORMULAS)
def test_derivatives(name):
    def f(x):
        return FORMULAS[name](at.math, at.cmath, x)

    x, h = 0.7, 1e-4
    below, middle, above = (FORMULAS[name](math, cmath, x + k * h) for k in (-1, 0, 1))
    slope, curvature = (above - below) / (2 * h), (above - 2 * middle + below) / h**2
    x = anp.float64(x)
    assert float(at.grad(f)(x)) == pytest.approx(slope, rel=1e-6)
    assert float(at.jvp(f, (x,), (anp.float64(1),))[1]) == pytest.approx(slope, rel=1e-6)
    assert float(at.grad(at.grad(f))(x)) == pytest.approx(curvature, rel=1e-4, abs=1e-4)


def test_traced_and_batched():
    def f(x, m=at.math):
        y = m.fsum([m.exp(x), m.log(x, 2), m.hypot(x, 1)])
        return y * m.floor(x) + m.isfinite(x) + m.frexp(x)[0]

    xs = [1.5, 2.5]
    expected = [f(x, math) for x in xs]
    np.testing.assert_allclose(np.asarray(at.vmap(f)(anp.array(xs))), expected, rtol=1e-14)
    traced = at.function(f)
    np.testing.assert_allclose([float(traced(anp.float64(x))) for x in xs], expected, rtol=1e-14)


def test_a_float32_model_stays_float32():
    w = at.Variable(2.0)
    with at.Tape() as tape:
        y = at.ones(2) * at.math.sqrt(w) + at.math.exp(w * 1) * at.ones(2)
        loss = y.sum()
    assert type(y) is at.Tensor and y.dtype == at.float32
    gradient = tape.gradient(loss, w)
    assert gradient.dtype == at.float32
    assert gradient.item() == pytest.approx(2**-0.5 + 2 * math.exp(2))


class Quantity:
    def __init__(self, value):
        self.value = value

    def __float__(self):
        return self.value


def test_float_and_complex():
    def f(x):
        return at.math.sin(Quantity(x)) + as_float(Quantity(x)) * as_complex(1j * x, imag=x).imag

    assert float(at.grad(f)(anp.float64(0.5))) == pytest.approx(math.cos(0.5) + 2)
    for args in [(), ("1e3",), ("x",), (1j,), (None,), (Quantity(2.0),), (Quantity(1),), (1, 2)]:
        assert outcome(as_float, *args) == outcome(float, *args)
        assert outcome(as_complex, *args) == outcome(complex, *args)
    assert recorded(as_float, [1.0, 2.0]) is recorded(lambda z: as_float(as_complex(z)), 1j)
    assert recorded(lambda x: as_complex("1", x), 1.0) is TypeError


@pytest.mark.parametrize("wrap", [np.asarray, double])
def test_results_act_as_pythons_numbers(wrap):
    uses = [
        round, abs, int, lambda x: round(x, 2), lambda x: divmod(x, -0.25), lambda x: divmod(2, x),
        lambda x: (pow(x, 2), (-x) ** 0.5, x % -0.5, x // 0.1, x.real, x.imag, x.conjugate()),
        lambda x: (sum([x, x]), min(x, 1), max(x, 0.5), x.is_integer(), (x > 0) + (x > 0)),
        lambda x: ((z := x + 2j).real, z.imag, z.conjugate(), abs(z), z == z),
        lambda x: f"{x} {x!r} {x:.2e}" == "0.615 0.615 6.15e-01",
    ]  # fmt: skip
    for number, use in enumerate(uses):
        actual = recorded(lambda x, use=use: use(as_float(x)), 0.615, wrap=wrap)
        assert_same(actual, outcome(use, 0.615), number)


def test_solvers_replay_functions_that_use_it():
    from autotape.scipy.integrate import quad

    calls = []

    def integrand(t, a):
        calls.append(t)
        return at.math.exp(a * as_float(t)) * at.math.sqrt(at.math.pow(a, 2))

    gradient = at.grad(lambda a: quad(integrand, 0, 1, (a,))[0])(anp.float64(0.5))
    assert float(gradient) == pytest.approx(math.exp(0.5))
    assert len(calls) < 2 * 21  # QUADPACK itself calls it 21 times.
