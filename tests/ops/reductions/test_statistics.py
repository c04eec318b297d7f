"""Gradients of the statistical ops at the edges, against values worked out by hand."""

import jax
import numpy as np
import pytest

import autotape as at

nan, inf = np.nan, np.inf


def gradient_of(function, x):
    with at.Tape() as tape:
        tape.watch(x)
        y = at.sum(function(x))
    return tape.gradient(y, x)


GRADIENTS = [
    (at.cumprod, [2, 0, 4], [1, 10, 0]),
    (lambda x: gradient_of(at.cumprod, x)[0], [0, 0, 5], [0, 6, 0]),
    (lambda x: at.real(at.fft.rfft(x, n=2)), [1, 2, 3], [2, 0, 0]),
    (at.std, [3, 3], [0, 0]),
    (at.nanstd, [0.1, nan, 0.1, 0.1], [0, 0, 0, 0]),
    (lambda x: at.nanvar(x, 1), [[nan, nan], [1, 3]], [[0, 0], [-1, 1]]),
    (at.nanmax, [nan, -inf], [0, 1]),
    (at.median, [1, 1, 1, 5, 0], [1 / 3, 1 / 3, 1 / 3, 0, 0]),
    (lambda x: at.pad(x, 1, "median"), [1, 3, 3], [1, 2, 2]),
    (at.median, [1, 2, inf], [0, 1, 0]),
    (lambda x: at.nanmedian(x, 1), [[nan, nan], [nan, 3]], [[0, 0], [0, 1]]),
    (lambda x: at.interp(x, [0, 1, 1], [0, 2, 5]), [-inf, 0.5, inf], [0, 2, 0]),
]


@pytest.mark.parametrize("mode", at.testing.MODES)
def test_gradients_at_the_edges(mode):
    def model(*inputs):
        return [gradient_of(case[0], x) for case, x in zip(GRADIENTS, inputs, strict=True)]

    with jax.enable_x64(True):
        results = at.testing.run_model(model, [np.array(c[1], float) for c in GRADIENTS], mode)
    for result, (_, x, expected) in zip(results, GRADIENTS, strict=True):
        np.testing.assert_allclose(result, expected, 1e-12, err_msg=str(x))


def test_every_quantile_method_agrees_with_numpy():
    x, q = np.array([4.0, 1, 9, 2, 30, 7]), np.array([0, 0.25, 0.5, 0.75, 0.875, 1])
    for method in at.ops.sorting.quantiles._POSITIONS:
        expected = np.quantile(x, q, method=method)
        np.testing.assert_allclose(at.quantile(x, q, method=method), expected, 1e-5, err_msg=method)


@pytest.mark.parametrize("position", [at.argmax, at.argmin])
def test_position_among_complex_values_is_refused_at_the_call(position):
    with pytest.raises(ValueError, match="needs real values"):
        position(at.asarray([1j, 2]))
