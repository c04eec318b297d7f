"""What probably loses a gradient or an update warns at the user's line, and keeps its result."""

import operator
import warnings

import pytest

import autotape as at
from autotape.errors import GradientWarning


@pytest.fixture(autouse=True)
def no_other_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", GradientWarning)
        yield


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"])
@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_update_that_only_rebinds(name, wrap):
    v = at.Variable(7.0)
    with pytest.warns(GradientWarning, match="v.assign") as seen:
        result = wrap(lambda: getattr(operator, f"i{name}")(v, 2.0))()
    assert seen[0].filename == __file__
    assert v == 7 and result == getattr(operator, name)(7.0, 2.0)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function, at.checkpoint])
def test_sum_that_starts_from_a_weight_is_silent(wrap):
    bias = at.Variable(1.0)

    def model(x):
        h = bias
        h += x
        return h

    assert at.grad(wrap(model))(2.0) == 1


def test_statistic_updated_under_a_tape_warns():
    mean = at.Variable(0.0, trainable=False)
    with at.Tape(), pytest.warns(GradientWarning, match="assign_add"):
        mean += 1.0


@pytest.mark.parametrize("function, count", [(at.sin, 1), (at.multiply, 2), (at.matmul, 2)])
@pytest.mark.parametrize("extra", [(None, None), ({}, None), (at.ones(2), at.ones(2))])
def test_further_operands_are_refused_by_a_warm_op(function, count, extra):
    x = at.ones(2)
    for _ in range(3):
        function(*[x] * count)
    with pytest.raises(TypeError):
        function(*[x] * count, *extra)
