import math

import numpy
import pytest
import scipy.integrate
import scipy.special

import autotape as at
import autotape.numpy as np
from autotape.scipy.integrate import quad
from tests.scipy.derivatives import check


def quarter_period(angle):
    return quad(lambda x: (2 * np.cos(x) - 2 * np.cos(angle)) ** -0.5, 0, angle)[0]


INTEGRALS = {
    "limits": (
        lambda p: quad(lambda x, k: np.exp(k * x), p[0], p[0] * p[1], args=p[1])[0],
        lambda p: (numpy.exp(p[0] * p[1] ** 2) - numpy.exp(p[0] * p[1])) / p[1],
    ),
    "infinite": (
        lambda p: quad(lambda x: np.exp(-p[0] * x * x), -np.inf, p[1])[0],
        lambda p: (math.pi / p[0]) ** 0.5 * scipy.special.ndtr(p[1] * (2 * p[0]) ** 0.5),
    ),
    "singular": (lambda p: quad(lambda x: x ** -p[0], 0, 1)[0], lambda p: 1 / (1 - p[0])),
    "singular where floats are coarse": (
        lambda p: quad(lambda x: (1 - x) ** (-1.5 * p[0]), 0, 1)[0],
        lambda p: 1 / (1 - 1.5 * p[0]),
    ),
    "singular inside": (
        lambda p: quad(lambda x: p[0] * abs(x - 1) ** -0.9, 0, 2, points=[1])[0],
        lambda p: 20 * p[0],
    ),
    "a square root at a moving limit": (
        lambda p: quad(lambda x: np.sqrt(p[1] ** 2 - x * x), 0, p[1])[0],
        lambda p: math.pi * p[1] ** 2 / 4,
    ),
    "singular at a moving limit": (
        lambda p: quarter_period(p[1]),
        lambda p: scipy.special.ellipk(math.sin(p[1] / 2) ** 2),
    ),
    "a tail that overflows": (
        lambda p: quad(lambda x: np.exp(-p[0] * np.expm1(p[1] * x)), 0, np.inf)[0],
        lambda p: math.exp(p[0]) * scipy.special.exp1(p[0]) / p[1],
    ),
    "zero where its derivative is not": (
        lambda p: quad(lambda x: (p[0] - 0.5) * np.cos(20 * x), 0, 3)[0],
        lambda p: (p[0] - 0.5) * math.sin(60) / 20,
    ),
    "weighted": (
        lambda p: quad(lambda x: np.exp(-p[1] * x), 0, np.inf, weight="cos", wvar=2)[0],
        lambda p: p[1] / (p[1] ** 2 + 4),
    ),
    "complex": (
        lambda p: quad(lambda x: np.exp(1j * p[0] * x), 0, p[1], complex_func=True)[0].imag,
        lambda p: (1 - math.cos(p[0] * p[1])) / p[0],
    ),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", INTEGRALS)
def test_derivatives_are_those_of_the_closed_form(name):
    check(*INTEGRALS[name], [0.5, 1.5], second=name in ("limits", "complex"))


def test_by_a_parameter_in_large_units():
    def f(n):
        return quad(lambda x: 1 / (1e-16 * n + x**2), -1, 1)[0]

    expected = -1e-16 * (math.atan(100) / 1e-6 + 1 / (1e-4 * 1.0001))
    assert at.grad(f)(np.float64(1e12)).item() == pytest.approx(expected, rel=1e-6, abs=0)


def test_a_batch_is_refused():
    with pytest.raises(at.errors.UnimplementedError, match="batched"):
        at.grad(lambda k: at.vmap(lambda a: quad(lambda x: a * x, 0, 1)[0])(k).sum())(np.ones(1))


def test_nested():
    def f(a):
        return quad(lambda x: quad(lambda y: a * x * y, 0, x)[0], 0, a)[0]

    assert np.isclose(at.grad(f)(2.0), 5 * 2**4 / 8)


def test_a_variable_and_a_tiny_seed():
    k = at.Variable(2.0)
    with at.Tape() as tape:
        loss = 1e-20 * quad(lambda x: np.cos(k * 9 * x), 0, 1)[0]
    k.assign(5.0)
    expected = math.cos(18) / 2 - math.sin(18) / 36
    assert np.isclose(tape.gradient(loss, k) * 1e20, expected)


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda a: quad(lambda x: a / x, 0, 1), "did not converge"),
        (lambda a: quad(lambda x: (2 - x) ** -0.5, 0, a), "not finite at a limit"),
        (lambda a: quad(lambda x: x, 0, 3, weight="cos", wvar=a), "must be constants"),
        (lambda a: quad(lambda x: np.sqrt((a - 2) / x**2 + 1), 0, 1), "integral of a derivative"),
        (lambda a: quad(lambda x: np.log(abs(x - a)), 0, 3, points=[a]), "singularity at 2 "),
        (lambda a: quad(lambda x: 1e6 + np.log((x - a) ** 2), 0, 3.1), "singularity at 2 "),
        (lambda a: quad(lambda x: np.tanh(1e11 * (x - a)), 0, 3), "very steep step"),
    ],
)
def test_refusals(f, reason):
    with pytest.raises(at.errors.FailedPreconditionError, match=reason):
        at.grad(lambda a: f(a)[0])(np.float64(2))


def test_a_failure_warns_as_in_scipy():
    with pytest.warns(scipy.integrate.IntegrationWarning):
        at.vjp(lambda a: quad(lambda x: a / x, 0, 1)[0], np.float64(2))
