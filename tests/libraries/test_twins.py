"""Code of many styles, each compared with finite differences of the same code without the hook."""

import importlib
import textwrap

import numpy as np
import pytest

import autotape as at
from tests.libraries.differences import assert_differentiates

HEADER = """\
from __future__ import annotations
import cmath, contextlib, copy, dataclasses, functools, math, numbers
import concurrent.futures, datetime, decimal, statistics, struct, warnings
import numpy as np
from scipy import integrate, interpolate, optimize, sparse, spatial, stats
"""
# Each defines f(x) for x = [0.7, 1.3]. Blank lines separate them, and a comment names each.
PROGRAMS = """
# conversions
def f(x):
    a, b = map(float, x)
    return complex(a, b).imag * float(x[0]) + round(a) + np.float64(b) + float("2") + x[1].item()

# dtypes
def f(x):
    y = np.array(x, dtype=float).astype(complex) + np.zeros(2, float)
    return np.sum(y.real**2) * (y.dtype == complex) * (np.dtype(float) == x.dtype)

# classes of values
def f(x):
    a = float(x[0])
    answers = [
        isinstance(x, np.ndarray), isinstance(x[0], float), isinstance(a, (int, float)),
        isinstance(x[0], np.floating), isinstance(a, np.floating), isinstance(a, np.ndarray),
        isinstance(x, numbers.Number), isinstance(a, numbers.Real), isinstance(a, int | complex),
        type(a) is float, type(x[0]) is float, type(x) == np.ndarray, a.__class__ is float,
        np.isscalar(a), hasattr(a, "__len__"), isinstance(complex(a), complex),
    ]
    return x[1] * a * sum(2**i for i, answer in enumerate(answers) if answer)

# patterns
def g(x):
    match x:
        case float(a): return 2 * a
        case np.ndarray(): return x.sum()
    return 0
def f(x): return g(float(x[0])) + g(x)

# single dispatch
@functools.singledispatch
def g(x): return 0
@g.register(float)
def _(x): return math.sin(x)
def f(x): return g(x[0]) * x[1]

# every kind of parameter
def g(a, /, b=2, *rest, c, __d=1, **more): return math.hypot(a, b, *rest, c, __d, *more.values())
def f(x): return g(x[0], c=1) + g(1, 2, x[1], c=x[0], e=x[1])

# closures made at import
def make(scale):
    calls = 0
    def g(x):
        nonlocal calls
        calls += 1
        return scale * math.sin(x)
    return g, lambda: calls
g, count = make(3)
def f(x):
    before = count()
    return g(x[0]) * g(x[1]) * (count() - before)

# lambdas and partials in tables
TABLE = [math.exp, lambda x: math.log(x), *[lambda x, n=n: float(x) ** n for n in (2, 3)]]
TABLE.append(functools.partial(math.atan2, 2))
def f(x): return sum(g(x[0]) * g(x[1]) for g in TABLE)

# generators and recursion
def terms(x, n):
    yield math.sin(x) / n
    if n > 1: yield from terms(x + 1, n - 1)
def f(x): return math.fsum(terms(x[0], 3)) * x[1]

# classes
class Base:
    def value(self, x): return math.sin(x)
@dataclasses.dataclass
class Model(Base):
    scale: float
    def __half(self): return float(self.scale) / 2
    def value(self, x): return super().value(x) * self.__half() * super(Model, self).value(x)
    @property
    def log(self): return math.log(self.scale)
    @classmethod
    def of(cls, x): return cls(math.exp(x)) if cls is Model else None
def f(x): return copy.deepcopy(Model.of(x[0])).value(x[1]) + Model(x[1]).log

# locals
def g(a, b):
    c = [a]
    c[0] += b
    return locals()
def f(x): return len(g(*x)) * g(*x)["c"][0]

# the order of an augmented assignment
def f(x):
    totals = {"a": x[0]}
    def change():
        totals["a"] = 100.0
        return x[1]
    totals["a"] *= change()
    return totals["a"]

# caught errors of Python's numbers
import concurrent.futures, datetime, struct
def f(x):
    a, total = float(x[0]), x[1]
    for g in (lambda: a / (a - a), lambda: math.log(-a), lambda: math.exp(a * 1e4)):
        try: total += g()
        except (ZeroDivisionError, ValueError, OverflowError): total += a
    return total

# caches
@functools.lru_cache
def g(x): return math.sin(x)
def f(x): return g(float(x[0])) * g(float(x[1]))

# tables made at import
A, COUNTS = np.array([[1.0, 2], [3, 4]]), np.array([1, 2])
def f(x):
    picked = A[np.argmax(x)] + A[x > 1].sum() + COUNTS.searchsorted(x[1])
    return A.dot(x) @ picked + COUNTS.dot(x) + A.clip(x[0], x[1]).sum() + np.r_[x, 1].prod()

# SciPy's objects made at import
GRID = np.linspace(0, 2, 6)
CURVES = [
    interpolate.interp1d(GRID, GRID**3), interpolate.CubicSpline(GRID, GRID**3),
    interpolate.UnivariateSpline(GRID, np.sin(GRID)), stats.norm(1, 2).pdf, np.poly1d([1, 2, 3]),
    np.polynomial.Chebyshev([1, 2, 3]), np.vectorize(math.erf),
]
TURN, MATRIX = spatial.transform.Rotation.from_rotvec([0.1, 0.2, 0.3]), sparse.eye_array(2).tocsr()
def f(x): return sum(g(x).prod() for g in CURVES) + TURN.apply([*x, 1])[0] + MATRIX.dot(x)[0]

# objects that can be called, as data and as functions
P, CURVE = np.poly1d([1, 2, 3]), interpolate.CubicSpline([0, 1, 2], [0, 1, 4])
def f(x):
    slope = np.polyder(P)
    return np.polyval(slope, x[0]) * np.roots(slope)[0] + integrate.quad(CURVE, 0, x[1])[0]

# vectorized
@np.vectorize
def g(x): return math.sin(x) if x > 1 else x * x
def f(x): return g(x).sum() + np.vectorize(math.erf)(x).sum()

# solvers
def f(x):
    root = optimize.brentq(lambda t: math.exp(t) - x[1] - 1, 0, 2)
    other = optimize.newton(lambda t, a, b: t * t - a * b, 1, args=[x[0], 2])
    return root + other + integrate.quad(math.cos, 0, x[0])[0]

# emath and polynomials
def f(x):
    series = np.polynomial.Polynomial([1, *x]).deriv()
    return abs(np.emath.sqrt(x - 1)).sum() + series(2) + np.polynomial.legendre.legval(0.3, x)

# masked arrays
DATA = np.ma.masked_invalid([1.0, np.nan])
def f(x): return (DATA * x).sum() + np.ma.masked_less(x, 1).mean() + np.ma.log(x - 1).filled(0)[1]

# matrices
M = np.matrix([[1.0, 2], [3, 5]])
def f(x):
    column, square = np.asmatrix(x).T, np.matrix(np.eye(2))
    square[0, 1] = x[0]
    return (column.T * (M * square).I * column)[0, 0]

# a class with __array__
class Cell:
    def __init__(self, x): self.array = np.array([x, [0, 1]])
    def __array__(self, dtype=None, copy=None): return np.asarray(self.array, dtype)
def f(x):
    cell = Cell(x)
    return np.linalg.det(cell) + (np.ones(2) @ cell + x @ cell + np.dot(x, cell)).sum()

# subclasses of ndarray
class Vector(np.ndarray):
    def __new__(cls, values, unit):
        self = np.asarray(values, dtype=float).view(cls)
        self.unit = unit
        return self
    def __array_finalize__(self, source): self.unit = getattr(source, "unit", None)
    def __getitem__(self, index): return super().__getitem__(index) * self.unit
    def length(self): return math.sqrt(np.ndarray.sum(self * self))
class Blank(np.ndarray):
    def __new__(cls, n): return super().__new__(cls, (n,))
NORTH = Vector([0, 1], 3)
def f(x):
    v, blank = 2 * Vector(x, 3) + NORTH, Blank(2)
    blank[:] = x
    return v.length() * v[1] * isinstance(v, Vector) * (type(v) is Vector) + blank.prod()

# writes into new arrays
A = np.array([1.0, 2.0])
def fill(out, x): out[...] = x
def f(x):
    made = [np.empty(2), np.ones_like(A), A.copy(), np.array([1.0, 2]), np.eye(2)[0]]
    for out in made: fill(out, x)
    return np.prod(made)

# writes into NumPy's own arrays
A = np.array([[1.0, 2.0], [3.0, 4.0]])
def f(x):
    a, b, c, d = A * 2, np.exp(A), A.T + 1, np.linspace(0, 1, 2)
    row, both = a[1], {"b": b}
    a[1, 0], d[0] = x
    both["b"] *= x
    c[:, 0] += x
    (A + 0)[0] = x
    return row.prod() + b.sum() + (c**2).sum() + d.sum()

# writes by functions and methods
A = np.array([[1.0, 2.0], [3.0, 4.0]])
def f(x):
    a, b, c, d = A + 1, A + 2, A + 3, A + 4
    np.fill_diagonal(a, x)
    np.add.at(b, [0, 0], x)
    np.multiply(A, x, out=c)
    d.fill(x[0])
    return (a * b * c * d).sum()

# an object that was made before the tape
class Body:
    def __init__(self): self.arrays = {"place": np.zeros(2)}
    def move(self, x):
        place = self.arrays.get("place")
        place[:] = x
    def energy(self): return np.sum(self.arrays["place"] ** 3)
BODY = Body()
def f(x):
    BODY.move(x)
    return BODY.energy()

# caches that compare arrays
class Cache:
    def __init__(self, same): self.same, self.last = same, np.full(2, np.nan)
    def __call__(self, x):
        if not self.same(x, self.last): self.last, self.result = x.copy(), (x**3).sum()
        return self.result
WAYS = np.array_equal, np.allclose, lambda a, b: (a == b).all(), lambda a, b: not np.any(a != b)
CACHES = [Cache(functools.partial(g, rtol=0, atol=0) if g is np.allclose else g) for g in WAYS]
def f(x): return sum(cache(x) + cache(x) for cache in CACHES)

# a check against a new identity matrix
def f(x):
    assert np.allclose(np.diag(x / x), np.eye(2))
    return x.prod()

# Python's own modules
def f(x):
    days = datetime.timedelta(days=np.ones(2)[0]).days
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return days * math.prod(pool.map(math.sin, np.ones(2))) * x.prod()

# numbers that have no array's members
def f(x):
    a, answers = float(x[0]), []
    for g in (len, lambda a: a[0]):
        try: g(a)
        except TypeError: answers.append(True)
    answers += [hasattr(a, "shape"), hasattr(x[0], "shape"), getattr(a, "ndim", None) is None]
    return x[1] * a * sum(2**i for i, answer in enumerate(answers) if answer)

# methods of float, statistics and iterators
def f(x):
    a, b = map(float, x)
    total = float.__mul__(a, b) + float.__rpow__(a, b) + float.__neg__(a) + statistics.mean(x)
    return total + statistics.stdev([a, b, 2]) + np.fromiter((a**k for k in range(9)), float, 3)[2]

# coarse rounding
def f(x): return round(x[0] / 3, 2) * x.prod() + np.round(x / 3, 3).sum()

# fine rounding
def f(x):
    product = round(float(x[0]), 14) * np.round(x, 14).prod()
    return product + (x**2).round(decimals=14)[1] + np.array(x).round(14)[0]

# coarse rounding and text that no gradient reaches
def f(x):
    label = f"{x[0]:.{2}f} {round(x[1], 1)!s:>5}" + " %.1f" % x[1] + " {:.2g}".format(x[0])
    with warnings.catch_warnings(action="ignore"): warnings.warn(label)
    assert type(label) is str and label == "0.70   1.3 1.3 0.7" and copy.deepcopy(label) == label
    return {label: x.prod()}[label] * float(str(2.5))

# a function that exec has made
NAMES = {"array": np.array, "math": math, "sin": np.sin}
exec("def g(a, b): return array([[sin(a), 1], [math.exp(b), 0]])", NAMES)
def f(x): return NAMES["g"](*x).sum()

# a subclass of ndarray over a buffer
class Pair(np.ndarray):
    def __new__(cls, values):
        values = np.array(values, float)
        return super(Pair, cls).__new__(cls, values.shape, float, values)
def f(x): return Pair(x).prod() + Pair([1, 2]) @ x

# neighbours
POINTS = np.array([[0.0, 0], [1, 1], [5, 5]])
TREE = spatial.KDTree(POINTS)
def f(x):
    points = POINTS + x
    _, nearest = TREE.query(x)
    ((i, j),) = spatial.cKDTree(points).query_pairs(2)
    return np.sum((x - POINTS[nearest]) ** 2) + points[i] @ points[j]
""".strip().split("\n\n")


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda text: text.partition("\n")[0][2:])
@pytest.mark.filterwarnings("ignore:the matrix subclass:PendingDeprecationWarning")
def test_a_program_has_its_usual_value_and_the_right_gradient(hooked, write_package, program):
    plain = importlib.import_module(write_package(HEADER + program)).f
    f, x = hooked(HEADER + program).f, np.array([0.7, 1.3])
    for _ in range(2):  # The second time, it meets what the first has left behind.
        np.testing.assert_allclose(float(f(x.copy())), plain(x.copy()), 1e-12)
        assert_differentiates(f, x, plain)


