import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.derivatives import TASKS, Transforms, make_step
from benchmarks.engines import JAX

REFERENCE = Transforms(
    JAX,
    jnp.asarray,
    jax.grad,
    jax.jacrev,
    lambda f, primal, tangent: jax.jvp(jax.grad(f), (primal,), (tangent,))[1],
    jax.vmap,
)


@pytest.mark.parametrize("task", TASKS)
def test_autotape_matches_jax(task):
    sizes = {"size": 3} if task == "jacobian" else dict(inputs=3, hidden=3, classes=3, batch=2)
    got = make_step(task, "autotape", **sizes)(0)
    expected = jax.jit(TASKS[task](REFERENCE, **sizes))()
    assert got.keys() == expected.keys()
    for key in got:
        assert np.any(expected[key])
        np.testing.assert_allclose(got[key], expected[key], rtol=1e-4, atol=1e-5, err_msg=key)
