import numpy as np
import pytest

import autotape as at
from tests.ops.slopes import slopes


@pytest.mark.parametrize("mode", at.testing.MODES)
@pytest.mark.parametrize("norm", [at.nn.layer_norm, at.nn.rms_norm])
def test_squares_neither_overflow_nor_underflow(norm, mode):
    sizes = np.array([[1e30], [1e-30]], np.float32)
    signs = np.array([1, 1, -1, -1], np.float32)

    def model(x):
        return slopes(lambda x: norm(x, epsilon=0)[:, 0], x)[:2]

    value, gradient = at.testing.run_model(model, [sizes * signs], mode)
    want = [0.5, -0.5, 0, 0] if norm is at.nn.layer_norm else [0.75, -0.25, 0.25, 0.25]
    np.testing.assert_allclose(value, 1, 1e-6)
    np.testing.assert_allclose(gradient * sizes, [want] * 2, atol=1e-6)


@pytest.mark.parametrize("mode", at.testing.MODES)
def test_equal_values_normalise_to_zero(mode):
    def model(x):
        return slopes(lambda x: at.nn.layer_norm(x, epsilon=0.01)[0], x)

    value, first, second = at.testing.run_model(model, [np.full(3, 1234567.9)], mode)
    assert value == 0
    np.testing.assert_allclose([first, second], [[20 / 3, -10 / 3, -10 / 3], [0, 0, 0]], 1e-6, 1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: at.nn.layer_norm(x, np.ones(2)),
        lambda x: at.nn.layer_norm(x, None, np.ones((2, 2, 3))),
        lambda x: at.nn.rms_norm(x, epsilon=-1.0),
        lambda x: at.nn.group_norm(x, 2),
        lambda x: at.nn.fused_batch_norm(x, np.ones(2), np.ones(3)),
        lambda x: at.nn.standardize(x * 1j),
    ],
)
def test_bad_input(call):
    with pytest.raises(at.errors.InvalidArgumentError):
        call(np.ones((2, 3)))
