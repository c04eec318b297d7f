import numpy
import pytest

import autotape as at
import autotape.numpy as np

START = [0.1, 0.2, 0.3]
EITHER = pytest.mark.parametrize("library", [np, numpy])


def shifted(x):
    x[1:] += np.sin(x[:-1])
    return x


@EITHER
def test_check_gradients_of_a_function_that_writes_into_its_argument(library):
    at.testing.check_gradients(shifted, [library.array(START)])
    with pytest.raises(AssertionError):
        at.testing.check_gradients(
            lambda x: shifted(x) * at.stop_gradient(x), [library.array(START)]
        )


@pytest.mark.parametrize("mode", at.testing.MODES)
def test_run_model_writes_into_a_copy(mode):
    x = np.array(START)
    result = at.testing.run_model(shifted, [x], mode)
    numpy.testing.assert_allclose(result, START + numpy.sin([0, *START[:-1]]), rtol=1e-14)
    assert x.tolist() == START
