import numpy
import pytest

import autotape as at
import autotape.numpy as np
from benchmarks import numpy_code
from benchmarks.numpy_programs import PROGRAMS
from benchmarks.resident import STATUS

SIZES = {"binomial": 4, "runoff": 20, "thomas": 1, "soft_dtw": 3, "history": 6}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_gradient_matches_differences_in_numpy(name):
    function, params, _ = PROGRAMS[name]
    size = SIZES.get(name, 2)
    gradient = at.grad(lambda x: function(np, x, size))(np.array(params))
    numpy_code.check_gradients(name, size, [gradient.numpy()])


def test_a_wrong_gradient_is_refused():
    with pytest.raises(AssertionError, match="kalman: the gradient is off"):
        numpy_code.check_gradients("kalman", 2, [numpy.ones(3)])


@pytest.mark.skipif(not STATUS.exists(), reason="It reads Linux's account of memory.")
def test_the_table_has_a_figure_under_each_heading():
    options = numpy_code.parse(["--programs", "binomial", "--scale", "0.01", "--rounds", "1"])
    head, rule, line = numpy_code.table(options, lambda function, *args: function(*args))
    assert line.startswith("| binomial |")
    assert head.count("|") == rule.count("|") == line.count("|")
