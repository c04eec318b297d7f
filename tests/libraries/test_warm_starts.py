"""Each solves y = cos(y) * x from a guess."""

import textwrap

import numpy as np
import pytest
from scipy.optimize import brentq

import autotape as at
from tests.libraries.differences import assert_differentiates

HEADER = """
import math
import numpy as np
def f(y, x): return y - np.cos(y) * x
def df(y, x): return 1 + np.sin(y) * x
"""
SOLVERS = {
    "Newton's, by its residual": """
        def solve(x, y):
            while abs(f(y, x)) > 1e-10:
                y = y - f(y, x) / df(y, x)
            return y
    """,
    "Newton's, with a history": """
        def solve(x, y):
            steps = []
            while len(steps) < 50:
                step = f(y, x) / df(y, x)
                steps.append(step)
                y = y - step
                if 1e-10 > abs(step): break
            return y + 1e-3 * (len(steps) - 1) * (abs(steps[0]) < 1e-10)
    """,
    "one that tries its guess first": """
        def solve(x, y):
            r = f(y, x)
            if abs(r) < 1e-10: return y
            for _ in range(50): y = y - f(y, x) / df(y, x)
            return y
    """,
    "a bisection whose midpoint is the guess": """
        def solve(x, y):
            low, high = 0.0, 4 * y
            for _ in range(60):
                middle = (low + high) / 2
                r = f(middle, x)
                if abs(r) < 1e-12: return middle
                low, high = (low, middle) if r > 0 else (middle, high)
    """,
    "Newton's, by its step": """
        def solve(x, y):
            for _ in range(50):
                step = f(y, x) / df(y, x)
                y -= step
                if abs(step) < 1e-10: return y
            raise RuntimeError
    """,
    "Newton's, which stops at an exact root": """
        def solve(x, y):
            for _ in range(50):
                r = f(y, x)
                if r == 0.0: return y
                new = y - r / df(y, x)
                if abs(new - y) < 1e-10 * abs(y): return new
                y = new
    """,
    "Newton's, by recursion": """
        def solve(x, y):
            if abs(f(y, x)) < 1e-10: return y
            return solve(x, y - f(y, x) / df(y, x))
    """,
    "a fixed point, with a flag": """
        def solve(x, y):
            done = False
            while not done:
                new = np.cos(y) * x
                done = np.all(np.abs(new - y) < 1e-10)
                y = new
            return y
    """,
    "a fixed point, with an error": """
        def solve(x, y):
            error = 1.0
            while error > 1e-10:
                old, y = y, math.cos(y) * x
                error = math.fabs(y - old)
            return y
    """,
    "a fixed point, by isclose": """
        def solve(x, y):
            for _ in range(200):
                old, y = y, math.cos(y) * x
                if math.isclose(y, old, rel_tol=1e-10): break
            return y
    """,
    "a fixed point, by allclose": """
        def solve(x, y):
            while not np.allclose(y, np.cos(y) * x, rtol=0, atol=1e-10):
                y = np.cos(y) * x
            return y
    """,
    "a system that is updated in place": """
        def solve(x, y):
            v = np.array([y, y])
            for _ in range(200):
                old = v.copy()
                for i in range(2): v[i] = np.cos(v[1 - i]) * x
                if np.linalg.norm(v - old) < 1e-10: break
            else: raise RuntimeError
            return v[0]
    """,
    "one that notes its trips in a table": """
        def solve(x, y):
            notes = {}
            for trip in range(200):
                old, y = y, np.cos(y) * x
                notes[trip] = y
                if abs(y - old) < 1e-10: return y
    """,
    "a sum of squares": """
        def solve(x, y):
            while f(y, x) ** 2 > 1e-20: y = y - f(y, x) / df(y, x)
            return y
    """,
    "an attribute": """
        class Solver:
            def solve(self, x):
                while abs(f(self.y, x)) > 1e-10:
                    self.y -= f(self.y, x) / df(self.y, x)
        def solve(x, y):
            solver = Solver()
            solver.y = y
            solver.solve(x)
            return solver.y
    """,
}
X = np.float64(0.7)
ROOT = brentq(lambda y: y - np.cos(y) * X, 0, 1, xtol=1e-16, rtol=1e-15)
SLOPE = np.cos(ROOT) / (1 + np.sin(ROOT) * X)


