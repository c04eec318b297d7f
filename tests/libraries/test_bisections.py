import textwrap

import numpy as np
import pytest

import autotape as at
from tests.libraries.differences import assert_differentiates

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
    "a coarse one, by its width": """
        def f(x):
            low, high = 0.0, 3.0
            while high - low > 1e-3:
                middle = low + 0.5 * (high - low)
                low, high = (low, middle) if math.exp(middle) > x.sum() else (middle, high)
            return low + x[0]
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
}
OTHER_LOOPS = {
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


@pytest.mark.parametrize("program", BISECTIONS.values(), ids=BISECTIONS)
def test_a_bisection_keeps_its_value_and_refuses_a_slope(hooked, program):
    f, x = hooked(HEADER + textwrap.dedent(program)).f, np.array([0.7, 1.3])
    value, pull_back = at.vjp(f, x)
    assert float(value) == pytest.approx(f(x), 1e-14)
    for derivative in (lambda: pull_back(1.0), lambda: at.jvp(f, (x,), (x,))):
        with pytest.raises(at.errors.CutGradientError, match=r"__init__.py:\d+, .* bisection"):
            derivative()


def test_a_result_beside_a_bisections_has_its_slope(hooked):
    f = hooked(HEADER + textwrap.dedent(BISECTIONS["a midpoint"])).f
    assert_differentiates(lambda x: (f(x), x.prod())[1], [0.7, 1.3])


@pytest.mark.parametrize("program", OTHER_LOOPS.values(), ids=OTHER_LOOPS)
def test_another_loop_that_halves_is_differentiated(hooked, program):
    assert_differentiates(hooked(HEADER + textwrap.dedent(program)).f, [0.7, 1.3], rtol=1e-5)
