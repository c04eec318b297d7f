import numpy as np
import pytest

import autotape.scipy as sp
from tests.scipy.against_scipy import recorded
from tests.scipy.same_call import check, check_formula, check_slope, noise

RULES = ["trapezoid", "cumulative_trapezoid", "simpson", "cumulative_simpson"]


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("count", [2, 5, 6])
def test_rules_by_samples_places_and_step(name, count):
    y, x = noise(count, 2), np.cumsum(noise(count) + 1.5)

    def by_places(sp, y, x):
        return getattr(sp.integrate, name)(y, x=x, axis=0)

    (check if count == 6 else check_slope)(by_places, y, x)
    check_slope(by_places, y, np.stack([x, x * x], 1))
    check_slope(lambda sp, y, dx: getattr(sp.integrate, name)(y, dx=dx), y.T, np.array(0.3))
    check_formula(by_places, y, x)


def test_initial_values_and_a_step_for_each_row():
    def call(sp, y, dx, initial):
        first = sp.integrate.cumulative_trapezoid(y, initial=0)
        return first, sp.integrate.cumulative_simpson(y, dx=dx, initial=initial)

    check_slope(call, noise(2, 4), noise(2, 1) + 2, noise(2, 1))
    check_formula(call, noise(2, 4), noise(2, 1) + 2, noise(2, 1))


@pytest.mark.parametrize("count", [2, 3, 17])
def test_romberg(count):
    check(lambda sp, y, dx: sp.integrate.romb(y, dx, 0), noise(count, 2), np.array(0.3))


def test_a_repeated_place_has_scipys_weights():
    x = np.array([0, 1, 1, 2, 2.5, 2.5])
    check_slope(lambda sp, y: sp.integrate.simpson(y, x=x), noise(6))
    check_slope(lambda sp, y: sp.integrate.simpson(y, x=x[:4]), noise(4))


def test_errors_are_scipys():
    with pytest.raises(ValueError, match="strictly increasing"):
        recorded(lambda x: sp.integrate.cumulative_simpson(x, x=x), -np.arange(4.0))
