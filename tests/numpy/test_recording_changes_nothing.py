"""What NumPy code sees is the same whether or not it is being differentiated."""

import pickle

import numpy
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose

import autotape as at
import autotape.numpy as np

MATRIX = numpy.array([[1.0, 2, 0.5], [3, 4, -1], [0.3, 2, -2]])
TURNED = MATRIX + 1j * MATRIX[::-1] ** 2


def masked_copy(xp, x):
    y = xp.zeros((3, 3))
    xp.copyto(y, x, where=MATRIX > 1)
    return y


def conjugate_is_the_array(xp, x):
    y = x.copy()
    y.conj()[0] *= 2
    return y


CASES = {
    "copyto": masked_copy,
    "conj": conjugate_is_the_array,
    "allclose": lambda xp, x: x * (xp.allclose(x, x) is True) * (xp.array_equal(x, x) is True),
    "real eig": lambda xp, x: xp.linalg.eig(x[:2, :2])[1],
    "eig in pairs": lambda xp, x: xp.linalg.eig(x - x.T + xp.diag(x[0]))[1],
    "complex eig": lambda xp, x: xp.linalg.eig(x * TURNED)[1],
    "eigh": lambda xp, x: xp.linalg.eigh(x * TURNED)[1],
    "upper eigh": lambda xp, x: xp.linalg.eigh(x * TURNED, "U")[1],
    "left svd": lambda xp, x: xp.linalg.svd((x * TURNED)[:, :2], False)[0],
    "right svd": lambda xp, x: xp.linalg.svd(x * TURNED)[2],
    "sqrt": lambda xp, x: xp.sqrt(-(x + 0j)),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_slope_are_numpys(name):
    f, direction = CASES[name], numpy.cos(MATRIX)
    value, slope = at.jvp(lambda x: f(np, x), (MATRIX,), (direction,))
    ends = [f(numpy, MATRIX + step * direction) for step in (1e-6, -1e-6)]
    assert_allclose(value, f(numpy, MATRIX), atol=1e-12)
    assert_allclose(slope, (ends[0] - ends[1]) / 2e-6, atol=1e-6)


def test_a_write_into_numpys_copy_is_refused():
    x = np.zeros(3)
    with pytest.raises(ValueError, match="read-only"):
        numpy.asarray(x)[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        numpy.nditer(x, op_flags=["readwrite"])
    with pytest.raises(ValueError, match="read-only"):
        scipy.ndimage.uniform_filter(numpy.ones(3), output=x)
    assert numpy.array(x).flags.writeable


def test_pickling_a_recorded_array_raises():
    with pytest.raises(at.errors.InvalidArgumentError, match="pickled"):
        at.grad(lambda x: np.sum(x + pickle.loads(pickle.dumps(x))))(MATRIX)
