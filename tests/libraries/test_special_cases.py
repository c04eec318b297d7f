"""A library's special case that holds only at the point that is differentiated."""

import numpy as np
import pytest

import autotape as at
from autotape.libraries import ties
from tests.libraries.differences import assert_differentiates, differences

HEADER = "import math, warnings\nimport numpy as np\n"
POINT, NEARBY = np.array([0.0, 1.3]), np.array([1e-2, 1.3])


def examples(text):
    return dict(part.split("\n", 1) for part in text.split("\n# ")[1:])


SPECIAL = examples("""
# an early return
def f(x):
    if x[0] == 0: return x[1]  # here
    return x[1] * math.expm1(x[0]) / x[0]
# a term that is skipped
def f(x):
    total = 0.0
    for k in x:
        if k != 0: total += math.sin(k)  # here
    return total
# a number's truth
def f(x): return x[1] + math.sin(x[0]) if x[0] else x[1]  # here
# one of several conditions
def f(x):
    if not (x[1] < 0 or x[0] != 0): return x[1]  # here
    return x[1] + x[0]
# where
def f(x): return np.where(x == 0, 1, np.expm1(x) / (x + (x == 0))).sum()  # here
# a mask with a name
def f(x):
    mask = x == 0  # here
    return np.where(mask, 1, np.expm1(x) / np.where(mask, 1, x)).sum()
# a size within a tolerance
def f(x):
    angle = np.linalg.norm(x[0] * x)
    if angle < 1e-9: return 2 * float(1.3)  # here
    return 2.6 + np.sin(angle) / angle * (x[0] * x).sum()
# a test in another function
def near_zero(z): return abs(z) < 1e-6
def turn(w):
    if near_zero(np.linalg.norm(w)): return np.eye(2)  # here
    return np.eye(2) + np.diag(w)
def f(x): return (turn(x[0] * x) @ x)[1]
# a method that returns nothing
class Body:
    def move(self, matrix):
        if np.allclose(matrix, np.eye(2)): return  # here
        self.place = matrix @ self.place
def f(x):
    body = Body()
    body.place = np.ones(2) * x[1]
    body.move(np.eye(2) + x[0])
    return body.place.sum()
# two inputs that are equal
def pair(a, b):
    if a == b: return 2 * a * a, "same"  # here
    return a * a + b * b, "different"
def f(x): return pair(x[1], x[1] + x[0])[0]
# an integer result
def g(a):
    if math.isclose(a, 0): return 0  # here
    return math.sin(a)
def f(x): return g(x[0]) + x[1]
""")
HARMLESS = examples("""
# checks that raise or warn
def f(x):
    if x[0] != 0 and x[1] > 2: raise ValueError
    if abs(x[0]) > 1e-5: warnings.warn("far")
    if not np.isclose(x[0], 0, atol=1e-3): raise ValueError
    return np.exp(x).prod()
# a tie that holds at nearby inputs too
def f(x):
    if np.maximum(x[0] - 1, 0) == 0 and abs(np.linalg.norm(x / np.hypot(*x)) - 1) < 1e-9:
        return math.exp(x.sum())
    return 0.0
# each point's distance from itself
def f(x):
    r = np.sqrt((x[:, None] - x) ** 2 + np.eye(2)) * (1 - np.eye(2))
    sizes = abs(x[:, None] - x)
    if sizes[0, 0] == 0: r = 2 * r
    return np.where(sizes == 0, 1, r).sum()
# a series
def g(w):
    angle = np.linalg.norm(w)
    if angle < 1e-8: return w
    return w * np.sin(angle) / angle
def f(x): return g(x[0] * x).sum() + x[1]
# a tie that another condition overrules
def f(x):
    if x[0] == 0 and x[1] > 2: return 1.0
    return np.exp(x).prod()
# a result that no gradient reaches
def g(a): return 1.0 if a == 0 else math.expm1(a) / a
def f(x): return np.exp(x).prod() * (g(x[0]) > 0)
# a square that would underflow
def f(x):
    size, square = abs(x[0]), 0.0
    if size > 1e-16: square = size * size
    return x[0] * (1 - square / 3) + x[1]
# a solver's choice of step
def f(x):
    y = last = 2 + x[0]
    while abs(y * y - x.sum()) > 1e-13:
        step = 0.1 if y == 2 else (y * y - x.sum()) / (y + last)
        last, y = y, y - step
    return y
# a range
def f(x):
    scale = 2.0 if abs(x[0]) < 0.1 else 3.0
    return scale * np.exp(x).prod()
""")


