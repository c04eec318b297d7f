from math import inf, nan

import numpy as np
import pytest

import autotape as at
from tests.ops.record import uniform
from tests.ops.records.convolution import meetings
from tests.ops.records.pooling import pool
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


@pytest.mark.parametrize("mode", ["interpreted", "deferred"])
@pytest.mark.parametrize(
    "space, window, strides, padding",
    [
        ((7, 6), (3, 3), (2, 2), [(1, 1), (1, 1)]),
        ((4, 5), (3, 3), (1, 1), [(1, 1), (0, 2)]),
        ((9, 8), (2, 1), (4, 3), [(1, 0), (0, 0)]),
        ((1, 2), (5, 4), (3, 5), [(4, 4), (1, 3)]),
        ((7, 7), (6, 6), (2, 1), [(1, 1), (0, 0)]),
    ],
    ids=["overlaps", "dense", "gaps", "mostly padding", "many taps"],
)
def test_shares_of_ties(space, window, strides, padding, mode):
    rng = np.random.default_rng(0)
    x = rng.choice([-inf, 0, 1, inf, nan], (2, *space, 3), p=[0.4, 0.3, 0.2, 0.06, 0.04])
    top = pool(np.max, x, window, strides, padding)
    g, direction = uniform(*top.shape), uniform(*x.shape, seed=1)
    pairs = list(meetings(top.shape[1:-1], space, window, strides, padding, 1))
    chosen = [(x[:, *at_x] == top[:, *at_y]) | np.isnan(x[:, *at_x]) for at_y, _, at_x in pairs]
    ties, gradient, tangent = np.zeros(top.shape), np.zeros(x.shape), np.zeros(top.shape)
    for (at_y, _, _), flags in zip(pairs, chosen, strict=True):
        ties[:, *at_y] += flags
    for (at_y, _, at_x), flags in zip(pairs, chosen, strict=True):
        gradient[:, *at_x] += flags * g[:, *at_y] / ties[:, *at_y]
        tangent[:, *at_y] += flags * direction[:, *at_x] / ties[:, *at_y]

    def model(x, g, direction):
        def pooled(x):
            return at.nn.max_pool(x, window, strides, padding)

        return *at.jvp(pooled, [x], [direction]), at.grad(lambda x: at.sum(pooled(x) * g))(x)

    results = at.testing.run_model(model, [x, g, direction], mode)
    for got, want in zip(results, (top, tangent, gradient), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6)


@pytest.mark.parametrize("channels, groups", [(3, 1), (16, 16)])
def test_a_fused_convolution_keeps_its_maxima(channels, groups):
    """If the gradient's kernel rounded the inputs anew, some windows would have no maximum."""

    def model(x, w, bias):
        def total(bias):
            return at.sum(at.nn.max_pool(at.nn.conv(x, w, 1, "SAME", groups=groups) + bias, 2))

        return at.grad(total)(bias)

    inputs = [uniform(4, 12, 12, channels), uniform(3, 3, channels // groups, 16), uniform(16)]
    np.testing.assert_allclose(at.testing.run_model(model, inputs, "deferred"), 4 * 6 * 6, 1e-5)
