"""The tuning leans on what JAX does and does not promise. These tests fail if that changes."""

import jax
import jax.numpy as jnp
import pytest

from autotape.backends.xla.cpu_tuning import _on_the_calling_thread

pytestmark = pytest.mark.skipif("jax.default_backend() != 'cpu'")


def heavy(x):
    return [jax.lax.fori_loop(0, 20, lambda _, y: jnp.tanh(y @ x), x)]


def test_dead_callback_is_compiled_away():
    lowered = jax.jit(_on_the_calling_thread(heavy)).lower(jnp.eye(4))
    assert "callback" in lowered.as_text()
    assert "custom_call_target" not in lowered.compile().as_text()


def test_program_with_a_dead_callback_has_ended_when_its_call_returns():
    function, x = jax.jit(_on_the_calling_thread(heavy)), jnp.eye(400).block_until_ready()
    assert all(function(x)[0].is_ready() for _ in range(5))
