import numpy
import pytest

import autotape as at
import autotape.numpy as np
from benchmarks.in_place import fill, wave


@pytest.mark.parametrize("program", [fill, wave])
def test_the_gradient_matches_a_difference_in_numpy(program):
    ends = [program(numpy, 0.2 + step, 6) for step in (1e-6, -1e-6)]
    slope = at.grad(lambda rate: program(np, rate, 6))(np.float64(0.2))
    numpy.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-6, rtol=1e-6)
