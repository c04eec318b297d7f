import numpy as np
import pytest
import scipy.ndimage

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp
from tests.scipy.against_scipy import assert_close, recorded
from tests.scipy.same_call import check, check_formula, check_slope, noise

X, CVAL = noise(5, 4), np.array(0.3)
MODES = "reflect constant nearest mirror wrap grid-constant grid-mirror grid-wrap".split()
POINTS = noise(2, 40) * [[9], [4]] + 2


@pytest.mark.parametrize("mode", MODES)
def test_windows_in_each_mode(mode):
    def call(sp, x, w, cval):
        filters, long = sp.ndimage, w.ravel()
        return [
            *(f(x, w, None, mode, cval, (-1, 1)) for f in (filters.correlate, filters.convolve)),
            *(
                f(x[:2], long, 0, None, mode, cval, 1)
                for f in (filters.correlate1d, filters.convolve1d)
            ),
        ]

    (check if mode == "constant" else check_slope)(call, X, noise(2, 3), CVAL)


def test_complex_windows():
    def call(sp, x, w):
        return [sp.ndimage.correlate(x, w), sp.ndimage.convolve1d(x.real, w[0])]

    check(call, X + 1j * X[::-1], noise(2, 3) + 1j * noise(2, 3, seed=1))


def test_gaussians_by_their_widths():
    def call(sp, x, sigma):
        return sp.ndimage.gaussian_filter(x, sigma, (0, 3), mode=("wrap", "nearest"), radius=3)

    check(call, X, np.array([0.7, 1.3]))
    check_formula(call, X, np.array([0.7, 1.3]))


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x, c: f.gaussian_filter(x, (0, 3 * c), truncate=2.0),
        lambda f, x, c: f.gaussian_filter(x, c + 1, axes=1, mode="constant", cval=c),
        lambda f, x, c: f.gaussian_laplace(x, c + 1, mode=("wrap", "mirror"), truncate=2.0),
        lambda f, x, c: f.gaussian_gradient_magnitude(x, c + 1),
        lambda f, x, c: f.laplace(x, mode=("constant", "wrap"), cval=c),
        lambda f, x, c: f.sobel(x, 0, mode="constant", cval=c) + f.prewitt(x),
        lambda f, x, c: f.uniform_filter(x, (2, 20), mode="constant", cval=c, origin=(-1, 3)),
    ],
)
def test_named_filters(call):
    check_slope(lambda sp, x, c: call(sp.ndimage, x, c), X, CVAL)


def test_a_tiny_gradient_reaches_the_weights():
    w = anp.array(noise(4, 4))
    slope = at.grad(lambda w, k: k * sp.ndimage.correlate(X[:2, :2], w).sum())
    assert_close(slope(w, 1e-30) * 1e30, slope(w, 1.0), 1e-12)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", range(6))
def test_interpolation_by_values_and_points(mode, order):
    def call(sp, x, points, cval):
        return sp.ndimage.map_coordinates(x, points, None, order, mode, cval)

    (check if (mode, order) == ("mirror", 3) else check_slope)(call, X, POINTS, CVAL)


@pytest.mark.parametrize("mode", MODES)
def test_the_prefilter_of_a_long_line(mode):
    check_slope(lambda sp, x: sp.ndimage.spline_filter(x, 5, mode=mode), noise(33, 2))


@pytest.mark.filterwarnings("ignore:It is recommended")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", [0, 1, 3])
def test_shift_and_zoom(mode, order):
    def call(sp, x, by):
        options = {"order": order, "mode": mode, "cval": 0.3}
        return [
            sp.ndimage.shift(x, by, **options),
            sp.ndimage.shift(x, (-4, 2.5), **options, prefilter=False),
            sp.ndimage.zoom(x, (1.8, 0.5), **options),
            sp.ndimage.zoom(x, 2, **options, grid_mode=True),
        ]

    check_slope(call, X, np.array([0.7, -1.2]))


def test_affine_transforms():
    def call(sp, x, m):
        transform, turn = (
            sp.ndimage.affine_transform,
            [[np.cos(np.pi / 2), -1], [1, np.cos(np.pi / 2)]],
        )
        return [
            transform(x, m),
            transform(x, m[0, :2], m[:, 2], (2, 3)),
            transform(x, turn, (3, 0), order=1),
        ]

    check_slope(call, X, np.array([[0.9, 0.2, 0.33], [-0.1, 1.1, 0.27]]))
    check_formula(call, X, np.array([[0.9, 0.2, 0.33], [-0.1, 1.1, 0.27]]))


def test_a_fill_of_nan_leaves_the_gradient_finite():
    slope = at.grad(lambda x: anp.nansum(sp.ndimage.shift(x, 1, order=1, cval=np.nan)))
    assert_close(slope(anp.arange(3.0)), [1, 1, 0], 1e-12)


def test_output_is_an_array_or_a_dtype():
    def in_place(sp, x):
        x = x * 1
        assert sp.ndimage.gaussian_filter(x, 1.0, output=x) is x
        return x

    check_slope(in_place, X)
    assert_close(in_place(sp, anp.array(X)), scipy.ndimage.gaussian_filter(X, 1.0), 0)
    assert recorded(lambda x: sp.ndimage.laplace(x, anp.float32), X).dtype == np.float32
    with pytest.raises(at.errors.UnimplementedError, match="output=float"):
        recorded(lambda sigma: sp.ndimage.gaussian_filter(np.arange(4), sigma), 1.0)
