import numpy as np
import pytest

from benchmarks.solvers import MODELS, gradient, solved
from tests.scipy.derivatives import differences


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_is_that_of_scipys_solve(name):
    p = np.array(MODELS[name][1])
    expected = differences(lambda p: solved(name, p), p, 2e-3 if name != "dosing" else 3e-2)
    np.testing.assert_allclose(gradient(name, p), expected, atol=1e-3 * abs(expected).max())
