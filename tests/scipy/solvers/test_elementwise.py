"""Arrays of independent problems, against their solutions in closed form."""

import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp
from autotape.scipy import optimize

pytest.importorskip("scipy.optimize.elementwise")
from autotape.scipy.optimize import elementwise  # noqa: E402

P = np.linspace(1, 4, 50)


def residual(x, p):
    return x * x - p


def bracketed(p):
    bracket = elementwise.bracket_root(residual, 0.0, xmin=0.0, args=(p,)).bracket
    return elementwise.find_root(residual, bracket, args=(p,)).x


def least(p):
    result = elementwise.find_minimum(lambda x, p: x + p / x, (0.1, 1.5, 9), args=(p,))
    return result.f_x - result.x


@pytest.mark.parametrize(
    "root", [bracketed, least, lambda p: optimize.newton(residual, np.ones(p.shape), args=(p,))]
)
def test_square_roots(root):
    slopes = at.grad(lambda p: root(p).sum())(anp.array(P))
    np.testing.assert_allclose(slopes, 0.5 / np.sqrt(P), rtol=1e-6)


def test_a_scalar_that_the_function_closes_over():
    def root(p):
        return elementwise.find_root(lambda x: x * x - p, (0, p)).x

    assert float(at.grad(at.grad(root))(anp.float64(4))) == pytest.approx(-1 / 32)


def test_many_coupled_equations_are_not_taken_for_independent():
    def total(p):
        return optimize.root(lambda x: 3 * x + np.roll(x, 1) - p, P, method="lm").x[0]

    matrix = 3 * np.eye(len(P)) + np.roll(np.eye(len(P)), 1, 0)
    np.testing.assert_allclose(at.grad(total)(anp.array(P)), np.linalg.inv(matrix)[0], atol=1e-12)


def test_what_did_not_converge_has_no_derivative():
    with pytest.raises(at.errors.FailedPreconditionError, match="did not converge"):
        at.grad(lambda p: elementwise.find_root(residual, (0, 1.5), args=(p,)).x.sum())(P)
