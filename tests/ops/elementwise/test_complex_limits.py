"""On a branch cut, the sign of a zero picks the side, for the value and for its slope."""

import jax
import numpy as np
import pytest

import autotape as at

ON_AXES = [
    complex(*pair[::turn])
    for r in (2, -2, 0.5, -0.5)
    for pair in ((r, 0.0), (r, -0.0))
    for turn in (1, -1)
]


def along_the_axes(step):
    return np.array(
        [
            complex(z.real + step, z.imag) if z.real else complex(z.real, z.imag + step)
            for z in ON_AXES
        ]
    )


@pytest.mark.parametrize("mode", ["deferred", "interpreted"])
def test_values_and_slopes_along_the_cuts(mode):
    names = "sqrt log log1p asin acos atan asinh acosh atanh".split()
    points = np.array(ON_AXES)

    def model(z, direction):
        return [at.jvp(getattr(at, name), (z,), (direction,)) for name in names]

    with jax.enable_x64(True):
        results = at.testing.run_model(model, [points, np.where(points.real, 1, 1j)], mode)
    for name, (value, slope) in zip(names, results, strict=True):
        f = getattr(np, name)
        np.testing.assert_allclose(value, f(points), atol=1e-12, err_msg=name)
        difference = (f(along_the_axes(1e-6)) - f(along_the_axes(-1e-6))) / 2e-6
        np.testing.assert_allclose(slope, difference, atol=1e-7, err_msg=name)
