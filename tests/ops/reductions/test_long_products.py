"""Products whose partial products are out of range, against exact fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import autotape as at

POINTS = np.float32(
    [
        [1e30, 1e30, 1e-30, 1e-30, 3],
        [1e-30, 1e-30, 1e30, 1e30, 0],
        [1e-25, 1e-25, 1e5, 2, 3],
        [1e25, 0, 1e25, 0, 1e-30],
        [1e-30, 1, 1e30, 1e30, -1e-20],
        [1e-22, 1e-22, 1e30, 1, 1],
        [2, -3, 0.5, 4, 1.5],
    ]
)
SEED, DIRECTION = np.float32([0, 1e-20, 0, 2, 1e20]), np.float32([1e-20, 0, 1, 0, 1e10])
ROW, TARGETS = range(5), np.array([1, 1, 1, 1])
# Each function, and which factors make up each of its outputs
FUNCTIONS = {
    "prod": (lambda x: at.prod(x)[None], [ROW]),
    "cumprod": (at.cumprod, [ROW[: i + 1] for i in ROW]),
    "scatter": (lambda x: at.stack([x[0], x[0]]).at[TARGETS].multiply(x[1:]), [ROW[:1], ROW]),
}


def derivative(x, factors, *by):
    if len(set(by)) < len(by) or not set(by) <= set(factors):
        return 0
    return math.prod(Fraction(float(x[i])) for i in factors if i not in by)


def rounded(values):
    """As float32, with subnormal numbers as 0."""
    with np.errstate(over="ignore"):
        values = np.array(values, float).astype(np.float32)
    return np.where(abs(values) < np.finfo(np.float32).tiny, 0, values)


@pytest.mark.parametrize("mode", [*at.testing.MODES, "interpreted"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_are_right_whenever_they_are_in_range(name, mode):
    function, outputs = FUNCTIONS[name]
    seed = SEED[-len(outputs) :]

    def model(x):
        gradient = at.grad(lambda x: at.sum(function(x) * seed))
        second = at.grad(lambda x: at.sum(gradient(x) * DIRECTION))(x)
        return *at.jvp(function, (x,), (DIRECTION,)), gradient(x), second

    v = [Fraction(float(each)) for each in DIRECTION]
    seeded = [(Fraction(float(g)), output) for g, output in zip(seed, outputs, strict=True)]
    pairs = list(itertools.product(seeded, ROW))
    for x in POINTS:
        expected = (
            [derivative(x, output) for output in outputs],
            [sum(v[i] * derivative(x, output, i) for i in ROW) for output in outputs],
            [sum(g * derivative(x, output, i) for g, output in seeded) for i in ROW],
            [sum(g * v[j] * derivative(x, out, i, j) for (g, out), j in pairs) for i in ROW],
        )
        for got, want in zip(at.testing.run_model(model, [x], mode), expected, strict=True):
            np.testing.assert_allclose(rounded(got), rounded(want), rtol=1e-5, err_msg=str(x))


def test_many_factors_that_leave_the_range_and_return(check):
    x = np.repeat(np.float32([1.25, 0.8]), 1000)
    product = np.prod(x, dtype=float)
    check(at.value_and_grad(at.prod), [x], (product, product / x), rtol=1e-3)


def test_complex_factors(check):
    x = np.complex64([1e30j, 1e30, 1e-30, 1e-30j])
    check(at.grad(lambda x: at.real(at.prod(x))), [x], np.conj(-1 / x.astype(complex)))


def test_an_unused_product_passes_no_nan(check):
    check(at.grad(lambda x: at.cumprod(x)[1]), [np.float32([2, 3, np.nan, np.inf])], [3, 2, 0, 0])


def test_half_precision(check):
    x = np.float16([1024, 1024, 2**-10, 2**-10])
    check(at.value_and_grad(at.prod), [x], (1, 1 / x))
    check(lambda x: at.prod(x[:2], initial=2**-10), [x], 1024)
    check(lambda x: at.sum(x, initial=-64000), [np.float16([64000, 64000])], 64000)
