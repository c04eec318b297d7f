import subprocess
import sys

import einops
import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def every_function(x):
    stacked = einops.rearrange([x, 2 * x], "n a b -> b (n a)")
    repeated = einops.repeat(einops.reduce(stacked, "b m -> b", "mean"), "b -> b c", c=2)
    packed, shapes = einops.pack([stacked, repeated], "b *")
    return einops.einsum(*einops.unpack(packed, shapes, "b *"), "b m, b c -> m c")


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
@pytest.mark.parametrize("make", [at.asarray, at.Variable, anp.array])
def test_values_and_gradients_are_numpys(make, wrap):
    value, gradient = wrap(at.value_and_grad(lambda x: every_function(x).sum()))(make(X))
    assert value.dtype == np.float32 and value.item() == every_function(X).sum()
    units = np.eye(6).reshape(6, 2, 3)  # Central differences are exact for a quadratic.
    want = [(every_function(X + e) - every_function(X - e)).sum() / 2 for e in units]
    np.testing.assert_allclose(einops.asnumpy(gradient).ravel(), want)
    assert einops.asnumpy(every_function(make(X))).tolist() == every_function(X).tolist()


def test_einops_may_be_imported_first():
    code = "import einops, autotape; einops.rearrange(autotape.ones(2), 'a -> a 1')"
    subprocess.run([sys.executable, "-c", code], check=True)
