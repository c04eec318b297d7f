import textwrap

import numpy as np
import pytest

import autotape as at
from autotape.runtime.state import active_recorders
from autotape.scipy.optimize import brentq
from tests.libraries.differences import assert_differentiates, differences

HEADER = "import math\nimport numpy as np\n"
# Each defines f(x) for x = [0.7, 1.3].
BISECTIONS = {
    "a midpoint": """
        def f(x):
            low, high = 0, x[1]
            for _ in range(80):
                middle = (low + high) / 2
                if middle**2 > x[0]: high = middle
                else: low = middle
            return middle
    """,
    "a step with a sign": """
        def f(x):
            y, step = 1.0, 0.5
            while step > 1e-12:
                y += step * math.copysign(1, x[0] - y * y)
                step /= 2
            return y * x[1]
    """,
    "arrays": """
        def f(x):
            low, high = np.zeros(2), np.full(2, 3.0)
            for _ in range(60):
                middle = np.mean([low, high], axis=0)
                above = middle**3 > x
                low, high = np.where(above, low, middle), np.where(above, middle, high)
            return low.sum()
    """,
    "a recursion": """
        def solve(g, low, high):
            middle = (low + high) / 2
            if high - low < 1e-12: return middle
            if g(middle) > 0: return solve(g, low, middle)
            return solve(g, middle, high)
        def f(x): return solve(lambda y: y * y - x[0], 0, 3) * x[1]
    """,
    "a recursion in one expression": """
        def f(x):
            def solve(a, b, n):
                c = (a + b) / 2
                if not n: return c
                return solve(a, c, n - 1) if c * c > x[0] else solve(c, b, n - 1)
            return solve(0.0, 3.0, 50) * x[1]
    """,
    "a comparison and a midpoint in other functions": """
        def is_high(y, x): return y * y > x[0]
        def between(a, b): return sum([a, b]) / 2
        def f(x):
            low, high = 0.0, 3.0
            for _ in range(50):
                if is_high(between(low, high), x): high = between(low, high)
                else: low = between(low, high)
            return low * x[1]
    """,
    "a whole step in another function": """
        def step(a, b, x):
            c = (a + b) / 2
            return (a, c) if c * c > x[0] else (c, b)
        def f(x):
            a, b = 0.0, 3.0
            while b - a > 1e-9: a, b = step(a, b, x)
            return a * x[1]
    """,
    "a bracket in one list": """
        def f(x):
            ends = [0.0, 3.0]
            for _ in range(50):
                middle = sum(ends) / 2
                if middle**2 > x[0]: ends[1] = middle
                else: ends[0] = middle
            return ends[0] * x[1]
    """,
    "a bracket in one tuple": """
        def f(x):
            ends = (0.0, 3.0)
            for _ in range(50):
                middle = (ends[0] + ends[1]) / 2
                ends = (ends[0], middle) if middle**2 > x[0] else (middle, ends[1])
            return ends[0] * x[1]
    """,
    "attributes that a method updates": """
        class Solver:
            def step(self, x):
                middle = (self.low + self.high) / 2
                if middle**2 > x[0]: self.high = middle
                else: self.low = middle
            def solve(self, x):
                self.low, self.high = 0.0, 3.0
                while self.high - self.low > 1e-9: self.step(x)
                return self.low
        def f(x): return Solver().solve(x) * x[1]
    """,
    "masks": """
        def f(x):
            low, high = np.zeros(2), np.full(2, 3.0)
            for _ in range(50):
                middle = (low + high) / 2
                above = middle**3 > x
                high[above] = middle[above]
                low[~above] = middle[~above]
            return low.sum()
    """,
    "writes by copyto": """
        def f(x):
            low, high, middle = np.zeros(2), x + 1, np.ones(2)
            while (high - low > 1e-13).any():
                np.copyto(middle, (low + high) / 2)
                np.copyto(high, middle, where=middle**3 > x)
                np.copyto(low, middle, where=middle**3 <= x)
            return middle.sum()
    """,
    "one element after another": """
        def f(x):
            ends = np.array([[0.0, 3.0], [0.0, 3.0]])
            for i in range(2):
                for _ in range(50):
                    middle = (ends[i, 0] + ends[i][1]) / 2
                    if middle**3 > x[i]: ends[i][1] = middle
                    else: ends[i, 0] = middle
            return ends.sum()
    """,
    "an end that is picked by its index": """
        def f(x):
            ends = [0.0, 3.0]
            for _ in range(50):
                middle = sum(ends) / 2
                ends[int(middle**2 > x[0])] = middle
            return middle * x[1]
    """,
    "a geometric mean": """
        def f(x):
            low, high = 1e-6, 1e6
            while high / low > 1 + 1e-10:
                middle = math.sqrt(low * high)
                if middle**2 > x[0]: high = middle
                else: low = middle
            return low * x[1]
    """,
    "signs that are equal": """
        def f(x):
            a, b, fa = 0.0, 3.0, -x[0]
            for _ in range(50):
                c = (a + b) / 2
                if np.sign(fc := c * c - x[0]) == np.sign(fa): a, fa = c, fc
                else: b = c
            return c * x[1]
    """,
    "a result that the function stores": """
        def f(x):
            found = {}
            def excess(y):
                found["cube"] = y**3
                return y * y - x[0]
            a, width = 0.0, 3.0
            for _ in range(50):
                width *= 0.5
                if excess(a + width) < 0: a += width
            return found["cube"] * x[1]
    """,
    "thirds": """
        def f(x):
            low, high = 0.0, 3.0
            while high - low > 1e-10:
                a, b = low + (high - low) / 3, high - (high - low) / 3
                if a * a > x[0]: high = a
                elif b * b > x[0]: low, high = a, b
                else: low = b
            return low * x[1]
    """,
    "a product of signs": """
        def f(x):
            a, b, fa = 0.0, 3.0, -x[0]
            while b - a > 1e-11:
                c = (a + b) / 2
                fc = c * c - x[0]
                if fa * fc > 0: a, fa = c, fc
                else: b = c
            return c * x[1]
    """,
    "one digit at a time": """
        def f(x):
            y, step = 0.0, 1.0
            for _ in range(12):
                while (y + step) ** 2 < x[0]: y += step
                step /= 10
            return y * x[1]
    """,
    "a walk that halves its step": """
        def f(x):
            y, step = 0.0, 0.3
            while step > 1e-11:
                if (y + step) ** 2 < x[0]: y += step
                else: step /= 2
            return y * x[1]
    """,
    "one inside another": """
        def solve(g):
            a, b = 0.0, 9.0
            for _ in range(42):
                c = (a + b) / 2
                a, b = (a, c) if g(c) > 0 else (c, b)
            return a
        def f(x): return solve(lambda u: u + solve(lambda v: v * v - u * x[0]) - x[1])
    """,
    "a jump": """
        def f(x):
            a, b = 0.0, 3.0
            for _ in range(50):
                c = (a + b) / 2
                g = c * x[1] + 1 if c * c > x[0] else c - 9
                a, b = (a, c) if g > 0 else (c, b)
            return a * x[1]
    """,
    "a state that it computes": """
        def f(x):
            a, b = 0.0, 3.0
            while b - a > 1e-9:
                c = (a + b) / 2
                state = np.sin(c * x)
                a, b = (a, c) if c * c > x[0] else (c, b)
            return state.sum()
    """,
    "a shot that stops once it is too high": """
        def overshoots(speed, x):
            height = 0.0
            while speed > 0:
                height, speed = height + 0.05 * speed, speed - 0.05 * x[0]
                if height > x[1]: return True
            return False
        def f(x):
            a, b = 0.0, 3.0
            for _ in range(40):
                c = (a + b) / 2
                a, b = (a, c) if overshoots(c, x) else (c, b)
            return a
    """,
    "a root very near an end": """
        def f(x):
            a, b = 0.0, 3.0
            for _ in range(95):
                c = (a + b) / 2
                a, b = (a, c) if c * c > 1e-24 * x[0] else (c, b)
            return 1e12 * a * x[1]
    """,
    "a function that is a constant on one side": """
        def f(x):
            a, b = 0.0, 3.0
            for _ in range(50):
                c = (a + b) / 2
                a, b = (a, c) if max(c * c - x[0], 0.0) > 0 else (c, b)
            return a * x[1]
    """,
}
REFUSED = {
    "two brackets in one loop": """
        def f(x):
            a, b, c, d = 0.0, 3.0, 0.0, 4.0
            for _ in range(50):
                m, n = (a + b) / 2, (c + d) / 2
                a, b = (a, m) if m * m > x[0] else (m, b)
                c, d = (c, n) if n * n > x[1] else (n, d)
            return a + c
    """,
    "an event that halved time steps find": """
        def f(x):
            t, y, v, h = 0.0, x[1], 0.0, 0.1
            while h > 1e-11:
                new = y + h * v - h * h * x[0] / 2
                if new < 0: h /= 2
                else: t, y, v = t + h, new, v - h * x[0]
            return t + v
    """,
    "halved time steps up to an end": """
        def f(x):
            t, y, h = 0.0, 1.0, 1.0
            while h > 1e-6:
                if t + h > x[0]: h /= 2
                else: t, y = t + h, y * math.exp(-h * x[1])
            return y * math.exp((t - x[0]) * x[1])
    """,
    "CORDIC": """
        def f(x):
            c, s, z, p = 0.607252935, 0.0, x[0], 1.0
            for _ in range(45):
                d = 1 if z > 0 else -1
                c, s, z, p = c - d * s * p, s + d * c * p, z - d * math.atan(p), p / 2
            return s * x[1]
    """,
    "a generator of midpoints": """
        def midpoints(x):
            low, high = 0.0, 3.0
            while True:
                middle = (low + high) / 2
                yield middle
                low, high = (low, middle) if middle**2 > x[0] else (middle, high)
        def f(x): return [y for _, y in zip(range(50), midpoints(x))][-1] * x[1]
    """,
    "two ends that are points": """
        def f(x):
            a, b = np.zeros(2), np.array([2.0, 3.0])
            for _ in range(40):
                c = (a + b) / 2
                a, b = (a, c) if c @ c > x[0] else (c, b)
            return a.sum()
    """,
    "a coarse one, by its width": """
        def f(x):
            low, high = 0.0, 3.0
            while high - low > 1e-3:
                middle = low + 0.5 * (high - low)
                low, high = (low, middle) if math.exp(middle) > x.sum() else (middle, high)
            return low + x[0]
    """,
    "elements that depend on one another": """
        def f(x):
            low, high = np.zeros(2), np.full(2, 3.0)
            for _ in range(50):
                middle = (low + high) / 2
                above = middle**3 + middle[0] * np.array([0, 1]) > x
                low, high = np.where(above, low, middle), np.where(above, middle, high)
            return low.sum()
    """,
    "many conditions at once": """
        def f(x):
            a, b = 0.0, 3.0
            for _ in range(40):
                c = (a + b) / 2
                a, b = (c, b) if np.all(c * c < x) else (a, c)
            return a
    """,
}
OTHER_LOOPS = {
    "a property that keeps its first result": """
        class Lazy:
            kept, seed = None, 0.0
            @property
            def y(self):
                if self.kept is None: self.kept = self.seed
                return self.kept
            @y.setter
            def y(self, y): self.kept = y
        def f(x):
            lazy, total = Lazy(), 0.0
            for _ in range(9):
                lazy.seed = x[0]
                if lazy.y > 9: break
                lazy.y, total = lazy.y * x[1], total + lazy.y
            return total
    """,
    "a list that counts its reads": """
        class Counted(list):
            reads = 0
            def __getitem__(self, i):
                self.reads += 1
                return super().__getitem__(i)
        def f(x):
            sums, z = Counted([0.0, 0.0, 0.0]), 1.0
            for _ in range(9):
                if z > 99: break
                sums[0], z = sums[0] + z, z * x[0]
            return sums[0] * x[1] + sums.reads
    """,
    "a break in the else of a loop": """
        def f(x):
            y = 1.0
            for outer in range(3):
                for _ in range(40):
                    y = np.cos(y) * x[0] / x[1]
                    if abs(y - 9) < 1e-9: break
                else: break
            return y + outer
    """,
    "a table with defaults": """
        import collections
        def f(x):
            y, z, seen = x[0], x[1], collections.defaultdict(float)
            for _ in range(9):
                y, z = math.cos(z), math.sin(y)
                if y > 5: seen["large"] += y
            return y + z + len(seen)
    """,
    "octaves of noise": """
        def f(x):
            total, amplitude, frequency = 0.0, 1.0, x[1]
            for _ in range(12):
                wave = math.sin(frequency * x[0])
                total += amplitude * (wave if wave > 0 else -2 * wave)
                amplitude, frequency = amplitude / 2, frequency * 1.7
            return total
    """,
    "a descent that halves its step": """
        def f(x):
            cost = lambda y: (y - x[0]) ** 2 + x[1]
            y, step = 3.0, 4.0
            for _ in range(200):
                trial = y - step * 2 * (y - x[0])
                if cost(trial) < cost(y): y, step = trial, step * 1.2
                else: step /= 2
            return cost(y) * x[0]
    """,
    "adaptive steps": """
        def f(x):
            t, y, h = 0.0, 1.0, 8.0
            while 1 - t > 1e-12:
                h = min(h, 1 - t)
                if abs(h * h * x[0] ** 2 * y) > 1.3e-3: h /= 2
                else: t, y, h = t + h, y - h * x[0] * y, h * 2
            return y * x[1]
    """,
    "adaptive quadrature": """
        def area(g, a, b):
            c = (a + b) / 2
            if abs(g(a) + g(b) - 2 * g(c)) < 1e-4: return (b - a) * g(c)
            return area(g, a, c) + area(g, c, b)
        def f(x): return area(lambda t: (t + 1e-3) ** x[0], 0.0, x[1])
    """,
    "an alternating series": """
        def f(x):
            total, power, sign = 0.0, x[1], 1.0
            while abs(power) > 1e-16:
                if sign * power > 0: total += power
                else: total -= power * x[0]
                power, sign = power / 2, -sign
            return total
    """,
    "an iteration that overshoots": """
        def f(x):
            y, last = 0.0, 1.0
            while abs(y - last) > 1e-13:
                last, y = y, x.prod() - y / 2
                rising = y > last
            return y
    """,
    "an iteration that overshoots by another factor": """
        def f(x):
            y, last = 0.0, 1.0
            while abs(y - last) > 1e-13:
                last, y = y, x[1] - y * x[0]
                rising = y > last
            return y
    """,
    "a bouncing ball": """
        def f(x):
            height, speed = 1.0, 0.0
            for _ in range(300):
                speed -= 0.01 * x[1]
                height += 0.1 * speed
                if height < 0: height, speed = -height, -speed * x[0]
            return height
    """,
    "a line search": """
        def f(x):
            step = x[1]
            while step > 1e-4 * x[0]:
                step = step / 2
            return step * x[0]
    """,
    "a relaxation": """
        def f(x):
            y, goal = 0.0, x.prod()
            while abs(y - goal) > 1e-12:
                y = (y + goal) / 2
            return y
    """,
    "a bisection that Newton's method finishes": """
        def f(x):
            low, high = 0.0, 3.0
            for i in range(14):
                y = (low + high) / 2 if i < 9 else y - (y * y - x.sum()) / (2 * y)
                if y * y > x.sum(): high = y
                else: low = y
            return y
    """,
    "a search of a table": """
        def f(x):
            low, high, table = 0, 1024, np.linspace(0, 2, 1025)
            while high - low > 1:
                middle = int((low + high) / 2)
                if table[middle] > x[0]: high = middle
                else: low = middle
            return (x[0] - table[low]) * x[1]
    """,
    "a bisection of constants": """
        def f(x):
            low, high = 0.0, 3.0
            for _ in range(40):
                middle = (low + high) / 2
                if middle**2 > 2: high = middle
                else: low = middle
            return middle * x.prod()
    """,
}


