import numpy as np

import autotape as at
from benchmarks.poisson import energy


def test_the_energy_scales_as_the_inverse_square_of_the_conductivity():
    conductivity = np.random.default_rng(0).uniform(0.5, 2, (5, 5))
    value, gradient = at.value_and_grad(energy)(conductivity)
    np.testing.assert_allclose((gradient * conductivity).sum(), -2 * value)
