import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from benchmarks.memory import step


@pytest.mark.parametrize("checkpointed", [False, True])
def test_step_matches_jax_with_a_short_last_segment(checkpointed):
    x, *weights = np.random.default_rng(0).standard_normal((4, 2, 2), np.float32)

    def loss(w):
        return jnp.mean(jnp.tanh(jnp.tanh(jnp.tanh(x @ w[0]) @ w[1]) @ w[2]) ** 2)

    got = step(at.asarray(x), [at.Variable(w) for w in weights], 2, checkpointed)
    expected = jax.jit(jax.grad(loss))(weights)
    np.testing.assert_allclose([*got.values()], expected, rtol=1e-4, atol=1e-6)
