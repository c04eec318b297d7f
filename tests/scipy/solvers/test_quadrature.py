import math

import numpy
import pytest
import scipy.integrate
import scipy.special

import autotape as at
import autotape.numpy as np
from autotape.scipy.integrate import quad
from tests.scipy.derivatives import check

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


@pytest.mark.parametrize("name", INTEGRALS)
def test_derivatives_are_those_of_the_closed_form(name):
    check(*INTEGRALS[name], [0.5, 1.5], second=name in ("limits", "complex"))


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
        (lambda a: quad(lambda x: (a - x) ** -0.5, 0, a), "not finite at a limit"),
        (lambda a: quad(lambda x: x * (x < a), 0, 3, points=[a]), "must be constants"),
        (lambda a: quad(lambda x: np.sqrt((a - 2) / x**2 + 1), 0, 1), "integral of a derivative"),
    ],
)
def test_refusals(f, reason):
    with pytest.raises(at.errors.FailedPreconditionError, match=reason):
        at.grad(lambda a: f(a)[0])(np.float64(2))


def test_a_failure_warns_as_in_scipy():
    with pytest.warns(scipy.integrate.IntegrationWarning):
        at.vjp(lambda a: quad(lambda x: a / x, 0, 1)[0], np.float64(2))


def test_a_moving_kink_has_a_first_derivative_and_a_moving_jump_has_none():
    def ramp(a):
        return quad(lambda x: np.maximum(x - a, 0), 0, 1)[0]

    assert np.isclose(at.grad(ramp)(0.25), -0.75)
    rectified = at.grad(lambda a: quad(lambda x: at.nn.relu(x - a), 0, 1)[0])
    for f in (at.grad(ramp), rectified, lambda a: quad(lambda x: x * (x < a), 0, 1)[0]):
        with pytest.raises(at.errors.FailedPreconditionError, match="jumps at 0.25"):
            at.grad(f)(np.float64(0.25))
