import numpy as np
import pytest

from benchmarks.kernels import KERNELS, make_step

IMAGES = {"batch": 2, "side": 5, "channels": 2}
TINY = {
    "attention": {"tokens": 4, "heads": 2, "width": 3},
    "sort": {"rows": 2, "length": 5},
    "top_k": {"rows": 2, "length": 5, "k": 2},
}


@pytest.mark.parametrize("name", KERNELS)
def test_autotape_matches_jax(name):
    sizes = TINY.get(name, IMAGES)
    got, expected = (make_step(name, engine, **sizes)(0) for engine in ("autotape", "jax.jit"))
    for key, value in expected.items():
        assert np.any(value) and got[key].dtype == np.float32
        np.testing.assert_allclose(got[key], value, rtol=1e-4, atol=1e-5, err_msg=key)
