"""What probably loses a gradient or an update warns at the user's line, and keeps its result."""

import math
import warnings

import numpy as np
import pytest

import autotape as at
from autotape.errors import GradientWarning


@pytest.fixture(autouse=True)
def no_other_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", GradientWarning)
        yield


def into_an_array(x):
    array = np.zeros(1)
    array[0] += x
    return array[0]


@pytest.mark.parametrize("cut", [lambda x: float(x), lambda x: complex(x).real, into_an_array])
@pytest.mark.parametrize("wrap", [lambda f: f, at.checkpoint])
@pytest.mark.parametrize("derivative", [at.grad, lambda f: lambda x: at.jvp(f, x, 1.0)[1]])
def test_number_of_a_recorded_tensor(execution, cut, wrap, derivative):
    with pytest.warns(GradientWarning, match=r"\.item\(\)") as seen:
        assert derivative(wrap(lambda x: x * cut(x)))(3.0) == 3
    assert [warning.filename for warning in seen] == [__file__]


def test_number_baked_into_a_trace_warns_once_a_tape_tracks_it():
    x = at.asarray(2.0)
    f = at.function(lambda: x * math.sqrt(x))
    f()
    with at.Tape() as tape, pytest.warns(GradientWarning):
        tape.watch(x)
        f()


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


@pytest.mark.parametrize("function, count", [(at.sin, 1), (at.multiply, 2), (at.matmul, 2)])
@pytest.mark.parametrize("extra", [(None, None), ({}, None), (at.ones(2), at.ones(2))])
def test_further_operands_are_refused_by_a_warm_op(function, count, extra):
    x = at.ones(2)
    for _ in range(3):
        function(*[x] * count)
    with pytest.raises(TypeError):
        function(*[x] * count, *extra)
