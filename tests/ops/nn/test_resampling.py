import jax
import numpy as np
import pytest

import autotape as at
from tests.ops.record import uniform
from tests.ops.records import resampling as scipys

IMAGES = uniform(2, 5, 7, 2)


@pytest.mark.parametrize("options", [{}, {"align_corners": True}, {"method": "nearest"}])
def test_resize_agrees_with_scipy(options):
    expected = scipys.resize(IMAGES, (9, 3), **options)
    np.testing.assert_allclose(at.nn.resize(IMAGES, (9, 3), **options), expected, atol=1e-5)


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_antialiasing_agrees_with_jax(method):
    expected = jax.image.resize(IMAGES, (2, 8, 2, 2), method)
    actual = at.nn.resize(IMAGES, (8, 2), method, antialias=True)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_gradient_is_the_transpose(method):
    matrix = np.asarray(jax.image.resize(np.eye(7), (3, 7), method))
    x, g = uniform(1, 7, 43).astype("f"), uniform(1, 3, 43, seed=1).astype("f")
    y, pull = at.vjp(lambda x: at.nn.resize(x, 3, method, antialias=True), at.asarray(x))
    np.testing.assert_allclose(y, matrix @ x, atol=1e-5)
    np.testing.assert_allclose(pull(g)[0], matrix.T @ g, atol=1e-5)


def test_cubic_has_the_weights_of_keys_kernel():
    impulse = np.eye(5)[2].reshape(1, 5, 1)
    expected = [0, -3 / 32, 0, 19 / 32, 1, 19 / 32, 0, -3 / 32, 0]
    assert at.nn.resize(impulse, 9, "bicubic", align_corners=True).ravel().tolist() == expected


def test_resize_keeps_labels_and_does_not_spread_a_nan():
    labels = at.nn.resize(np.uint8([[[1], [2]]]), 4, "nearest")
    assert (labels.dtype, labels.ravel().tolist()) == (np.uint8, [1, 1, 2, 2])
    row = np.float32([[[1], [np.nan], [3]]])
    np.testing.assert_array_equal(at.nn.resize(row, 3), row)


@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("padding", scipys.MODES)
@pytest.mark.parametrize("align_corners", [False, True])
def test_grid_sample_agrees_with_scipy(method, padding, align_corners):
    grid, options = uniform(2, 9, 2), {"padding": padding, "align_corners": align_corners}
    actual = at.nn.grid_sample(IMAGES, grid, method, **options)
    np.testing.assert_allclose(actual, scipys.grid_sample(IMAGES, grid, method, **options), 0, 1e-5)
    if (method, padding, align_corners) == ("linear", "reflection", False):
        at.testing.check_gradients(
            lambda *args: at.nn.grid_sample(*args, **options), (IMAGES, grid), order=1
        )


def test_far_points_read_the_padding_and_a_nan_shows():
    row, grid = np.float32([[[1], [2]]]), np.float32([[[-np.inf], [1e30], [np.nan]]])
    for padding, expected in [("zeros", [0, 0, np.nan]), ("border", [1, 2, np.nan])]:
        for method in ("linear", "nearest"):
            values = at.nn.grid_sample(row, grid, method, padding=padding)
            np.testing.assert_array_equal(values.ravel(), expected)
    slopes = at.grad(lambda grid: at.nn.grid_sample(row, grid).sum())(grid[:, :2])
    assert slopes.ravel().tolist() == [0, 0]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: at.nn.resize(IMAGES[0, 0], 3), "batch, .space, channels"),
        (lambda: at.nn.resize(IMAGES, (2, 3, 3, 2)), "each of its 2 spatial axes"),
        (lambda: at.nn.resize(IMAGES, 0), "positive length"),
        (lambda: at.nn.resize(IMAGES, 3, "area"), "method='area'"),
        (lambda: at.nn.resize(IMAGES, 3, "nearest", antialias=True), "cannot antialias"),
        (lambda: at.nn.grid_sample(IMAGES, np.zeros((1, 4, 2))), r"grid of \(2, .points, 2\)"),
        (lambda: at.nn.grid_sample(IMAGES, np.zeros((2, 2)), padding="wrap"), "padding='wrap'"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(at.errors.InvalidArgumentError, match=message):
        call()
