import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy

import autotape as at
from autotape import errors

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
INITIAL = {"w": X[:3, :2] + 0.5, "b": np.float32([0.1, -0.2])}
TRANSFORMS = {
    "clipped adamw": optax.chain(
        optax.clip_by_global_norm(0.5), optax.adamw(optax.cosine_decay_schedule(0.1, 5))
    ),
    "accumulated momentum": optax.MultiSteps(optax.sgd(0.1, momentum=0.9), 2),
    "with a random key": optax.noisy_sgd(0.1, key=0),
    "injected": optax.inject_hyperparams(optax.adam)(learning_rate=0.1),
}


def loss(m, p, x):
    return m.sum(m.tanh(x @ p["w"] + p["b"]) ** 2)


def key_as_data(x):
    return jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x


def training(transform, noise=lambda x: x):
    variables = jax.tree.map(at.Variable, INITIAL)
    optimizer = at.Optimizer(transform, variables)

    def step(x):
        with at.Tape() as tape:
            value = loss(at, variables, noise(x))
        optimizer.apply(tape.gradient(value, variables))

    return variables, optimizer, step


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["untraced", "traced"])
def test_agrees_with_plain_optax(execution, name, wrap):
    transform = TRANSFORMS[name]
    variables, optimizer, step = training(transform)
    step, values, state = wrap(step), INITIAL, transform.init(INITIAL)
    for _ in range(4):
        step(X)
        updates, state = transform.update(jax.grad(loss, 1)(jnp, values, X), state, values)
        values = optax.apply_updates(values, updates)
    jax.tree.map(
        lambda got, want: np.testing.assert_allclose(got.numpy(), want, 1e-4, 1e-6),
        (variables, optimizer.state),
        (values, jax.tree.map(key_as_data, state)),
    )


@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["untraced", "traced"])
def test_whole_step_is_one_program(wrap):
    step = wrap(training(optax.adam(0.1))[2])
    with at.execution_mode("compiled"):
        for _ in range(4):
            before = at.stats()
            step(X)
            at.sync()
    assert at.stats().program_runs - before.program_runs == 1
    assert at.stats().compilations == before.compilations


def test_complex_variable_descends():
    z = at.Variable(1 + 2j)
    at.Optimizer(optax.sgd(0.25), z).apply(at.grad(lambda z: at.abs(z) ** 2)(z))
    np.testing.assert_allclose(z.item(), 0.5 + 1j, 1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["untraced", "traced"])
@pytest.mark.parametrize("bad, message", [(None, "'bias'.* is None"), (X, "'bias'.*shape")])
def test_bad_gradient_names_its_variable_and_changes_nothing(wrap, bad, message):
    variables = [at.Variable(1.0), at.Variable(2.0, name="bias")]
    with pytest.raises(errors.InvalidArgumentError, match=message):
        wrap(at.Optimizer(optax.sgd(1.0), variables).apply)([1.0, bad])
    assert [v.item() for v in variables] == [1, 2]


def resumable():
    """A traced step with dropout, and by name everything that it changes."""
    rng = at.random.default_rng(0)
    variables, optimizer, step = training(
        TRANSFORMS["clipped adamw"], lambda x: x * (rng.random(x.shape) > 0.3)
    )
    leaves = jax.tree.leaves_with_path([variables, optimizer.state, rng.state])
    return at.function(step), {jax.tree_util.keystr(path): v for path, v in leaves}


def values_after_steps(step, state):
    for _ in range(3):
        step(X)
    return {name: variable.numpy() for name, variable in state.items()}


def test_resumes_bit_for_bit_in_a_new_process(tmp_path):
    run = resumable()
    saved = values_after_steps(*run)
    np.savez(tmp_path / "saved.npz", **saved)
    safetensors.numpy.save_file(saved, tmp_path / "saved.safetensors")
    root = str(Path(at.__file__).parents[1])
    subprocess.run(
        [sys.executable, __file__], cwd=tmp_path, env=os.environ | {"PYTHONPATH": root}, check=True
    )
    expected = values_after_steps(*run)
    for source in ("npz", "safetensors"):
        with np.load(tmp_path / f"from_{source}.npz") as resumed:
            for name, value in expected.items():
                assert resumed[name].tobytes() == value.tobytes() != saved[name].tobytes(), name


