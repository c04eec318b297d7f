import numpy as np
import pytest
import scipy.constants

from autotape.scipy import constants
from tests.scipy.against_scipy import check


@pytest.mark.parametrize("scales", [("C", "F"), ("Rankine", "kelvin"), ("f", "r")])
def test_temperatures(scales):
    ours, theirs = constants.convert_temperature, scipy.constants.convert_temperature
    check(lambda x: ours(x, *scales) / 100, lambda x: theirs(x, *scales) / 100, np.array([-4.0, 9]))


@pytest.mark.parametrize("name", ["lambda2nu", "nu2lambda"])
def test_light(name):
    ours, theirs = getattr(constants, name), getattr(scipy.constants, name)
    check(lambda x: ours(x * 3e8), lambda x: theirs(x * 3e8), np.array([1.0, 2.0]))
