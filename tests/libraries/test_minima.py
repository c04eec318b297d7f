"""Searches for a minimum. Their finite differences are noisy, so the slopes come from calculus."""

import textwrap

import numpy as np
import pytest

import autotape as at

HEADER = "import math\nimport numpy as np\nR = (math.sqrt(5) - 1) / 2\n"
SEARCHES = {
    "golden sections": """
        def search(g, a, b):
            while abs(b - a) > 1e-9:
                c, d = b - R * (b - a), a + R * (b - a)
                if g(c) < g(d): b = d
                else: a = c
            return (a + b) / 2
    """,
    "golden sections that reuse a value": """
        def search(g, a, b):
            c, d = b - R * (b - a), a + R * (b - a)
            gc, gd = g(c), g(d)
            for _ in range(100):
                if gc < gd:
                    b, d, gd = d, c, gc
                    c = b - R * (b - a)
                    gc = g(c)
                else:
                    a, c, gc = c, d, gd
                    d = a + R * (b - a)
                    gd = g(d)
                if abs(b - a) < 1e-7: return c
    """,
    "thirds, by recursion": """
        def search(g, a, b):
            if abs(b - a) < 1e-9: return (a + b) / 2
            c, d = (2 * a + b) / 3, (a + 2 * b) / 3
            if g(c) > g(d): return search(g, c, b)
            else: return search(g, a, d)
    """,
    "a difference of two values": """
        def search(g, a, b):
            while b - a > 1e-9:
                c, d = (2 * a + b) / 3, (a + 2 * b) / 3
                if g(c) - g(d) > 0: a = c
                else: b = d
            return a
    """,
    "Fibonacci's numbers": """
        def search(g, a, b):
            numbers = [1, 1]
            while len(numbers) < 40: numbers.append(numbers[-1] + numbers[-2])
            for n in range(39, 2, -1):
                c, d = (a + numbers[n - k] / numbers[n] * (b - a) for k in (2, 1))
                if g(c) < g(d): b = d
                else: a = c
            return a
    """,
    "two points beside the middle": """
        def search(g, a, b):
            while b - a > 1e-8:
                middle, step = (a + b) / 2, (b - a) / 1000
                if g(middle - step) < g(middle + step): b = middle + step
                else: a = middle - step
            return a
    """,
    "masks": """
        def search(g, a, b):
            for _ in range(45):
                c, d = b - R * (b - a), a + R * (b - a)
                left = g(c) < g(d)
                a, b = np.where(left, a, c), np.where(left, d, b)
            return a
    """,
}


@pytest.fixture(params=SEARCHES.values(), ids=SEARCHES)
def search(hooked, request):
    return hooked(HEADER + textwrap.dedent(request.param)).search


def cost(x):
    """Its minimum is at log(x)."""
    return lambda y: np.exp(y) - x * y


@pytest.mark.parametrize("x", [1.7, 2.0, 9.3])
def test_the_place_of_a_minimum_has_its_slope(search, x):
    def place(x):
        return search(cost(x), 0, 1 + x / 2)

    value, slope = at.value_and_grad(place)(x)
    assert float(value) == place(x)
    assert float(slope) == pytest.approx(1 / x, 1e-5)
    assert float(at.jvp(place, (x,), (1.0,))[1]) == pytest.approx(1 / x, 1e-5)


def test_the_least_value_has_its_slope(search):
    slope = at.grad(lambda x: cost(x)(search(cost(x), 0.0, 3.0)))(1.7)
    assert float(slope) == pytest.approx(-np.log(1.7), 1e-6)


def test_a_minimum_at_an_end_moves_with_that_end(search):
    assert float(at.grad(lambda x: search(cost(x), x, 4.0))(1.7)) == pytest.approx(1, 1e-6)


def test_a_second_derivative_converges_too(search):
    curvature = at.grad(at.grad(lambda x: search(cost(x), 0.0, 3.0)))(1.7)
    assert float(curvature) == pytest.approx(-1 / 1.7**2, 1e-4)


def test_a_minimum_at_a_kink_is_right_or_refused(search):
    def place(x):
        return search(lambda y: np.maximum(3 * (x - y), y - x) + 0.1 * (y - 2 * x) ** 2, 0.0, 3.0)

    for x in np.linspace(0.6, 2, 7):
        try:
            assert float(at.grad(place)(x)) == pytest.approx(1, 1e-5)
        except at.errors.CutGradientError as error:
            assert "minimize_scalar" in str(error)


def test_each_element_has_its_own_minimum(hooked):
    search = hooked(HEADER + textwrap.dedent(SEARCHES["masks"])).search
    x = np.array([1.7, 0.5, 9.3, 100])
    slopes = at.jacobian(lambda x: search(cost(x), np.zeros(4), np.full(4, 3.0)))(x)
    np.testing.assert_allclose(slopes, np.diag([1 / 1.7, 0, 1 / 9.3, 0]), 1e-5)
