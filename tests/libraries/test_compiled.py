import importlib.util

import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp
from tests.libraries.differences import assert_differentiates


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


NUMBA = """
    import math, threading
    import numba as nb
    import numpy as np
    from numba import njit

    @njit
    def total(x):
        return sum([math.exp(float(v)) for v in np.abs(x)])

    @nb.njit("void(f8[:], f8[:])")
    def double(x, out):
        for i in nb.prange(len(x)):
            out[i] += 2 * x[i]

    def plain_largest(x):
        return np.argmax(x)

    largest = njit(plain_largest)

    def scaled(x):
        out = np.zeros(2)
        double(np.ones(2), out)
        out[0] += x[0]
        return total(np.ones(2)) * x[largest(x)] * out.prod()

    def through_result(x):
        return total(x) + x[0]

    def through_argument(x):
        out = np.zeros(2)
        double(x, out)
        return out.sum() + x[0]

    def through_thread(x, given):
        out = np.zeros(2)
        thread = threading.Thread(target=double, args=(np.array(given), out))
        thread.start()
        thread.join()
        return out @ x
"""


@needs("numba")
def test_numba_compiles_as_usual_and_its_python_is_differentiated(hooked):
    library, x = hooked(NUMBA), np.array([0.7, 1.3])
    assert library.through_result(x) == pytest.approx(np.exp(x).sum() + 0.7)
    assert library.through_argument(anp.array(x)) == pytest.approx(4.7)
    assert_differentiates(library.scaled, x)
    assert at.grad(lambda x: library.through_thread(x, [1.0, 2.0]))(x).tolist() == [2, 4]
    with pytest.raises((at.errors.CutGradientError, at.errors.FailedPreconditionError)):
        at.grad(lambda x: library.through_thread(x, x))(x)
    for f in (library.through_result, library.through_argument, library.total):
        assert_differentiates(f, x)


@needs("numba")
def test_a_function_of_elements_and_a_cached_one_are_differentiated(hooked):
    library = hooked("""
        import numba, numpy as np

        @numba.vectorize(["f8(f8, f8)"], cache=True)
        def ramp(x, k):
            return 0 if x < 1 else k * x**2

        @numba.extending.register_jitable
        def helper(x):
            out = np.zeros(1)
            out[0] = x[0] * x[1]
            return out[0]

        def make(inner):
            @numba.njit(cache=True)
            def outer(x):
                return inner(x) + ramp(x, x[0]).sum()
            return outer

        f = make(numba.njit(lambda x: helper(x)))
        again = numba.njit(f.py_func)

        @numba.njit
        def copy_first(x, out):
            out[0] = x[0]
            return 1

        def overwritten(x):
            copy_first(x, out := np.full(1, 0.7))
            return out[0] * x[1]
    """)
    assert_differentiates(library.f, [0.7, 1.3])
    assert_differentiates(library.again, [0.7, 1.3])
    assert_differentiates(library.overwritten, [0.7, 1.3])
    assert_differentiates(lambda x: library.ramp(x[1], x[0]), [0.7, 1.3])


@needs("numba")
def test_numba_refuses_where_its_python_would_give_another_result(hooked):
    library = hooked("""
        import numba, numpy as np
        SCALE = 2.0

        @numba.njit
        def frozen(x): return SCALE * x

        @numba.njit
        def noisy(x, out): out[0] = x * np.random.random()

        def written(x):
            noisy(x, out := np.zeros(1))
            return out[0]
    """)
    library.frozen(1.0)
    library.SCALE = 3.0
    for f in (library.frozen, library.written):
        with pytest.raises(at.errors.CutGradientError, match="another result.*NUMBA_DISABLE_JIT"):
            at.grad(f)(1.0)


@needs("numba")
def test_a_function_that_numba_compiles_outside_the_hook_names_a_remedy():
    import numba

    with pytest.raises(at.errors.UnimplementedError, match="install_import_hook"):
        at.grad(numba.njit(lambda x: x.sum()))(np.ones(2))


@needs("numba")
def test_with_numba_turned_off_its_functions_are_differentiated(hooked, monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", 1)
    library = hooked(NUMBA)
    assert_differentiates(lambda x: library.total(x) * library.through_argument(x), [0.7, 1.3])


@needs("pandas")
def test_pandas_takes_what_is_not_recorded(hooked):
    library = hooked("""
        import numpy as np
        import pandas as pd

        def weights():
            made = np.ones(3)
            made[1] = 4
            frame = pd.DataFrame({"a": made, "b": np.zeros(3)})
            frame["c"] = frame.a * made + made * frame.a + made[1] * frame.b
            frame.loc[made > 2, "b"] = made[1]
            return (frame[made > 0].c + frame.b.where(made > 2, made[0])).to_numpy()

        def f(x): return weights() @ x**2 + pd.isna(x).sum()
        def g(x): return pd.Series(x).sum()
        def h(x): return pd.Series(x.astype(object)).astype(float)
    """)
    assert_differentiates(library.f, [1, 2, 3])
    with pytest.raises(at.errors.CutGradientError, match="__init__.py:14, .* Series"):
        at.grad(library.g)(np.ones(3))
    with pytest.raises(at.errors.CutGradientError, match="in place of pandas objects"):
        at.grad(library.h)(np.ones(3))


def test_an_array_that_compiled_code_keeps_takes_no_recorded_value(hooked):
    library = hooked("""
        import numpy as np
        from scipy.spatial import cKDTree

        def f(x):
            points = np.zeros((1, 2))
            tree = cKDTree(points)
            points[0] = x
            return tree.data.sum() + x[0]
    """)
    with pytest.raises(TypeError, match="shares the memory"):
        at.grad(library.f)(np.ones(2))


def test_a_write_by_compiled_code_reaches_an_instance_of_a_subclass(hooked):
    library = hooked("""
        import struct
        import numpy as np

        class Vector(np.ndarray): pass

        def f(x):
            out = np.zeros((1, 2)).view(Vector)
            struct.pack_into("d", out, 0, 3.0)
            return np.asarray(out)[0] @ x
    """)
    assert at.grad(library.f)(np.ones(2)).tolist() == [library.f(np.array([1.0, 0])), 0] == [3, 0]


def test_a_users_callback_gets_arrays_that_take_recorded_values(hooked):
    library = hooked("import numpy as np\ndef run(step): return step(np.ones(2)).sum()")

    def f(x):
        def step(state):
            state[0] = x[0] ** 2
            return state

        return library.run(step)

    assert_differentiates(f, [0.7])