def load(hooked, program):
    return hooked(HEADER + textwrap.dedent(program)).f


@pytest.mark.parametrize("x", [[0.7, 1.3], [2.1, 1.9]])
@pytest.mark.parametrize("program", BISECTIONS.values(), ids=BISECTIONS)
def test_a_bisection_keeps_its_value_and_has_its_slope(hooked, program, x):
    f, x = load(hooked, program), np.array(x)
    expected = differences(f, x, 1e-3)
    value, gradient = at.value_and_grad(f)(x)
    assert float(value) == pytest.approx(f(x), 1e-14)
    np.testing.assert_allclose(gradient, expected, 1e-5, 1e-5)
    assert float(at.jvp(f, (x,), (x,))[1]) == pytest.approx(expected @ x, 1e-5)


@pytest.mark.parametrize("name", ["a midpoint", "a product of signs", "a step with a sign"])
@pytest.mark.parametrize("x", [[1.0, 2.0], [0.5625, 1.5]])
def test_a_root_that_is_a_midpoint_has_its_slope(hooked, name, x):
    f, x = load(hooked, BISECTIONS[name]), np.array(x)
    np.testing.assert_allclose(at.grad(f)(x), differences(f, x, 1e-3), 1e-5, 1e-5)


@pytest.mark.parametrize("start", [2451545.0, 1.7e9])
def test_a_bracket_far_from_zero_has_its_slope(hooked, start):
    program = """
        def f(x, start):
            a, b = start, start + 2
            for _ in range(22):
                c = (a + b) / 2
                a, b = (a, c) if math.exp(5 * (c - start)) > x else (c, b)
            return a
    """
    slope = at.grad(load(hooked, program))(np.float64(6.3), start)
    assert float(slope) == pytest.approx(0.2 / 6.3, 2e-3)


