from math import inf, nan

import numpy as np
import pytest

import autotape as at
from tests.ops.slopes import slopes

# x, (window, strides, padding), values, gradient
CASES = [
    ([7, 7, 1, 2, 9], (2,), [7, 2], [0.5, 0.5, 0, 1, 0]),
    ([1, 5, 5, 0, 0], (3, 1), [5, 5, 5], [0, 1, 2, 0, 0]),
    ([0, 0, -1, -2, -3], (2, 2, 1), [0, 0, -2], [1, 1, 0, 1, 0]),
    ([-inf, -inf, -inf, inf, 0], (2, 2, 1), [-inf, -inf, inf], [1, 0.5, 0.5, 1, 0]),
    ([1, nan, 2, 3, nan], (2,), [nan, 3], [0, 1, 0, 1, 0]),
]


@pytest.mark.parametrize("mode", at.testing.MODES)
def test_ties_overlaps_and_padding(mode):
    def model(*points):
        return [
            slopes(lambda x, options=case[1]: at.nn.max_pool(x, *options), x)
            for case, x in zip(CASES, points, strict=True)
        ]

    points = [np.array(case[0], float).reshape(1, -1, 1) for case in CASES]
    for case, result in zip(CASES, at.testing.run_model(model, points, mode), strict=True):
        np.testing.assert_array_equal(result[0].ravel(), case[2])
        np.testing.assert_array_equal(result[1].ravel(), case[3])


def test_integers():
    x = np.array([[[-3], [-2], [-5]]], np.int8)
    assert at.nn.max_pool(x, 2, padding="SAME").numpy().ravel().tolist() == [-2, -5]
    assert at.nn.avg_pool(x, 2).item() == -2.5


@pytest.mark.parametrize("options", [(5,), (0,), ((2, 2),), (2, 1, 2)])
def test_bad_windows(options):
    with pytest.raises(at.errors.InvalidArgumentError, match="max_pool"):
        at.nn.max_pool(np.ones((1, 4, 1)), *options)
