"""Work on tracked values in another thread is not recorded, so a derivative through it raises."""

import concurrent.futures
import math
import pickle

import numpy as np
import pytest
import scipy.linalg

import autotape as at
import autotape.numpy as anp


def in_a_thread(f, *args):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(f, *args).result()


@at.custom_gradient
def on_host(x):
    return at.asarray(x.numpy() * 2), lambda g: 2 * g


def with_a_tape_of_its_own(x):
    with at.Tape():
        return x[0] * 2.0


def eagerly(x):
    with at.execution_mode("eager"):
        return x * x


def written(x):
    y = anp.zeros(2)
    y[0] = x[0]
    return y


WORK = {
    "op": lambda x: x * x,
    "ufunc": anp.sin,
    "several results": lambda x: at.linalg.slogdet(at.diag(x))[1],
    "traced": at.function(at.sin),
    "custom": on_host,
    "gradient": lambda x: at.grad(lambda y: (y * x).sum())(at.ones(2)),
    "own tape": with_a_tape_of_its_own,
    "eager": eagerly,
    "write": written,
}
REFUSED = pytest.raises(at.errors.FailedPreconditionError, match="another thread")


@pytest.mark.parametrize("make", [at.asarray, anp.array, np.array])
@pytest.mark.parametrize("name", WORK)
def test_a_gradient_through_another_thread_raises(name, make):
    def f(x):
        print(x)  # An array then has a copy of its values, on which NumPy could compute.
        return x.sum() + in_a_thread(WORK[name], x).sum()

    with REFUSED:
        at.grad(f)(make([1.0, 2.0]))


def into_numpys_array(x):
    out = np.zeros(2)
    out[:] = x**2
    return out.sum()


CONVERSIONS = {
    "float": lambda x: float(x[0] ** 2),
    "complex": lambda x: complex(x[0]).real,
    "math": lambda x: math.sin(x[0]),
    "asarray": lambda x: np.asarray(x).sum(),
    "atleast_1d": lambda x: np.atleast_1d(x).sum(),
    "SciPy": scipy.linalg.norm,
    "a write": into_numpys_array,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)).sum(),
    "bytes": lambda x: np.frombuffer(anp.array(x).tobytes(), x.dtype).sum(),
    "item": lambda x: anp.array(x).item(0),
    "tolist": lambda x: sum(anp.array(x).tolist()),
    "NumPy's array, scaled": lambda x: (np.ones(2) * anp.array(x)[0]).sum(),
    "a scalar times NumPy's array": lambda x: (anp.array(x)[0] * np.ones(2)).sum(),
}


@pytest.mark.parametrize("make", [anp.array, np.array])
@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_conversion_in_another_thread_cuts_no_gradient(name, make):
    def f(x):
        return x.sum() + in_a_thread(CONVERSIONS[name], x)

    with REFUSED:
        at.grad(f)(make([1.0, 2.0]))
    with REFUSED:
        at.jvp(f, (make([1.0, 2.0]),), (np.ones(2),))


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_likewise_for_a_variable(wrap):
    w = at.Variable(2.0)
    work = wrap(lambda: w * w)
    for _ in range(2):
        with at.Tape() as tape:
            loss = w + in_a_thread(work)
        with REFUSED:
            tape.gradient(loss, w)


def test_likewise_in_forward_mode():
    with REFUSED:
        at.jvp(lambda x: x + in_a_thread(at.sin, x), (at.asarray(1.0),), (1.0,))


def test_a_thread_that_logs_or_gives_constants_is_unaffected():
    w = at.Variable(2.0)
    with at.Tape() as tape:
        y = w * w
        assert in_a_thread(lambda: (float(y / 2), np.asarray(w).item())) == (2, 2)
        assert in_a_thread(lambda: f"{y:.1f} " + "%.1f" % y) == "4.0 4.0"  # noqa: UP031
        assert in_a_thread(lambda: float(at.stop_gradient(y)) + int(y)) == 8
        unused = in_a_thread(lambda: y * w)
        loss = y * in_a_thread(lambda: at.stop_gradient(y + w)) * in_a_thread(lambda: y > 0)
    assert unused.item() == 8
    assert tape.gradient(loss, w).item() == 24


def test_a_thread_takes_its_own_gradients_beside_an_open_tape():
    w = at.Variable(3.0)

    def step():
        with at.Tape() as inner:
            loss = w * w
        return float(np.asarray(inner.gradient(loss, w)))

    with at.Tape() as tape:
        loss = w * in_a_thread(step)
    assert tape.gradient(loss, w).item() == 6


def test_a_paused_tape_hears_nothing():
    w = at.Variable(3.0)
    with at.Tape() as tape:
        with tape.stop_recording():
            constant = in_a_thread(lambda: w * w)
        loss = w * constant
    assert tape.gradient(loss, w).item() == 9