BY_ITS_RESIDUAL = """
    def f(x):
        low, high = 0.0, 4.0
        guess = (low + high) / 2
        value = guess**2
        while math.fabs(value - x) / x > 1e-6:
            if value > x: high = guess
            else: low = guess
            guess = (low + high) / 2
            value = guess**2
        return guess
"""


@pytest.mark.parametrize("trips", range(14))
def test_a_bisection_that_is_lucky_is_right_or_refused(hooked, trips):
    root = np.float64(2 + sum((-0.5) ** k for k in range(trips)))
    try:
        slope = at.grad(load(hooked, BY_ITS_RESIDUAL))(root**2)
    except at.errors.CutGradientError as error:
        assert trips < 7 and "__init__.py:" in str(error)
    else:
        assert float(slope) == pytest.approx(0.5 / root, 1e-5)


@pytest.mark.parametrize("convert", [np.float32, at.asarray])
@pytest.mark.parametrize("name", ["a midpoint", "arrays"])
def test_a_bisection_in_single_precision_has_its_slope(hooked, name, convert):
    f, x = load(hooked, BISECTIONS[name]), np.array([0.7, 1.3])
    np.testing.assert_allclose(at.grad(f)(convert(x)), differences(f, x, 1e-3), 1e-3, 1e-3)


