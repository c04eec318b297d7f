import numpy as np
import pytest

import autotape as at
from tests.ops.record import uniform
from tests.ops.records.convolution import conv
from tests.ops.slopes import slopes


@pytest.mark.parametrize(
    "batch, length, window", [(6, 700, 3), (2, 70, 66)], ids=["chunks", "long"]
)
def test_weight_gradient_at_large_sizes(batch, length, window, execution):
    x, w = uniform(batch, length, 2), uniform(window, 2, 1)
    weights = uniform(batch, length - window + 1, 1)
    gradient = slopes(lambda w: at.nn.conv(x, w) * weights, at.asarray(w))[1]
    patches = np.lib.stride_tricks.sliding_window_view(x, window, 1)
    want = np.einsum("bnck,bno->kco", patches, weights)
    np.testing.assert_allclose(gradient.numpy(), want, atol=1e-3)


@pytest.mark.parametrize(
    "padding, pairs",
    [
        ("valid", 0),
        (1, 1),
        ((1, 2), [(1, 1), (2, 2)]),
        (np.array([[0, 1], [2, 0]]), [(0, 1), (2, 0)]),
    ],
)
def test_forms_of_padding(padding, pairs):
    x, w = np.arange(12).reshape(1, 3, 4, 1), np.arange(4).reshape(2, 2, 1, 1)
    np.testing.assert_array_equal(at.nn.conv2d(x, w, 1, padding).numpy(), conv(x, w, 1, pairs))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x, w: at.nn.conv(x, w[0]), "as many axes"),
        (lambda x, w: at.nn.conv(x, w, groups=2), "groups"),
        (lambda x, w: at.nn.conv(x, w, 0), "strides"),
        (lambda x, w: at.nn.conv(x, w, 1, "FULL"), "padding"),
        (lambda x, w: at.nn.conv(x, w, 1, -1), "padding"),
        (lambda x, w: at.nn.conv(x, w, dilation=2), "smaller window"),
        (lambda x, w: at.nn.conv2d(x, w), "4 axes"),
        (lambda x, w: at.nn.conv_transpose(x, w[..., :1]), "channels of x"),
        (lambda x, w: at.nn.conv_transpose(x, w, output_padding=1), "below the strides"),
        (lambda x, w: at.nn.conv_transpose(x, w, 1, 4), "less padding"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(at.errors.InvalidArgumentError, match=message):
        call(np.ones((1, 4, 2)), np.ones((3, 2, 2)))
