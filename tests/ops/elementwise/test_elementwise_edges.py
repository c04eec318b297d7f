"""Values and derivatives where the textbook formulas overflow, cancel or divide by zero."""

import math

import jax
import numpy as np
import pytest
import scipy.special
from absl.testing import parameterized

import autotape as at
from autotape import special

INF, NAN, PI = math.inf, math.nan, math.pi
TAIL = math.exp(-40)

# The function, x, and its value and first two derivatives there.
CASES = {
    "powers at 0": (lambda x: at.sum(x ** at.asarray([0.0, 1.0, 2.0, 3.0])), 0.0, [1, 1, 2]),
    "0 ** x": (lambda x: 0.0**x, 2.0, [0, 0, 0]),
    "tiny quotient": (lambda x: 1e-200 / x, 1e-200, [1, -1e200, INF]),
    "expm1": (at.expm1, -40.0, [-1, TAIL, TAIL]),
    "logaddexp, far": (lambda x: at.logaddexp(0.0, x), -800.0, [0, 0, 0]),
    "logaddexp, tail": (lambda x: at.logaddexp(0.0, x), 40.0, [40, 1, TAIL]),
    "logaddexp of -inf": (lambda x: at.logaddexp(x, x), -INF, [-INF, 0, 0]),
    "logsumexp, tail": (lambda x: special.logsumexp([0.0, x]), -40.0, [TAIL, TAIL, TAIL]),
    "logsumexp of -inf": (
        lambda x: special.logsumexp([special.logsumexp(x + at.full(2, -INF)), x]), 1.0, [1, 1, 0],
    ),
    "logsumexp, no weight": (lambda x: special.logsumexp([x, 1e4], b=[1, 0]), 2.0, [2, 1, 0]),
    "sinc at 0": (at.sinc, 0.0, [1, 0, -PI**2 / 3]),
    "sinc near 0": (at.sinc, 1e-9, [1, -1e-9 * PI**2 / 3, -PI**2 / 3]),
    "exprel": (special.exprel, 0.0, [1, 1 / 2, 1 / 3]),
    "hypot at 0": (lambda x: at.hypot(x, 0.0), 0.0, [0, 0, 0]),
    "hypot, huge": (lambda x: at.hypot(x, 4e200), 3e200, [5e200, 0.6, 1.28e-201]),
    "atan2, tiny": (lambda x: at.atan2(x, 1e-200), 0.0, [0, 1e200, 0]),
    "atan": (at.atan, 1e80, [PI / 2, 1e-160, -2e-240]),
    "asin": (at.asin, 1e-20, [1e-20, 1, 1e-20]),
    "asinh": (at.asinh, 1e200, [math.log(2e200), 1e-200, 0]),
    "xlogy": (lambda x: special.xlogy(0.0, x), 0.0, [0, 0, 0]),
    "log_ndtr": (special.log_ndtr, -1e10, [-5e19, 1e10, -1]),
    "erfcx": (special.erfcx, 1e10, np.array([1e-10, -1e-20, 2e-30]) / PI**0.5),
    "rgamma": (special.rgamma, 0.0, [0, 1, 2 * np.euler_gamma]),
    "i0": (special.i0, 0.0, [1, 0, 0.5]),
    "i1": (special.i1, 0.0, [0, 0.5, 0]),
    "i0e": (special.i0e, 1e16, np.array([1e-8, -0.5e-24, 0.75e-40]) / (2 * PI) ** 0.5),
    "betaln": (lambda x: special.betaln(x, 1.0), 1e18, [-math.log(1e18), -1e-18, 1e-36]),
    "gammainc": (lambda x: special.gammainc(2.0, x), 0.0, [0, 0, 1]),
    # The reflection formula, whose cotangent terms at a half-integer are 0, pi**2 and 0.
    "digamma": (
        special.digamma, -80.5,
        scipy.special.polygamma([0, 1, 2], 81.5) * [1, -1, 1] + [0, PI**2, 0],
    ),
    "fmax": (lambda x: at.fmax(x, NAN), 2.0, [2, 1, 0]),
    "nan_to_num": (at.nan_to_num, NAN, [0, 0, 0]),
}  # fmt: skip


def derivatives(function, x):
    with at.Tape() as outer:
        outer.watch(x)
        with at.Tape() as inner:
            inner.watch(x)
            y = function(x)
        slope = inner.gradient(y, x)
    return [y, slope, outer.gradient(slope, x, unconnected_gradients="zero")]


class EdgeTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.enable_x64(True))

    @parameterized.parameters(*at.testing.MODES)
    def test_derivatives(self, mode):
        def model(*points):
            return [derivatives(c[0], x) for c, x in zip(CASES.values(), points, strict=True)]

        results = at.testing.run_model(model, [np.array(c[1]) for c in CASES.values()], mode)
        for (name, case), result in zip(CASES.items(), results, strict=True):
            np.testing.assert_allclose(result, case[2], rtol=1e-12, err_msg=name)

    def test_exact_values(self):
        factorials = [math.factorial(n) for n in range(19)]
        self.assertEqual(special.gamma(np.arange(1, 20)).numpy().tolist(), factorials)
        self.assertEqual(at.log10([1e3, 1e15]).numpy().tolist(), [3, 15])
        self.assertEqual(at.log2(at.exp2([3.0, 29.0])).numpy().tolist(), [3, 29])

    def test_the_sign_of_zero_is_positive_zero(self):
        self.assertEqual(str(at.sign([-0.0, 0.0, NAN]).numpy().tolist()), "[0.0, 0.0, nan]")

    def test_division_special_cases(self):
        quotients = at.floor_divide([INF, 1.0, -0.0, 1.0], [2.0, -INF, 3.0, -0.0]).numpy()
        self.assertEqual(str(quotients.tolist()), "[inf, -0.0, -0.0, -inf]")
        remainders = at.remainder([-0.0, 0.0, 1.0], [2.0, -2.0, -INF]).numpy()
        self.assertEqual(str(remainders.tolist()), "[0.0, -0.0, -inf]")

    def test_clip_keeps_the_dtype(self):
        self.assertEqual(at.clip(np.float32([1, 5]), np.float64([2, 2])).dtype, np.float32)
        self.assertEqual(at.clip(np.uint8([1, 200]), -5, 300).numpy().tolist(), [1, 200])

    def test_missing_derivatives_raise(self):
        with self.assertRaisesRegex(at.errors.UnimplementedError, "no second derivative in a"):
            derivatives(lambda a: special.gammainc(a, 1.0), at.asarray(2.0))
        with self.assertRaisesRegex(at.errors.InvalidArgumentError, "no derivative in n"):
            special.polygamma(at.asarray(1.0), 2.0)


@pytest.mark.parametrize("exponent", [-1, -2, [1, -2, 1, 1], np.int32(-3)])
def test_integer_to_a_negative_power_is_refused(exponent):
    for _ in range(3):
        with pytest.raises(ValueError, match="negative integer power"):
            at.asarray([1, 2, 3, 10]) ** exponent


def test_integer_to_a_computed_negative_power_is_truncated():
    bases, exponents = np.int32([1, -1, -1, 2, 3, -3, 3]), np.int32([3, 3, 2, 1, 1, 2, -2])
    expected = np.trunc(bases.astype(float) ** -exponents)
    assert (at.asarray(bases) ** -at.asarray(exponents)).tolist() == expected.tolist()


def test_incomplete_gamma_at_large_shapes():
    a = np.float32([20, 50, 300, 1e4, 1e6, 1e9])[:, None]
    x = a + np.sqrt(a) * np.float32([-4, -1, 0, 0.5, 3, 8])
    shapes, points = at.asarray(a + 0 * x), at.asarray(x)
    by_a, by_x = at.grad(lambda a, x: at.sum(special.gammainc(a, x)), (0, 1))(shapes, points)
    lower, upper = special.gammainc(shapes, points), special.gammaincc(shapes, points)
    a, x = a.astype(float), x.astype(float)
    step = 1e-4 * np.sqrt(a)
    sides = np.stack([a - step, a + step])
    # A difference of the smaller tail does not cancel.
    tails = np.where(x < a, scipy.special.gammainc(sides, x), -scipy.special.gammaincc(sides, x))
    slope = (tails[1] - tails[0]) / (2 * step)
    density = np.exp((a - 1) * np.log(x) - x - scipy.special.gammaln(a))
    np.testing.assert_allclose(lower.numpy(), scipy.special.gammainc(a, x), rtol=5e-5)
    np.testing.assert_allclose(upper.numpy(), scipy.special.gammaincc(a, x), rtol=5e-5)
    np.testing.assert_allclose(by_a.numpy(), slope, rtol=1e-4)
    np.testing.assert_allclose(by_x.numpy(), density, rtol=1e-4)