@pytest.mark.parametrize("name", SPECIAL)
def test_a_special_case_names_its_line_and_a_nearby_point_works(hooked, name):
    source = HEADER + SPECIAL[name]
    f, line = hooked(source).f, source[: source.index("# here")].count("\n") + 1
    with pytest.raises(at.errors.CutGradientError, match=rf"py:{line}, .* special case .* nearby"):
        at.grad(f)(POINT)
    assert np.allclose(at.grad(f)(NEARBY), differences(f, NEARBY, 1e-4))


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_tie_keeps_its_gradient(hooked, name):
    assert_differentiates(hooked(HEADER + HARMLESS[name]).f, POINT)


def test_the_other_arguments_of_a_special_case_have_their_slopes(hooked):
    f = hooked(HEADER + SPECIAL["an early return"]).f
    assert at.grad(lambda a: f([0.0, a]))(1.3) == 1


def test_forward_mode_refuses_a_special_case(hooked):
    f = hooked(HEADER + SPECIAL["an early return"]).f
    with pytest.raises(at.errors.CutGradientError, match="special case"):
        at.jvp(f, (POINT,), (np.ones(2),))


def test_a_refused_array_is_still_the_one_that_others_refer_to(hooked):
    source = """
def add(total, k):
    if k != 0: total += k
    return total
def f(x):
    total = np.ones(2)
    add(total, x[0])[0] = 5
    return x[1] * float(total[0] > 4)
"""
    assert list(at.grad(hooked(HEADER + source).f)(POINT)) == [0, 1]


def test_a_loop_takes_few_passes_over_the_tape(hooked, monkeypatch):
    source = """
def step(a): return 1.0 if np.maximum(-a, 0) == 0 else 0.0
def f(x):
    for _ in range(500): x = x + step(x[1]) / 500
    return x.prod()
"""
    passes, real = [], ties.largest_slope
    monkeypatch.setattr(ties, "largest_slope", lambda x: passes.append(1) or real(x))
    assert_differentiates(hooked(HEADER + source).f, POINT)
    assert 0 < len(passes) < 30


def test_a_cache_that_compares_text_raises(hooked):
    source = """
class Square:
    last = None
    def __call__(self, x):
        if "%r" % x != self.last: self.last, self.result = "%r" % x, x * x
        return self.result
"""
    square = hooked(source).Square()
    square(np.float64(0.7))
    with pytest.raises(at.errors.CutGradientError, match="equals one that the library has kept"):
        at.grad(square)(np.float64(0.7))


@pytest.mark.parametrize(
    ("same", "default", "given"),
    [
        ("array_equal", "1.0", "x[0]"),
        ("array_equal", "None", "x[0]"),
        ("array_equal", "'auto'", "x[0]"),
        ("array_equal", "{}", "x"),
        ("array_equiv", "1", "float(x[0])"),
        ("array_equal", "[1, 1]", "[x[0], 1.0]"),
        ("allclose", "(1.0, 1.0)", "list(x)"),
    ],
)
def test_a_setting_that_equals_its_default_is_taken(hooked, same, default, given):
    library = hooked(f"""
        import numpy as np

        def equal(a, b): return np.{same}(a, b)

        def f(x):
            settings = dict(size={default})
            for key, value in dict(size={given}).items():
                if not equal(value, settings[key]):
                    settings[key] = value
            return np.ravel(settings["size"])[0] ** 3 + x[1]
    """)
    assert at.grad(library.f)(np.ones(2)).tolist() == [3, 1]
