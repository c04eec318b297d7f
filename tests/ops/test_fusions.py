"""What is lowered for a GPU, compiled by the CPU's XLA with barriers kept as a GPU keeps them."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at

pytestmark = pytest.mark.skipif("jax.default_backend() != 'cpu'")
X = np.random.default_rng(0).standard_normal((64, 32), np.float32)
OPTIONS = {
    "xla_disable_hlo_passes": "cse_barrier_expander",
    "xla_cpu_experimental_ynn_fusion_type": "",
}


def as_on_a_gpu(function, *arrays):
    return jax.jit(function).trace(*arrays).lower(lowering_platforms=("cuda",)).compile(OPTIONS)


def on_tensors(function):
    return lambda *arrays: jax.tree.map(at.Tensor.jax, function(*map(at.asarray, arrays)))


def fusions(program):
    return len(re.findall(r" fusion\(", program.as_text().partition("ENTRY")[2]))


def layer_norm(xp, nn, x, scale, offset):
    if xp is at:
        return nn.layer_norm(x, scale, offset)
    x = x - x.mean(-1, keepdims=True)
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale + offset


def repeated(step):
    return lambda xp, nn, x: step(xp, nn, step(xp, nn, step(xp, nn, x)))


MODELS = {
    "gelu": lambda xp, nn, x: nn.gelu(x),
    "exact gelu": lambda xp, nn, x: nn.gelu(x, approximate=False),
    "silu": lambda xp, nn, x: nn.silu(x),
    "layer norm": layer_norm,
    "divisions": repeated(lambda xp, nn, x: xp.tanh(x) * 2 + x / (1 + x * x)),
    "activations": repeated(lambda xp, nn, x: nn.softplus(x / 2) * nn.elu(x) + nn.sigmoid(x)),
    "both": repeated(lambda xp, nn, x: xp.tanh(x) / (1 + nn.softplus(x)) + xp.sin(x) * nn.silu(x)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_gradient_fuses_as_well_as_jaxs(name):
    arrays = [X, X[0], X[1]] if name == "layer norm" else [X]

    def gradient(grad, xp, nn):
        def loss(inputs, weights):
            return xp.sum(MODELS[name](xp, nn, *inputs) ** 2 * weights)

        return lambda weights, *inputs: grad(loss)(inputs, weights)

    ours = as_on_a_gpu(on_tensors(gradient(at.grad, at, at.nn)), X, *arrays)
    theirs = as_on_a_gpu(gradient(jax.grad, jnp, jax.nn), X, *arrays)
    assert 0 < fusions(ours) <= 1.2 * fusions(theirs)
    for got, expected in zip(ours(X, *arrays), theirs(X, *arrays), strict=True):
        np.testing.assert_allclose(got, expected, 0, 1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_divisions_are_not_merged(dtype):
    x = np.full(4, 1e25, dtype)
    twice = as_on_a_gpu(on_tensors(lambda x, y: x / y / y), x, x)
    np.testing.assert_allclose(twice(x, x), 1e-25, rtol=1e-6)
    merged = as_on_a_gpu(lambda x, y: x / y / y, x, x)
    assert not np.allclose(merged(x, x), 1e-25, atol=0)


def test_a_constant_epsilon_does_not_overflow_a_norm():
    x = np.float32([[1e-30, -1e-30], [1e30, -1e30]])
    norm = as_on_a_gpu(on_tensors(lambda x: at.nn.rms_norm(x, epsilon=0.0)), x)
    np.testing.assert_allclose(norm(x), np.sign(x), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_special_values_pass_a_fence(dtype):
    with jax.enable_x64(True):
        x = jnp.array([np.nan, np.inf, -np.inf, -0.0, 0.1], dtype)
        quotient = as_on_a_gpu(on_tensors(lambda x: x / 1), x)(x)
    assert np.asarray(quotient)[1:].tobytes() == np.asarray(x)[1:].tobytes()
    assert np.isnan(np.asarray(quotient)[0])


def test_jax_transforms_a_fence():
    function = on_tensors(lambda x: 1 / x)
    slopes = jax.vmap(jax.grad(jax.grad(function)))(jnp.array([1.0, 2.0]))
    np.testing.assert_allclose(slopes, [2, 0.25])


@pytest.mark.parametrize("dtype", [np.float32, np.int32, bool])
def test_native_max_pool_agrees(dtype):
    x = np.random.default_rng(0).normal(0, 3, (2, 7, 6, 2)).round().clip(None, 2).astype(dtype)
    if dtype is np.float32:
        x[0, 3, 3, 0] = np.nan
    pool = on_tensors(lambda x: at.nn.max_pool(x, (3, 2), 2, "SAME"))
    np.testing.assert_array_equal(as_on_a_gpu(pool, x)(x), pool(x))
