import concurrent.futures
import importlib
import inspect
import math
import pickle
import sys
import traceback

import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp
from tests.libraries.differences import assert_differentiates

DECAY = """
    import math
    import numpy as np

    def f(x):
        'Its docstring.'
        return math.exp(x[0]) * float(np.asarray(x, dtype=float)[1])
"""


@pytest.mark.parametrize(
    "statement, call",
    [
        ("import math", "math.sin"),
        ("import math as m", "m.sin"),
        ("from math import sin as s", "s"),
        ("import cmath", "cmath.sin"),
        ("import numpy.linalg", "numpy.asarray"),
        ("from numpy.lib.scimath import sqrt", "sqrt"),
        ("from numpy import emath", "emath.log"),
        ("import scipy.special as special", "special.erf"),
        ("from scipy import stats", "stats.norm.cdf"),
        ("import importlib", "importlib.import_module('math').sin"),
        ("m = __import__('math')", "m.sin"),
        ("from .helpers import sin", "sin"),
        ("from {name}.inner.deep import cube", "cube"),
    ],
)
def test_every_form_of_import_works_at_the_top_and_in_a_function(hooked, statement, call):
    body = f"return {call}(x[0]).real"
    library = hooked(
        f"{statement}\ndef f(x): {body}",
        helpers="from math import *",
        late=f"def f(x):\n    {statement}\n    {body}",
        inner_____init__="",
        inner___deep="from math import *\ndef cube(x): return pow(x, 3)",
    )
    assert_differentiates(library.f, [0.7])
    assert_differentiates(importlib.import_module(f"{library.__name__}.late").f, [0.7])


def test_a_module_that_is_first_imported_under_a_tape_has_numpys_own_tables(hooked):
    library = hooked(
        "def f(x):\n    from .tables import TABLE\n    return TABLE.dot(x)",
        tables="import numpy as np\ndef make(): return np.ones(2)\nTABLE = make()",
    )
    assert at.grad(library.f)(np.array([1.0, 2.0])).tolist() == [1, 1]
    assert type(library.tables.TABLE) is np.ndarray


