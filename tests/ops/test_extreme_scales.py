"""Gradients that are in range although the textbook formula's intermediates are not."""

import jax
import numpy as np
from absl.testing import parameterized

import autotape as at
from autotape import linalg, nn

BFLOAT16 = jax.numpy.bfloat16
ALTERNATING = np.array([1e200, 1e-200, 1e200, 1e-200])
POINTS = np.array([1.0, 2, 4])
# Of (x[0] - mean) / std at POINTS.
SCORE_SLOPES = np.array([2, -3, 1]) * 3 / 7 / np.sqrt(14)


def fitted_slope(x):
    return linalg.lstsq(x[:, :1], x[:, 1]).solution


def batch_norm(x):
    return nn.fused_batch_norm(x[:, None], [1.0], [0.0], epsilon=0.0)[0][0]


def masked_score(x):
    return nn.standardize(x, epsilon=0.0, where=POINTS > 0)[0]


# Functions that ignore the scale of x, with x and the gradient there.
SCALE_FREE = {
    "lstsq": (fitted_slope, np.array([[1.0, 3], [2, 1]]), np.array([[1, 1], [-3, 2]]) / 5),
    "batch norm": (batch_norm, POINTS, SCORE_SLOPES),
    "standardize": (masked_score, POINTS, SCORE_SLOPES),
}
CASES = {
    "prod": (at.prod, ALTERNATING, 1 / ALTERNATING),
    "prod, a zero": (at.prod, np.r_[ALTERNATING, 0], [0, 0, 0, 0, 1]),
    "prod, two zeros": (at.prod, np.array([0, 1e200, 0, 1e200]), [0, 0, 0, 0]),
    "cumprod": (
        lambda x: at.cumprod(x)[-1],
        np.array([1e100, 1e100, 1e-200, 1e-200]),
        [1e-300, 1e-300, 1, 1],
    ),
    "logaddexp2": (lambda x: at.logaddexp2(*x), np.array([1e15, 1e15 + 1]), [1 / 3, 2 / 3]),
    "even power": (lambda x: x**300.0, np.array(-1, BFLOAT16), -300),
    "huge even powers": (
        lambda x: x ** np.float32([2**24, 2**25, -(2**24), 1 - 2**24]),
        np.full(4, -1, np.float32),
        [-(2**24), -(2**25), 2**24, 1 - 2**24],
    ),
    "huge even power in float64": (lambda x: x**2.0**60, np.array([-1.0, 1]), [-(2**60), 2**60]),
    "std": (at.std, np.array([1e308, -1e308]), [0.5, -0.5]),
    "std in float32": (at.std, np.float32([2.0**127, -(2.0**127)]), [0.5, -0.5]),
    "std that overflows": (
        lambda x: at.std(x, correction=1),
        np.array([1.7e308, -1.7e308]),
        [0.5**0.5, -(0.5**0.5)],
    ),
    "average": (
        lambda x: at.average(x, weights=np.full(4, 6e4, np.float16)),
        np.ones(4, np.float16),
        [0.25] * 4,
    ),
    **{
        f"{name} at {scale}": (function, x * scale, slopes / scale)
        for name, (function, x, slopes) in SCALE_FREE.items()
        for scale in (1e200, 1e-200)
    },
}


class ExtremeScaleTest(parameterized.TestCase):
    @parameterized.parameters(*at.testing.MODES)
    def test_gradients(self, mode):
        def model(*points):
            pairs = zip(CASES.values(), points, strict=True)
            return [at.grad(lambda x, f=case[0]: at.sum(f(x)))(x) for case, x in pairs]

        with jax.enable_x64(True):
            results = at.testing.run_model(model, [case[1] for case in CASES.values()], mode)
        for (name, case), got in zip(CASES.items(), results, strict=True):
            np.testing.assert_allclose(got.astype(float), case[2], rtol=1e-12, err_msg=name)

    def test_std_of_values_whose_difference_overflows(self):
        spreads = at.std(np.float32([[3e38, -3e38], [3e-30, -3e-30]]), axis=1)
        np.testing.assert_allclose(spreads.numpy(), [3e38, 3e-30], rtol=1e-6)

    def test_lstsq_builds_no_square_of_the_rows(self):
        rows = 2**20
        gradient = at.grad(lambda x: fitted_slope(x)[0])(at.ones((rows, 2)))
        np.testing.assert_allclose(gradient.numpy()[0] * rows, [-1, 1], rtol=1e-2)