def test_a_bisection_inside_a_solver_has_its_slope(hooked):
    f = load(hooked, BISECTIONS["a product of signs"])

    def square(x):  # f is the square root of its first element, times the second.
        return brentq(lambda y: f([y, 1.0]) - x, 0.1, 5, xtol=1e-10)

    assert float(at.grad(square)(np.float64(1.2))) == pytest.approx(2.4, 1e-6)


def test_a_search_that_raises_leaves_no_tape_open(hooked):
    source = BISECTIONS["a midpoint"].replace(
        "if middle**2", "assert _ < 20\n                if middle**2"
    )
    with pytest.raises(AssertionError):
        at.grad(load(hooked, source))(np.array([0.7, 1.3]))
    assert not active_recorders()


def test_each_element_of_a_long_array_has_its_slope(hooked):
    f, x = load(hooked, UNSEEN), np.linspace(0.1, 20, 300)
    np.testing.assert_allclose(at.grad(lambda x: f(x).sum())(x), 4 / 3 * x ** (1 / 3), 1e-6)


def test_a_bisection_has_its_second_derivative(hooked):
    hessian = at.hessian(load(hooked, BISECTIONS["a midpoint"]))(np.array([0.7, 1.3]))
    np.testing.assert_allclose(hessian, [[-(0.7**-1.5) / 4, 0], [0, 0]], 1e-5, 1e-6)


