import numpy
import pytest

import autotape as at
import autotape.numpy as np
from benchmarks.sparse_jacobian import PROBLEMS, point, prepared


@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_matrix_is_the_dense_one(problem):
    f, kind = PROBLEMS[problem]
    expected = getattr(at, kind)(lambda x: f(np, x))(point(16))
    numpy.testing.assert_allclose(prepared("autotape", problem, 16)().toarray(), expected)
