"""What would cut a gradient without being meant to raises. Printing never does."""

import logging
import math
import pickle

import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp


def into_an_array(x):
    array = np.zeros(1)
    array[0] += x
    return array[0]


CUTS = [float, math.exp, lambda x: complex(x).real, into_an_array, pickle.dumps]


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("x", [3.0, at.asarray(3.0), anp.float64(3)], ids=type)
@pytest.mark.parametrize("derivative", [at.grad, lambda f: lambda x: at.jvp(f, x, x)[1]])
def test_number_of_a_recorded_value(cut, x, derivative):
    for wrap in (lambda f: f, at.checkpoint):
        with pytest.raises(ValueError, match=r"x\.numpy\(\)|sequence"):
            derivative(wrap(lambda x: (cut(x), x)[1]))(x)


def test_number_baked_into_a_trace_raises_once_a_tape_tracks_it():
    x = at.asarray(2.0)
    f = at.function(lambda: x * math.sqrt(x))
    f()
    with at.Tape() as tape, pytest.raises(at.errors.InvalidArgumentError, match="Python number"):
        tape.watch(x)
        f()


@pytest.mark.parametrize("x", [1.5, at.asarray(1.5), anp.float64(1.5)], ids=type)
def test_printing_never_raises(x, caplog):
    def f(x):
        text = "%.1f %d"
        assert text % (x, x) == f"{x:.1f} {int(x)}" == "1.5 1"
        text %= x, x
        logging.warning("%.2e", x)
        return x * x

    assert at.grad(f)(x) == 3 and caplog.messages == ["1.50e+00"]


@pytest.mark.parametrize("x", [at.ones(2), anp.ones(2)], ids=type)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_an_operand_with_its_own_arithmetic_is_not_taken_for_bare_data(x):
    class Series:
        __array_ufunc__ = staticmethod(lambda *_, **__: NotImplemented)

        def __array__(self, dtype=None, copy=None):
            return np.ones(2)

    for other in (np.ma.masked_equal([1.0, -9], -9), np.matrix([1.0, 2]), Series()):
        uses = [lambda x, y=other: x * y, lambda x, y=other: anp.where(x > 0, x, y)]
        if isinstance(other, np.ndarray):  # `autotape.numpy` keeps the meaning of these.
            uses = uses[:1] if isinstance(x, at.Tensor) else []
        for f in uses:
            with pytest.raises(at.errors.InvalidArgumentError, match="bare data"):
                at.grad(lambda x, f=f: f(x).sum())(x)
        assert at.grad(lambda x, y=other: (x * np.asarray(y)).sum())(x)[0] == 1


def test_cuts_that_are_meant_are_silent():
    @at.custom_gradient
    def exp(x):
        y = math.exp(x)
        return y, lambda g: g * y

    x = at.Variable(0.0)
    with at.Tape() as tape:
        y = exp(x)
        assert y.item() == int(y) == float(at.stop_gradient(y)) == float(f"{y:.1f}") == 1
        with tape.stop_recording():
            assert float(y) == 1
    assert float(y) == tape.gradient(y, x) == 1