@pytest.mark.parametrize("program", REFUSED.values(), ids=REFUSED)
def test_a_search_with_no_slope_keeps_its_value_and_is_refused(hooked, program):
    f, x = load(hooked, program), np.array([0.7, 1.3])
    value, pull_back = at.vjp(f, x)
    assert float(value) == pytest.approx(f(x), 1e-14)
    for derivative in (lambda: pull_back(1.0), lambda: at.jvp(f, (x,), (x,))):
        with pytest.raises(at.errors.CutGradientError, match=r"__init__.py:\d+, .* bisection"):
            derivative()


def test_a_result_beside_a_bisections_has_its_slope(hooked):
    f = hooked(HEADER + textwrap.dedent(REFUSED["a coarse one, by its width"])).f
    assert_differentiates(lambda x: (f(x), x.prod())[1], [0.7, 1.3])


@pytest.mark.parametrize("program", OTHER_LOOPS.values(), ids=OTHER_LOOPS)
def test_another_loop_that_halves_is_differentiated(hooked, program):
    assert_differentiates(hooked(HEADER + textwrap.dedent(program)).f, [0.7, 1.3], rtol=1e-5)


UNSEEN = """
    def f(x):
        low, high = 0.0, 3.0
        for _ in range(40):
            middle = 0.5 * (low + high)
            above = middle**3 > x
            low = np.where(above, low, middle)
            high = np.where(above, middle, high)
        return low * x
"""


@pytest.mark.parametrize("transform", [at.vmap, at.function])
def test_a_traced_or_batched_bisection_keeps_its_value_and_refuses_a_slope(hooked, transform):
    f, x = transform(hooked(HEADER + textwrap.dedent(UNSEEN)).f), np.array([0.7, 1.3])
    np.testing.assert_allclose(f(x), x ** (4 / 3), 1e-6)
    with pytest.raises(at.errors.CutGradientError, match=r"__init__.py:\d+, .* bisection"):
        np.asarray(at.grad(lambda x: f(x).sum())(x))