def test_it_touches_no_other_module_and_no_file(hooked, write_package, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    library = hooked(DECAY)
    assert_differentiates(library.f, [0.5, 2])
    assert [path.name for path in tmp_path.rglob("*.*")] == ["__init__.py"]
    assert sys.modules["numpy"] is np and sys.modules["math"] is math
    with pytest.raises(at.errors.CutGradientError):
        at.grad(importlib.import_module(write_package(DECAY)).f)(np.ones(2))


def test_a_name_covers_its_submodules_and_no_longer_name(write_package, tmp_path):
    name = write_package(first=DECAY, first_too=DECAY)
    at.install_import_hook(f"{name}.first")
    assert_differentiates(importlib.import_module(f"{name}.first").f, [0.5, 2])
    with pytest.raises(at.errors.CutGradientError):
        at.grad(importlib.import_module(f"{name}.first_too").f)(np.ones(2))


def test_a_package_that_is_already_imported_raises_and_hooks_none(write_package):
    old, new = write_package(), write_package(DECAY)
    importlib.import_module(old)
    with pytest.raises(at.errors.FailedPreconditionError, match=f"{old} has already"):
        at.install_import_hook(new, old)
    with pytest.raises(at.errors.CutGradientError):
        at.grad(importlib.import_module(new).f)(np.ones(2))


def test_hooking_a_package_again_is_harmless(hooked):
    library = hooked(DECAY)
    at.install_import_hook(library.__name__)
    assert_differentiates(library.f, [0.5, 2])


@pytest.mark.parametrize("name", ["numpy", "scipy.stats", "numpy-financial", "", ["a"], math])
def test_what_cannot_be_hooked_raises(name):
    with pytest.raises(at.errors.InvalidArgumentError):
        at.install_import_hook(name)


@pytest.mark.parametrize("cut", ["float(x)", "math.exp(x)", "numpy.asarray(x)", "complex(x).real"])
def test_the_error_of_a_cut_names_the_hook_and_the_package(write_package, cut):
    name = write_package(inner=f"import math, numpy\ndef f(x):\n    return {cut}")
    with pytest.raises(ValueError, match=rf'inner.py:3, call at.install_import_hook\("{name}"\)'):
        at.grad(importlib.import_module(f"{name}.inner").f)(1.0)


def test_the_error_for_a_library_of_jaxs_names_lift_and_not_the_hook(write_package):
    name = write_package("import jax.numpy as jnp\ndef f(x): return jnp.asarray(x)")
    with pytest.raises(at.errors.CutGradientError, match="at.lift") as error:
        at.grad(importlib.import_module(name).f)(at.ones(()))
    assert "install_import_hook" not in str(error.value)


def test_functions_look_as_usual(hooked):
    f = hooked(DECAY).f
    assert (f.__doc__, str(inspect.signature(f))) == ("Its docstring.", "(x)")
    assert inspect.getsource(f).startswith("def f(x):\n    'Its")
    assert pickle.loads(pickle.dumps(f)) is f


def test_a_traceback_shows_the_librarys_line(hooked):
    library = hooked("class A:\n    def f(self, x):\n        y = x\n        raise KeyError(y)")
    with pytest.raises(KeyError) as error:
        at.grad(library.A().f)(1.0)
    last = traceback.extract_tb(error.tb)[-1]
    assert (last.name, last.lineno, last.line) == ("f", 4, "raise KeyError(y)")


def test_after_a_reload_each_function_keeps_its_own_code(hooked):
    library = hooked("def f(x): return 2 * float(x)")
    old = library.f
    with open(library.__file__, "w") as file:
        file.write("def f(x): return 3 * float(x)")
    importlib.reload(library)
    assert (at.grad(old)(1.0), at.grad(library.f)(1.0)) == (2, 3)


def test_with_nothing_recording_results_are_the_usual_ones(hooked):
    library = hooked("""
        import math
        import numpy as np

        def f(x):
            out = np.zeros(2, dtype=float)
            out[0] = x
            return out, out.sum(), math.exp(x), float(x), type(x) is float
    """)
    usual = [np.ndarray, np.float64, float, float, bool]
    assert list(map(type, library.f(1.0))) == usual
    at.grad(lambda x: library.f(x)[2])(1.0)
    assert list(map(type, library.f(1.0))) == usual


def test_arrays_of_autotape_work_with_nothing_recording(hooked):
    library = hooked("""
        import numpy as np

        class Box:
            def __init__(self, x): self.x = x
            def doubled(self):
                assert isinstance(self.x, np.ndarray) and isinstance(self.x[0], float)
                np.asarray(self.x)[:] *= 2
    """)
    x = anp.array([1.0, 2.0])
    library.Box(x).doubled()
    assert x.tolist() == [2, 4]


def test_an_object_that_kept_no_array_of_autotapes_goes_back_to_its_own_code(hooked):
    library = hooked("""
        import sys

        class Scale:
            def times(self, x): return 2 * x
            def caller(self): return sys._getframe(1).f_code.co_name
    """)
    scale = library.Scale()
    assert at.grad(scale.times)(1.0) == 2
    assert scale.caller() == "caller"  # Its twin is called by the function itself.
    assert scale.caller() != "caller"


def test_threads_import_record_and_run_plainly_at_once(write_package):
    names = [write_package(DECAY + "    def g(): return np.zeros(2)\n") for _ in range(4)]

    def work(number):
        at.install_import_hook(name := names[number % 4])
        library = importlib.import_module(name)
        for _ in range(20):
            assert type(library.g()) is np.ndarray
            gradient = at.grad(library.f)(np.array([0.0, number]))
            assert gradient.tolist() == [number, 1]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


def test_every_kind_of_derivative(hooked):
    f, x = hooked(DECAY).f, np.array([0.5, 2.0])
    e = math.exp(0.5)
    np.testing.assert_allclose(at.hessian(f)(x), [[2 * e, e], [e, 0]])
    np.testing.assert_allclose(at.jvp(f, (x,), (np.ones(2),))[1], 3 * e)
    np.testing.assert_allclose(at.vmap(at.grad(f))(np.stack([x, x])), [[2 * e, e]] * 2)
    np.testing.assert_allclose(at.function(at.grad(f))(x), [2 * e, e])
    variable = at.Variable([0.5, 2.0])
    with at.Tape() as tape:
        y = f(variable)
    np.testing.assert_allclose(tape.gradient(y, variable), [2 * e, e], 1e-6)
