import re

import jax
import numpy as np
import pytest

import autotape as at
from autotape.ops.nn import convolution_kernels
from autotape.ops.nn.window_geometry import Window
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


@pytest.mark.parametrize(
    "x_shape, w_shape, strides, padding, dilation, groups",
    [
        ((2, 5, 6, 3), (3, 3, 3, 8), (1, 2), [(1, 1), (2, 0)], 1, 1),
        ((2, 5, 6, 4), (3, 3, 1, 4), 1, [(1, 1), (1, 1)], 1, 4),
        ((1, 8, 7, 2), (2, 3, 1, 6), (3, 2), [(4, 0), (0, 3)], (2, 1), 2),
        ((2, 37, 2), (3, 1, 2), 1, [(0, 0)], 1, 2),
        ((1, 3, 2, 3, 2), (2, 2, 2, 1, 2), 1, [(1, 0), (0, 0), (0, 1)], 1, 2),
        ((6, 700, 4), (3, 2, 2), 1, [(0, 0)], 1, 2),
        ((2, 5, 4, 3), (1, 1, 3, 2), (2, 1), [(0, 1), (2, 0)], 1, 1),
        ((2, 9, 8, 3), (2, 3, 3, 2), (4, 2), [(3, 0), (0, 4)], (2, 1), 1),
    ],
    ids=["few terms", "depthwise", "strided", "uneven slabs", "3-D", "groups", "1x1", "gaps"],
)
def test_each_cpu_kernel(x_shape, w_shape, strides, padding, dilation, groups):
    def model(x, w, g):
        with at.Tape() as tape:
            tape.watch([x, w])
            y = at.nn.conv(x, w, strides, padding, dilation=dilation, groups=groups)
        return y, *tape.gradient(y, [x, w], g)

    def reference(x, w):
        return conv(x, w, strides, padding, dilation, groups)

    x, w = uniform(*x_shape), uniform(*w_shape, seed=1)
    g = uniform(*reference(x, w).shape, seed=2)
    y, of_x, of_w = at.testing.run_model(model, [x, w, g], "deferred")
    np.testing.assert_allclose(y, reference(x, w), atol=1e-5)
    for seed in (3, 4):  # It is linear in each operand.
        dx, dw = uniform(*x_shape, seed=seed), uniform(*w_shape, seed=seed)
        np.testing.assert_allclose(np.vdot(of_x, dx), np.vdot(reference(dx, w), g), atol=1e-3)
        np.testing.assert_allclose(np.vdot(of_w, dw), np.vdot(reference(x, dw), g), atol=1e-3)


def test_an_inf_or_a_nan_stays_in_its_windows():
    x = np.array([np.inf, 1, 1, 1, np.nan], np.float32).reshape(1, 5, 1).repeat(8, -1)
    for w, groups in ((np.ones((3, 1, 8)), 8), (np.ones((3, 8, 8)) / 8, 1)):
        y = at.nn.conv(x, w, 1, "SAME", groups=groups).numpy()
        np.testing.assert_array_equal(y[0, :, 0], [np.inf, np.inf, 3, np.nan, np.nan])


@pytest.mark.skipif("jax.default_backend() != 'cpu'")
def test_gradients_have_the_layout_that_xla_runs_fast_in_a_loop():
    window, x, w = Window((3,), (2,), (1,), ((1, 1),)), np.ones((2, 8, 9)), np.ones((3, 9, 4))

    def gradients(g):
        of_x = convolution_kernels.input_gradient(g, w, x.shape, window, 1)
        return of_x, convolution_kernels.weight_gradient(x, g, w.shape, window, 1)

    compiled = jax.jit(lambda gs: jax.lax.map(gradients, gs)).lower(np.ones((5, 2, 4, 4))).compile()
    assert set(re.findall(r"dim_labels=([\w>-]+)", compiled.as_text())) == {"b0f_0io->b0f"}
