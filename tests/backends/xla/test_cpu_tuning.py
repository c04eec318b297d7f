"""The tuning leans on what JAX does and does not promise. These tests fail if that changes."""

import jax
import jax.numpy as jnp
import pytest

import autotape as at
from autotape.backends.xla import cpu_tuning
from autotape.backends.xla.cpu_tuning import _on_the_calling_thread

pytestmark = pytest.mark.skipif("jax.default_backend() != 'cpu'")


def heavy(x):
    return [jax.lax.fori_loop(0, 20, lambda _, y: jnp.tanh(y @ x), x)]


# From which version of JAX on an option is known to be refused, and so is left out
REFUSED_FROM = {"xla_cpu_use_fusion_emitters": (0, 12, 2)}


def test_jax_accepts_every_option_that_is_not_listed_as_refused(monkeypatch):
    is_accepted, asked = cpu_tuning._is_accepted, set()
    monkeypatch.setattr(cpu_tuning, "_is_accepted", lambda o: asked.add(o) or is_accepted(o))
    monkeypatch.setattr(cpu_tuning, "MAX_FUSED_STEPS", 2)
    x = at.asarray(jnp.ones((3, 1, 7, 1)))
    with at.execution_mode("compiled"):
        at.cos(x).numpy()
        at.grad(at.checkpoint(lambda x: at.sum(at.sin(at.sin(x)))))(x).numpy()
    assert {cpu_tuning.QUICK_COMPILE, cpu_tuning.LIBRARY_FUSIONS} < asked
    assert any(str(value).startswith("fusion,cse") for _, value in asked)
    refused = {option[0] for option in asked if not is_accepted(option)}
    assert refused == {name for name, v in REFUSED_FROM.items() if jax.__version_info__ >= v}


def test_an_unknown_option_counts_as_refused():
    assert not cpu_tuning._is_accepted(("xla_cpu_no_such_option", True))


def test_dead_callback_is_compiled_away():
    lowered = jax.jit(_on_the_calling_thread(heavy)).lower(jnp.eye(4))
    assert "callback" in lowered.as_text()
    assert "custom_call_target" not in lowered.compile().as_text()


def test_program_with_a_dead_callback_has_ended_when_its_call_returns():
    function, x = jax.jit(_on_the_calling_thread(heavy)), jnp.eye(400).block_until_ready()
    assert all(function(x)[0].is_ready() for _ in range(5))
