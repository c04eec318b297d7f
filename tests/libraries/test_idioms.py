"""Ways in which installed libraries hold, name and hand on their numbers."""

import textwrap

import numpy as np
import pytest

import autotape as at
from tests.libraries.differences import assert_differentiates

HEADER = """
import hashlib, random
import numpy as np
from scipy import integrate, sparse
from scipy.sparse.linalg import spsolve

def objects(*items):
    made = np.empty(len(items), object)
    for i, item in enumerate(items):
        made[i] = item
    return made
"""
RIGHT = {
    "__getattribute__": """
        class Table:
            def __getattribute__(self, name):
                return 3.0 if name == "a" else object.__getattribute__(self, name)
        def f(x): return Table().a * x.prod()
    """,
    "__array__ called by name": "def f(x): return (x.__array__() ** 2).sum() * x[0].__array__()",
    "an index of a subclass": """
        class Faces(np.ndarray):
            def __add__(self, other): raise NotImplementedError
        FACES = np.array([[0, 1], [1, 1]]).view(Faces)
        def f(x): return x[FACES].prod()
    """,
    "a wrapper of arrays": """
        class Metres:
            def __init__(self, value): self.value = value
            def __array__(self, dtype=None, copy=None): return np.asarray(self.value)
            def __array_ufunc__(self, ufunc, method, *args):
                try: iter(None)
                except TypeError: pass
                return Metres(100 * ufunc(*(getattr(a, "value", a) for a in args)))
            def __array_function__(self, function, types, args, kwargs):
                return function(*(getattr(a, "value", a) for a in args)) + 1
        def f(x): return (x * Metres(2.0)).value @ np.add(x, Metres(x)).value + np.dot(x, Metres(x))
    """,
    "a class method": """
        def f(x): return np.polynomial.Polynomial.fit([0, 1, 2], [x[0], 1, x[1] ** 2], 1)(0.3)
    """,
    "objects to floats": """
        def f(x):
            held, out = objects(*x), np.zeros(2)
            out[:] = held
            return held.astype(float) @ np.array(held, float) + np.asarray(held, dtype=float) @ out
    """,
    "objects in arithmetic": """
        def f(x): return (objects(*x) * x).sum() + (objects(1.0, 2.0) * x).sum()
    """,
    "floats to objects": """
        def f(x):
            held = np.empty(2, object)
            held[:] = x
            held += x
            made = np.array([x[0], x[1]], dtype=object)
            assert made.dtype == x.astype(object).dtype == object
            return (held * made * x.astype(object)).sum() + np.array([x[0], None])[0]
    """,
    "arrays of arrays": """
        def f(x):
            ragged = np.array([x, x[:1]], dtype=object)
            return ragged[0] @ x * ragged[1][0] + np.concatenate(objects(x, x * x)).sum()
    """,
    "text of many places": """
        def f(x):
            first = float(f"{x[0]:.14f}") * float("%.14e" % x[0])
            return first * float(str(x[1])) * float("{:.18f}".format(x[1]))
    """,
    "a cache by a digest": """
        last = square = None
        def f(x):
            global last, square
            key = hashlib.md5(("a_%r" % float(x[0])).encode()).hexdigest()[:16] + ".dat"
            if key != last:
                last, square = key, x[0] ** 2
            assert key[:16] in hashlib.new("md5", f"a_{float(x[0])!r}".encode()).hexdigest()
            return square * x[1]
    """,
    "digests of constants": """
        def f(x):
            hasher = hashlib.sha1(np.ones(2))
            hasher.update(b"a")
            return (hasher.copy().digest()[0] + int(hasher.hexdigest()[:2], 16)) * x.prod()
    """,
    "a LIL array": """
        def f(x):
            matrix = sparse.lil_array((4, 4))
            for i in range(3):
                matrix[np.ix_([i, i + 1], [i, i + 1])] += (x[0] + i * x[1]) * (2 * np.eye(2) - 1)
            matrix[0, :] = 0
            matrix[0, 0] = 1
            return spsolve(matrix.tocsr(), np.ones(4)).sum() + matrix.nnz
    """,
    "a LIL matrix that another name refers to": """
        def f(x):
            matrix = other = sparse.lil_matrix((3, 3))
            matrix.setdiag(x[1], 2)
            matrix[np.ix_([0, 1], [0, 1])] += np.outer(x, x)
            matrix += sparse.eye(3) * x[0]
            matrix *= x[0]
            matrix -= np.ones((3, 3))
            return (other.toarray() ** 2).sum() + isinstance(other, sparse.lil_matrix)
    """,
    "conversions to and from LIL": """
        def f(x):
            matrix = sparse.diags(x).tolil()
            matrix[0, 1] = 3
            fixed = matrix.tocsr()
            matrix[0, 0] = 5
            return (fixed @ matrix).sum() + (sparse.lil_matrix(np.outer(x, x)) @ x).sum()
    """,
    "diagonals and entries": """
        def f(x):
            rows, columns, values = sparse.find(sparse.spdiags(np.array([x, x * x]), [0, 1], 2, 2))
            return values @ (1 + rows + 3 * columns + np.arange(3))
    """,
    "a double integral": """
        def f(x):
            return integrate.dblquad(lambda v, u: u * v * x[0], 0, x[1], 0, lambda u: u * x[0])[0]
    """,
}
REFUSED = {
    "few places": ('def f(x): return float(f"{x[0]:.3f}")', "parsed from the text"),
    "a digest of an array": ("def f(x): return hashlib.md5(x)", "digest is made of a recorded"),
    "a seed": (
        "def f(x): return int(hashlib.md5(str(x[0]).encode()).hexdigest()[:4], 16) * x[1]",
        "integer is made of a digest",
    ),
    "a digest as a key": (
        "def f(x): return {}.get('a' + hashlib.md5(str(x[0]).encode()).hexdigest(), x[1])",
        "digest of a recorded number is a key",
    ),
    "a seed of text": ("def f(x): random.seed(str(x[0]))", "seed is made of"),
    "a binary digest": ("def f(x): return hashlib.md5(str(x[0]).encode()).digest()", "binary"),
    "a subclass of float": ("class A(float): pass\ndef f(x): return A(x[0])", "subclass of float"),
    "float.__new__": ("def f(x): return float.__new__(float, x[0])", "subclass of float"),
    "a field": ("def f(x): np.zeros(2, [('a', float)])['a'] = x", "structured array"),
    "the rows of a LIL array": ("def f(x): return sparse.diags(x).tolil().rows", "tocsr"),
    "ode's state": (
        "def f(x): return integrate.ode(lambda t, y: -y).set_initial_value(x)",
        "Use solve_ivp",
    ),
    "ode's function": (
        "def f(x): return integrate.ode(lambda t, y: -x[0] * y).set_initial_value(1).integrate(1)",
        "Use solve_ivp",
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_gradient_is_that_of_finite_differences(hooked, name):
    f = hooked(HEADER + textwrap.dedent(RIGHT[name])).f
    plain = hooked(HEADER + textwrap.dedent(RIGHT[name])).f
    f(np.array([0.7, 1.3]))  # It fills any cache.
    for _ in range(2):
        assert_differentiates(f, [0.7, 1.3], plain)


@pytest.mark.parametrize("name", REFUSED)
def test_the_error_names_the_cause(hooked, name):
    source, message = REFUSED[name]
    with pytest.raises(at.errors.AutotapeError, match=message):
        at.grad(hooked(HEADER + source).f)(np.array([0.7, 1.3]))


def test_ode_runs_on_constants_under_a_tape(hooked):
    source = """
def f(x):
    solver = integrate.ode(lambda t, y, k: -k * y).set_initial_value(np.ones(2)).set_f_params(2.0)
    return solver.integrate(0.5) @ solver.integrate(1.0) * x.prod()
"""
    assert_differentiates(hooked(HEADER + source).f, [0.7, 1.3])
