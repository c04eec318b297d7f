"""What was computed in 64 bits keeps them outside the block that turned x64 on."""

import copy
import pickle

import jax
import numpy as np
import optax
import pytest

import autotape as at

TINY = 1e-12


def assert_excess(tensor, base, excess):
    assert tensor.dtype == np.float64
    np.testing.assert_allclose(tensor.numpy() - base, excess * TINY, rtol=1e-2)


@pytest.fixture
def x():
    with jax.enable_x64(True):
        return at.Variable(np.array(1 + TINY))


@pytest.mark.parametrize("wrap", [lambda f: f, at.function, at.checkpoint])
def test_backward_pass(execution, x, wrap):
    with jax.enable_x64(True), at.Tape(persistent=True) as tape:
        y = wrap(lambda: x * x)()
    assert_excess(tape.gradient(y, x), 2, 2)
    assert_excess(tape.jacobian(y, x), 2, 2)
    assert_excess(tape.gradient(y, x, np.array(1 + TINY)), 2, 4)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
@pytest.mark.parametrize("derivative", [at.grad, at.jacobian])
def test_block_inside_the_function(execution, wrap, derivative):
    def f(x):
        with jax.enable_x64(True):
            wide = at.astype(x, at.float64)
            return at.astype((wide * (1 + TINY) - wide) / TINY, at.float32)

    np.testing.assert_allclose(derivative(wrap(f))(np.float32(3)).numpy(), 1, rtol=1e-3)


def test_tangent(x):
    accumulator = at.ForwardAccumulator(x, np.array(1 + TINY))
    with jax.enable_x64(True), accumulator:
        y = 2 * x
    assert_excess(accumulator.jvp(y), 2, 2)


def test_products_keep_their_precision():
    w = at.Variable(np.eye(2, dtype=np.float32))
    seen = []
    registry = at.GradientRegistry(at.default_registry)
    registry.register("Sin", lambda op: lambda g: seen.append(jax.default_matmul_precision.value))
    with jax.default_matmul_precision("highest"), at.Tape(registry=registry) as tape:
        y = at.sin(w)
    tape.gradient(y, w)
    assert seen == ["highest"]


def test_copies_and_exports(execution, x):
    for duplicate in (copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
        assert_excess(duplicate(x), 1, 1)
        assert_excess(duplicate(x.read()), 1, 1)
    assert x.jax().dtype == np.float64
    with jax.enable_x64(True):
        saved = pickle.dumps(at.asarray(2**40))
    assert pickle.loads(saved).item() == 2**40


def test_updates(execution, x):
    assert_excess(x.assign_add(TINY), 1, 2)
    assert_excess(x.assign_sub(at.asarray(0.5)), 0.5, 2)
    assert_excess(x.assign(np.array(3 + TINY)), 3, 1)
    at.Optimizer(optax.sgd(1.0), x).apply(1.0)
    assert_excess(x, 2, 1)
