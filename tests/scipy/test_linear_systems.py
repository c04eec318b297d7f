import numpy as np
import pytest
import scipy.signal

import autotape as at
from autotape.scipy import signal
from tests.libraries.differences import assert_differentiates

A, B, C = np.array([[0.0, 1], [-2, -3]]), np.array([[0.5], [1]]), np.array([[1.0, 2]])


def discrete(method, alpha=None):
    return lambda m, x: m.cont2discrete((A * x[0], B * x[1], C, np.eye(1)), x[2], method, alpha)


CONVERSIONS = {
    "tf2zpk": lambda m, x: m.tf2zpk([0, x[0], 1], [x[1], 1, x[2], 2]),
    "tf2ss": lambda m, x: m.tf2ss([[1, x[0], 1], [0, 2, 3]], [0, x[1], 1, x[2]]),
    "a strictly proper tf2ss": lambda m, x: m.tf2ss(x[0], [x[1], 1, x[2]]),
    "a gain": lambda m, x: m.tf2ss([x[0]], [x[1] * x[2]]),
    "zoh": discrete("zoh"),
    "bilinear": discrete("bilinear"),
    "gbt": discrete("gbt", 0.3),
}


@pytest.mark.filterwarnings("ignore::scipy.signal.BadCoefficients")
@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_a_conversion_has_scipys_results_and_their_slopes(convert):
    def total(module, x):
        parts = convert(module, x)
        shapes.append([np.shape(part) for part in parts])
        return sum((i + 1) * np.sum(abs(part + 5) ** 2) for i, part in enumerate(parts))

    shapes = []
    assert_differentiates(
        lambda x: total(signal, x), [0.7, 1.3, 0.4], lambda x: total(scipy.signal, x)
    )
    assert shapes[0] == shapes[-1]


@pytest.mark.filterwarnings("ignore::scipy.signal.BadCoefficients")
def test_a_numerators_leading_zero_keeps_its_slope():
    assert at.grad(lambda b: signal.tf2ss([b, 1], [2, 1])[3].sum())(np.float64(0)) == 0.5