if __name__ == "__main__":
    for source, load in [("npz", np.load), ("safetensors", safetensors.numpy.load_file)]:
        step, state = resumable()
        for name, value in load(f"saved.{source}").items():
            state[name].assign(value)
        np.savez(f"from_{source}.npz", **values_after_steps(step, state))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("transform", [optax.adam(0.1), optax.noisy_sgd(0.1, key=0)])
def test_a_copy_goes_on_alike_with_its_own_variables(duplicate, transform):
    weights = {"w": at.Variable([1.0, 2.0])}
    optimizer = at.Optimizer(transform, weights)
    optimizer.apply({"w": [1.0, -1.0]})
    before = weights["w"].tolist()
    copied, its_optimizer = duplicate((weights, optimizer))
    its_optimizer.apply({"w": [3.0, 0.5]})
    assert weights["w"].tolist() == before != copied["w"].tolist()
    optimizer.apply({"w": [3.0, 0.5]})
    np.testing.assert_allclose(copied["w"].numpy(), weights["w"].numpy(), rtol=1e-6)


def test_function_among_the_extra_arguments_is_read_afresh():
    def update(updates, state, params, *, rate):
        return -rate() * updates, state

    w, box = at.Variable(0.0), {}
    optimizer = at.Optimizer(optax.GradientTransformationExtraArgs(lambda _: (), update), w)
    rate = lambda: box["rate"]  # noqa: E731
    for box["rate"] in (1.0, 10.0):
        optimizer.apply(1.0, rate=rate)
    assert w == -11


@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["untraced", "traced"])
def test_a_schedule_sees_a_rate_that_the_loop_sets(wrap):
    v, rates = at.Variable(0.0), {"now": 1.0}
    optimizer = at.Optimizer(optax.sgd(lambda step: rates["now"]), v)
    step = wrap(lambda: optimizer.apply(1.0))
    for rates["now"] in (1.0, 1.0, 0.25):
        step()
    assert v.item() == -2.25


@pytest.mark.parametrize("start, gain", [(0, 1), (False, 1), (0.0, 1j)])
def test_state_is_never_truncated(start, gain):
    total = optax.GradientTransformation(
        lambda _: {"sum": start}, lambda g, s, _: (g, {"sum": gain * g})
    )
    w = at.Variable(1.0)
    with pytest.raises(errors.InvalidArgumentError, match=r"state\['sum'\] has the dtype"):
        at.Optimizer(total, w).apply(0.25)
    assert w == 1


def test_a_hyperparameter_is_set_as_in_optax():
    w = at.Variable(0.0)
    optimizer = at.Optimizer(optax.inject_hyperparams(optax.sgd)(learning_rate=1.0), w)
    step, rates = at.function(lambda: optimizer.apply(1.0)), optimizer.state.hyperparams
    step()
    for rates["learning_rate"] in (0.5, np.float32(0.25)):
        optimizer.apply(1.0)
    step()
    assert w == -2
    rates["learning_rate"] = 4.0
    with pytest.raises(errors.InvalidArgumentError, match=r"learning_rate'\].assign"):
        step()
    assert copy.deepcopy(optimizer).state.hyperparams["learning_rate"].item() == 4


@pytest.mark.parametrize("as_rate", [lambda v: v, lambda v: lambda count: v])
def test_a_variable_as_the_rate_names_the_remedy(as_rate):
    optimizer = at.Optimizer(optax.sgd(as_rate(at.Variable(0.1))), at.Variable(1.0))
    with pytest.raises(errors.AutotapeError, match="inject_hyperparams"):
        optimizer.apply(1.0)
