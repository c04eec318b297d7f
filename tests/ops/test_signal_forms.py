"""Transforms and correlations run at a new size with nothing compiled."""

import jax
import numpy as np
import pytest
import scipy.fft

import autotape as at
from autotape.backends.interface import counts
from autotape.runtime.control import in_mode

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU interprets.")
CASES = {
    name: (getattr(at.fft, name), getattr(scipy.fft, name))
    for name in ("fft", "ifft2", "rfft", "irfft", "hfft", "dct", "idstn")
} | {
    "convolve": (lambda x: at.convolve(x[0], x[1, :3]), lambda x: np.convolve(x[0], x[1, :3])),
    "correlate": (lambda x: at.correlate(x[0], x[1]), lambda x: np.correlate(x[0], x[1])),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_compile_nothing(name):
    (function, reference), rng = CASES[name], np.random.default_rng(0)
    at.sync()
    before = counts["kernel_compilations"] + counts["compilations"]
    for size in (13, 22):
        x, direction = rng.normal(size=(2, 2, size))
        with in_mode("interpreted"):
            value = function(at.asarray(x, "float32")).numpy()
            gradient = at.grad(lambda x: at.sum(abs(function(x)) ** 2))(at.asarray(x, "float32"))
            slope = np.vdot(gradient.numpy(), direction)
        above, below = (np.sum(abs(reference(x + h * direction)) ** 2) for h in (1e-6, -1e-6))
        np.testing.assert_allclose(value, reference(x), atol=1e-4)
        np.testing.assert_allclose(slope, (above - below) / 2e-6, rtol=1e-3)
    assert counts["kernel_compilations"] + counts["compilations"] == before