def test_the_user_can_call_a_vectorized_function(hooked):
    library = hooked("import math, numpy\n@numpy.vectorize\ndef g(x): return math.sin(x)")
    assert_differentiates(lambda x: library.g(x).prod(), [0.7, 1.3])
    assert type(library.g([1.0])) is np.ndarray


REFUSED = {
    "a shared array": "def f(x, out=np.zeros(2)):\n    out[:] = x\n    return out.sum()",
    "a cached number": """
        class Cache: last, result = 0.7, 0.49
        def f(x): return x[1] * (Cache.result if x[0] == Cache.last else x[0] ** 2)
    """,
    "a cached tuple": """
        class Cache: last, result = (0.7, 1.3), 0.91
        def f(x): return Cache.result if (x[0], x[1]) == Cache.last else x[0] * x[1]
    """,
    "a cache in globals": """
        last = result = None
        def f(x):
            global last, result
            if x[0] != last: last, result = x[0], x[0] ** 2
            return result * x[1]
    """,
    "a cache in a dict": """
        KEPT = {}
        def f(x):
            last = KEPT.get("x")
            if last != x[0]: KEPT.update(x=x[0], y=x[0] ** 2)
            return KEPT["y"] * x[1]
    """,
    "a cache with a tolerance": """
        class Cache: last = np.zeros(2)
        def f(x):
            if np.abs(x - Cache.last).max() > 1e-9: Cache.last, Cache.result = x.copy(), x.prod()
            return Cache.result
    """,
    "a cache with isclose": """
        KEPT = [0.0, 0.0]
        def f(x):
            if not math.isclose(KEPT[0], x[0]): KEPT[:] = x[0], x[0] ** 2
            return KEPT[1] * x[1]
    """,
    "a cache by text": """
        KEPT = {}
        def f(x):
            if (key := f"{x[0]:.9f}") not in KEPT: KEPT[key] = x[0] ** 2
            return KEPT.get(key) * x[1]
    """,
    "parsed text": "def f(x): return float(('%20.12e' % x[0]).strip()) * x[1]",
    "an array of text": "def f(x): return np.array([str(x[0])]).astype(float)[0] * x[1]",
    "a decimal": "def f(x): return float(decimal.Decimal(str(x[0]))) * x[1]",
    "rounding to a few more places": "def f(x): return round(x[0], 6) * x[1]",
    "a return in finally": """
        def f(x):
            y = 0
            try: y = struct.unpack('d', struct.pack('d', x[0]))[0]
            finally: return y + x[1]
    """,
    "distances of a tree": "def f(x): return spatial.KDTree([[0, 0]]).query(x)[0] + x[0]",
    "the volume of a hull": "def f(x): return spatial.ConvexHull([x, [0, 0], [1, 0]]).volume",
    "bytes": "def f(x): return struct.unpack('d', struct.pack('d', x[0]))[0] + x[1]",
    "a bare except": """
        def f(x):
            try: return stats.gmean(x)
            except: return x[0]
    """,
    "a suppressed error": """
        def f(x):
            with contextlib.suppress(Exception): return stats.trim_mean(x, 0)
            return x[0]
    """,
}


@pytest.mark.parametrize("program", REFUSED.values(), ids=REFUSED)
def test_what_has_no_right_gradient_raises_and_names_the_line(hooked, program):
    f, x = hooked(HEADER + textwrap.dedent(program)).f, np.array([0.7, 1.3])
    before = f(x)
    with pytest.raises(at.errors.CutGradientError, match=r"library_\d+.__init__.py:\d+"):
        at.grad(f)(x)
    np.testing.assert_array_equal(f(x), before)


def test_a_refused_write_leaves_the_object_as_it_was(hooked):
    library = hooked("""
        import numpy as np

        class Body:
            def __init__(self):
                self.place = np.arange(4.0)
                self.tail = self.place[2:]
            def move(self, x): self.place[0] = x
    """)
    body = library.Body()
    kept = body.place
    with pytest.raises(at.errors.CutGradientError, match="other code also refers"):
        at.grad(body.move)(1.0)
    assert body.place is kept and body.tail.base is kept and body.tail.tolist() == [2, 3]