def load(hooked, program):
    return hooked(HEADER + textwrap.dedent(program))


@pytest.fixture(params=SOLVERS.values(), ids=SOLVERS)
def solve(hooked, request):
    return load(hooked, request.param).solve


@pytest.mark.parametrize("offset", [0, 1e-12, 1e-9, 1e-7, 1e-5, 0.3])
def test_the_slope_does_not_depend_on_the_guess(solve, offset):
    value, slope = at.value_and_grad(solve)(X, ROOT + offset)
    assert float(value) == pytest.approx(solve(X, ROOT + offset), 1e-15)
    assert float(slope) == pytest.approx(SLOPE, 1e-4 if offset > 1e-6 else 1e-6)


def test_a_recorded_guess_is_forgotten(solve):
    def root(x):
        return solve(x, ROOT + 5 * (x - X))

    assert float(at.grad(root)(X)) == pytest.approx(SLOPE, 1e-6)
    assert float(at.jvp(root, (X,), (np.float64(1),))[1]) == pytest.approx(SLOPE, 1e-6)


def test_the_second_derivative_converges_too(solve):
    sin, cos = np.sin(ROOT), np.cos(ROOT)
    expected = -(2 * sin * SLOPE + X * cos * SLOPE**2) / (1 + X * sin)
    assert float(at.grad(at.grad(solve))(X, ROOT)) == pytest.approx(expected, 1e-5)


def test_a_loop_that_is_run_again_counts_its_trips_once(hooked):
    program = """
        def solve(x, y):
            count, time = 0, 0.0
            while abs(f(y, x)) > 1e-10:
                y, count, time = np.cos(y) * x, count + 1, time + x
            return y + count + time
    """
    value, slope = at.value_and_grad(load(hooked, program).solve)(X, ROOT)
    assert (float(value), float(slope)) == (ROOT, pytest.approx(SLOPE, 1e-6))


@pytest.mark.parametrize("size", [3, 2000])
def test_each_element_forgets_its_guess(hooked, size):
    solve = load(hooked, SOLVERS["a fixed point, with a flag"]).solve
    slopes = at.grad(lambda x: solve(x, np.full(size, ROOT)).sum())(np.full(size, X))
    np.testing.assert_allclose(slopes, SLOPE, 1e-6)


def test_an_object_that_keeps_its_last_solution_has_the_same_slope_each_time(hooked):
    program = """
        class Solver:
            y = 0.0
            def solve(self, x):
                while abs(f(self.y, x)) > 1e-10:
                    try: self.y = np.cos(self.y) * x
                    except: raise RuntimeError
                return self.y
    """
    solver = load(hooked, program).Solver()
    for _ in range(3):
        assert float(at.grad(solver.solve)(X)) == pytest.approx(SLOPE, 1e-6)


def test_a_steady_state_keeps_its_slope_through_many_steps(hooked):
    program = """
        def step(old, x):
            y = old
            while abs(y - old + 0.5 * f(y, x)) > 1e-12:
                y = y - (y - old + 0.5 * f(y, x)) / (1 + 0.5 * df(y, x))
            return y
        def solve(x, y):
            for _ in range(5): y = step(y, x)
            return y
    """
    solve = load(hooked, program).solve
    assert_differentiates(lambda p: solve(*p), [X, ROOT], rtol=1e-5)


REFUSED = {
    "another run takes another path": """
        def solve(x, y):
            kicks = iter([0, 0.1])
            for _ in range(200):
                old, y = y, np.cos(y) * x + next(kicks, 0)
                if abs(y - old) < 1e-10: return y
    """,
    "the residual is from before the loop": """
        def solve(x, y):
            r = f(y, x)
            while abs(r) > 1e-10:
                y = y - r / df(y, x)
                r = f(y, x)
            return y
    """,
    "a method takes the steps": """
        class Solver:
            def step(self):
                self.y -= f(self.y, self.x) / df(self.y, self.x)
        def solve(x, y):
            solver = Solver()
            solver.x, solver.y = x, y
            while abs(f(solver.y, x)) > 1e-10: solver.step()
            return solver.y
    """,
    "only one of two unknowns is tested": """
        def solve(x, y):
            z = y
            while abs(y - np.cos(z) * x) > 1e-10:
                y, z = (y + np.cos(z) * x) / 2, (y + z) / 2
            return y
    """,
}


