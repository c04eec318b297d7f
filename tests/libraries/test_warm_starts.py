"""Each solves y = cos(y) * x from a guess."""

import textwrap

import numpy as np
import pytest
from scipy.optimize import brentq

import autotape as at
from autotape import core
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


def assert_right_or_refused(derivative, expected, rtol):
    try:
        assert float(derivative()) == pytest.approx(expected, rtol)
    except at.errors.CutGradientError as error:
        assert "__init__.py:" in str(error)


@pytest.mark.parametrize("offset", [0, 1e-12, 1e-9, 1e-7, 1e-5])
def test_the_slope_from_a_close_guess_is_right_or_refused(solve, offset):
    assert_right_or_refused(lambda: at.grad(solve)(X, ROOT + offset), SLOPE, 2e-3)


def test_an_ordinary_guess_gives_the_value_and_the_slope(solve):
    value, slope = at.value_and_grad(solve)(X, ROOT + 0.3)
    assert float(value) == pytest.approx(solve(X, ROOT + 0.3), 1e-15)
    assert float(slope) == pytest.approx(SLOPE, 1e-6)


def test_a_guess_with_another_slope_is_forgotten_or_refused(solve):
    def root(x):
        return solve(x, ROOT + 5 * (x - X))

    assert_right_or_refused(lambda: at.grad(root)(X), SLOPE, 1e-6)
    assert_right_or_refused(lambda: at.jvp(root, (X,), (np.float64(1),))[1], SLOPE, 1e-6)


@pytest.mark.parametrize("name", ["Newton's, by its step", "Newton's, with a history"])
def test_one_step_of_newtons_method_forgets_the_guess(hooked, name):
    solve = load(hooked, SOLVERS[name]).solve
    assert float(at.grad(solve)(X, ROOT)) == pytest.approx(SLOPE, 1e-9)


@pytest.mark.parametrize("scale", [2, 4, 8, 8 / 3, 32])
def test_a_midpoint_of_a_recorded_bracket_that_is_the_root_is_refused(hooked, scale):
    solve = load(hooked, SOLVERS["a bisection whose midpoint is the guess"]).solve
    with pytest.raises(at.errors.CutGradientError, match="another guess"):
        at.grad(lambda x: solve(x, scale / 4 * ROOT * x / X))(X)


def test_a_loop_that_starts_at_its_solution_runs_once(hooked):
    program = """
        def solve(x, y):
            rng, calls = np.random.default_rng(0), []
            def noisy(y):
                calls.append(y)
                return f(y, x) + 1e-14 * rng.normal()
            for _ in range(50):
                step = noisy(y) / df(y, x)
                y = y - step
                if abs(step) < 1e-10: return y + len(calls) + rng.normal()
    """
    solve = load(hooked, program).solve
    assert float(at.value_and_grad(solve)(X, ROOT)[0]) == pytest.approx(solve(X, ROOT), 1e-14)


def test_an_exact_guess_in_each_time_step_takes_no_pass_over_the_tape(hooked, monkeypatch):
    program = """
        def solve(x, y):
            for _ in range(20):
                goal = y + 0.1 * x
                y = goal / 3
                while abs(3 * y - goal) > 1e-12: y = y - (3 * y - goal) / 3
            return y
    """
    solve = load(hooked, program).solve
    with monkeypatch.context() as patch:
        patch.setattr(core, "sweep", None)
        _, pull_back = at.vjp(lambda x: solve(x, 1.0), X)
    np.testing.assert_allclose(pull_back(1.0), 0.05)


def test_time_steps_at_a_steady_state_take_few_passes_over_the_tape(hooked, monkeypatch):
    g, passes = load(hooked, OTHER_LOOPS["implicit time steps that settle"]).g, []
    monkeypatch.setattr(core, "sweep", lambda *x, sweep=core.sweep: passes.append(1) or sweep(*x))
    at.vjp(g, np.array([0.7, 1.3]))
    assert 0 < len(passes) < 60


REFUSED = {
    "a result that the function stores": """
        def root(g, y):
            r = g(y)
            if abs(r) < 1e-10: return y
            for _ in range(50): y = y - g(y) / 2
        def solve(x, y):
            found = {}
            def g(y):
                found["square"] = y * y
                return f(y, x)
            root(g, y)
            return found["square"] * x
    """,
    "a list of unknowns": """
        def solve(x, y):
            v = [y, y, y]
            for _ in range(200):
                old, v = v, [np.cos(y) * x for y in v]
                if max(abs(a - b) for a, b in zip(v, old)) < 1e-10: return v[0]
    """,
    "a complex unknown": """
        def solve(x, y):
            y = complex(y)
            while abs(f(y, x)) > 1e-10: y = np.cos(y) * x
            return y.real
    """,
    "time steps that stop at a steady state": """
        def solve(x, y):
            for _ in range(3):
                change = -0.1 * f(y, x)
                y += change
                if abs(change) < 1e-12: break
            return y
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
    "a mean of equal numbers": """
        def g(x):
            a, b = x[0], x[1] - 0.6
            for _ in range(30):
                a, b = (a + b) / 2, math.sqrt(a * b)
                if abs(a - b) < 1e-13: return a
    """,
    "a range that needs no reduction": """
        def g(x):
            y, n = x[0] - 0.7, 0
            while abs(y) > 1e-6: y, n = y / 2, n + 1
            y = y + y * y / 2
            for _ in range(n): y = 2 * y + y * y
            return (1 + y) * x[1]
    """,
    "a remainder that is added afterwards": """
        def g(x):
            place, speed = x[0], x[1] - 1.3
            while abs(speed) > 1e-12: place, speed = place + speed, speed / 2
            return place + 2 * speed
    """,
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
    "false positions that end by their residual": """
        def g(x):
            a, b, p = 0.0, 2.0, x.prod()
            fa, fb = f(a, p), f(b, p)
            for _ in range(99):
                c = a - fa * (b - a) / (fb - fa)
                r = f(c, p)
                if abs(r) < 1e-12: return c
                a, fa, b, fb = (c, r, b, fb) if r < 0 else (a, fa, c, r)
    """,
    "implicit time steps that settle": """
        def g(x):
            y = 1.0
            for _ in range(300):
                old = y
                while abs(r := y - old - 0.1 * (x[0] - y * y * x[1])) > 1e-10:
                    y -= r / (1 + 0.2 * y * x[1])
            return y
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


def test_a_guess_that_is_an_integer_is_refused_too(hooked):
    solve = load(hooked, SOLVERS["Newton's, by its residual"]).solve
    with pytest.raises(at.errors.CutGradientError, match="another guess"):
        at.grad(solve)(np.float64(0), 0)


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