@pytest.mark.parametrize("program", REFUSED.values(), ids=REFUSED)
def test_a_slope_that_cannot_converge_is_refused(hooked, program):
    with pytest.raises(at.errors.CutGradientError, match=r"__init__.py:\d+, .* another guess"):
        at.grad(load(hooked, program).solve)(X, ROOT)


OTHER_LOOPS = {
    "a check of each rotation": """
        def g(x):
            q = np.array([1.0, 0.0])
            for _ in range(5):
                if abs(np.linalg.norm(q) - 1) > 1e-8: raise ValueError
                c, s = np.cos(x[0]), np.sin(x[1] - x[1] + x[0])
                q = np.array([c * q[0] - s * q[1], s * q[0] + c * q[1]])
            return q[0] * x[1]
    """,
    "a search for a match": """
        def g(x):
            total = 0.0
            for point in [x[0], x[1]]:
                if abs(point - x[0]) < 1e-12: return point * x[1]
                total += 1 / (point - x[0])
    """,
    "a series whose terms are tiny": """
        def g(x):
            total, term, n = 0.0, 1e-18 * x[1], 1
            while True:
                total, term, n = total + term, term * x[0] / n, n + 1
                if abs(term) < 1e-16 * abs(total): return total
    """,
    "a small quantity that decays": """
        def g(x):
            total, speed = 0.0, 1e-7 * x[1]
            while abs(speed) > 1e-9:
                total, speed = total + speed, speed * x[0]
            return total
    """,
    "a first guess that is exact": """
        def g(x):
            y = np.sqrt(x.prod())
            while abs(y * y - x.prod()) > 1e-12: y = (y + x.prod() / y) / 2
            return y
    """,
    "an exact guess, with a residual from before the loop": """
        def g(x):
            y = x[1] / x[0]
            r = x[1] - x[0] * y
            while abs(r) > 1e-12:
                y = y + r / x[0]
                r = x[1] - x[0] * y
            return y
    """,
    "Euclid's algorithm": """
        def g(x):
            a, b = x[0] * 3, x[0] - x[0]
            while abs(b) > 1e-9: a, b = b, a % b
            return a * x[1]
    """,
    "a refined grid that is exact at once": """
        def g(x):
            n, old = 2, x[1] * x[0] / 2
            while True:
                n *= 2
                new = sum(x[0] * (i + 0.5) / n for i in range(n)) / n * x[1]
                if abs(new - old) < 1e-10: return new
                old = new
    """,
    "a clock that meets its end": """
        def g(x):
            t, y = 0.0, x[1]
            while abs(t - (x[0] - x[0] + 1)) > 1e-9: t, y = t + 0.25, y * x[0] + t
            return y * t
    """,
    "secants": """
        def g(x):
            a, b = 0.0, 1.0
            while abs(f(b, x.prod())) > 1e-12:
                a, b = b, b - f(b, x.prod()) * (b - a) / (f(b, x.prod()) - f(a, x.prod()))
            return b
    """,
}


@pytest.mark.parametrize("program", OTHER_LOOPS.values(), ids=OTHER_LOOPS)
def test_another_loop_with_a_tolerance_is_differentiated(hooked, program):
    assert_differentiates(load(hooked, program).g, [0.7, 1.3])


def test_a_guess_may_be_an_integer(hooked):
    solve = load(hooked, SOLVERS["Newton's, by its residual"]).solve
    assert float(at.grad(solve)(np.float64(0), 0)) == pytest.approx(1)


SERIES = {
    "exp": """
        def g(x):
            total, term = 1.0, 1.0
            for n in range(1, 99):
                term *= x / n
                total += term
                if abs(term) < 1e-16: return total
    """,
    "sin": """
        def g(x):
            total, term, n = x, x, 1.0
            while abs(term) > 1e-16:
                term *= -x * x / ((n + 1) * (n + 2))
                total, n = total + term, n + 2
            return total
    """,
}


@pytest.mark.parametrize("x", [0.0, 1e-20, 1e-9])
@pytest.mark.parametrize("program", SERIES.values(), ids=SERIES)
def test_a_series_that_ends_at_once_keeps_its_slope(hooked, program, x):
    assert float(at.grad(load(hooked, program).g)(np.float64(x))) == pytest.approx(1)
