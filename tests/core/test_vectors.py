"""The kernels for large float32 arrays, against NumPy and SciPy in float64, and against JAX."""

import itertools
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.special as special

import autotape as at
from autotape import core
from autotape.runtime.control import in_mode
from autotape.support.machine import thread_count

pytestmark = pytest.mark.skipif(core.vectors is None, reason="The core is not compiled.")
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def interpreted_on_three_threads():
    core.set_threads(3)
    with in_mode("interpreted"):
        yield
    core.set_threads(thread_count())


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def logit_of_gelu(x):
    return (8 / np.pi) ** 0.5 * (x + 0.044715 * x**3)


def slope_of_gate(u, stretch):
    return special.expit(u) * (1 + stretch * special.expit(-u))


FUNCTIONS = {
    "logistic": special.expit,
    "logistic_slope": lambda x: special.expit(x) * special.expit(-x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "lower_expm1": lambda x: np.expm1(np.minimum(x, 0)),
    "tanh_slope": lambda x: np.cosh(x) ** -2,
    "tanh_curvature": lambda x: -2 * np.tanh(x) * np.cosh(x) ** -2,
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_slope": lambda x: special.ndtr(x) + x * np.exp(-x * x / 2) / (2 * np.pi) ** 0.5,
    "silu": lambda x: x * special.expit(x),
    "silu_slope": lambda x: slope_of_gate(x, x),
    "approximate_gelu": lambda x: x * special.expit(logit_of_gelu(x)),
    "approximate_gelu_slope": lambda x: slope_of_gate(
        logit_of_gelu(x), 3 * logit_of_gelu(x) - 2 * (8 / np.pi) ** 0.5 * x
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_keeps_its_relative_precision(name):
    sizes = np.geomspace(1e-30, 200, 20_001, dtype=np.float32)
    x, loop = np.concatenate([-sizes, sizes]), core.vectors.ufunc(name)
    wide = x.astype(float)
    expected = FUNCTIONS[name](wide)
    # A rounding of the exponent counts in a tail, and an absolute one near a slope's root.
    error = (5e-7 + 2e-7 * abs(np.log(abs(expected).clip(1e-38))) * (abs(x) > 1)) * abs(expected)
    error += 1e-37 + 2e-7 * (abs(x + 1) < 0.9) * name.endswith("lu_slope")
    with np.errstate(all="ignore"):
        assert (abs(loop(x) - expected) <= error).all()
        assert np.array_equal(loop(x[::-7]), loop(x)[::-7])
        limits = loop(np.float32([-np.inf, np.inf, np.nan]))
        far = FUNCTIONS[name](np.array([-1e4, 1e4, np.nan]))
    np.testing.assert_array_equal(limits, np.where(far > 1, np.inf, far))


@pytest.mark.parametrize(
    "m, k, n",
    [(6, 700, 8), (25, 37, 41), (200, 300, 200), (24, 2100, 24), (1700, 3, 36), (97, 40, 400)],
)
def test_product(m, k, n):
    for batch, flip_x, flip_y in itertools.product([(), (3, 2)], [False, True], [False, True]):
        x = at.asarray(normal(*batch, k, m)).mT if flip_x else at.asarray(normal(*batch, m, k))
        y = at.asarray(normal(n, k)).mT if flip_y else at.asarray(normal(*batch[1:], k, n))
        product = (x @ y).numpy()
        np.testing.assert_allclose(product, x.numpy().astype(float) @ y.numpy(), atol=2e-5 * k**0.5)


@pytest.mark.parametrize("shape", [(300, 2), (5000, 24), (70_001, 3), (600, 700)])
def test_columns_and_a_repeated_row(shape):
    x, row = normal(*shape) + 100, normal(shape[1])
    np.testing.assert_allclose(at.sum(x, 0).numpy(), x.sum(0, float), 1e-6)
    np.testing.assert_allclose(at.mean(x, 1).numpy(), x.mean(1, float), 1e-6)
    np.testing.assert_array_equal(at.max(x, 0).numpy(), x.max(0))
    np.testing.assert_array_equal((row - at.asarray(x)).numpy(), row - x)
    np.testing.assert_array_equal(at.where(row > 0, x, 0).numpy(), np.where(row > 0, x, 0))


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_normalisation(scale):
    x = (normal(700, 37) + 3) * np.float32(scale)
    wide = x.astype(float)
    centred = wide - wide.mean(1, keepdims=True)
    for function, y in (at.nn.layer_norm, centred), (at.nn.rms_norm, wide):
        expected = y / np.sqrt((y * y).mean(1, keepdims=True))
        np.testing.assert_allclose(function(x, epsilon=0.0).numpy(), expected, atol=2e-6)


@pytest.mark.parametrize("is_centred", [False, True])
@pytest.mark.parametrize(
    "shape, axis",
    [
        ((3, 70, 45, 3), (1, 3)),
        ((2, 5, 3, 77), (1, 3)),
        ((9, 41, 130), (0, 1)),
        ((4, 33, 1, 5), (1,)),
        ((300, 64), (1,)),
        ((2, 3, 2, 3, 2), (1, 3)),
    ],
)
def test_normalisation_and_its_gradient_along_any_axes(shape, axis, is_centred):
    x, g = normal(*shape) + 1000 * is_centred, normal(*shape)
    x.flat[-1] = np.nan  # It spoils its own slice, and no other.
    norm = at.nn.layer_norm if is_centred else at.nn.rms_norm
    value, pull = at.vjp(lambda x: norm(x, axis=axis, epsilon=0.1), at.asarray(x))

    def mean(x):
        return x.mean(axis, float, keepdims=True)

    centred = x - mean(x) * is_centred
    size = np.sqrt(mean(centred**2) + 0.1)
    expected = (g - mean(g) * is_centred) / size - centred * mean(g * centred) / size**3
    np.testing.assert_allclose(value.numpy(), centred / size, atol=2e-6)
    np.testing.assert_allclose(pull(g)[0].numpy(), expected, atol=2e-6)


@pytest.mark.parametrize("classes", [1, 10, 700])
def test_cross_entropy_keeps_the_gradient_of_a_confident_row(classes):
    logits, labels = normal(60, classes), RNG.integers(classes, size=60)
    logits[np.arange(20), labels[:20]] += 40
    value, pull = at.vjp(
        lambda x: at.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=x),
        at.asarray(logits),
    )
    log_p, chosen = special.log_softmax(logits.astype(float), 1), np.eye(classes)[labels]
    others = np.exp(log_p) * (1 - chosen)
    np.testing.assert_allclose(value.numpy(), -(log_p * chosen).sum(1), 1e-6, 1e-7)
    expected = others - chosen * others.sum(1, keepdims=True)
    np.testing.assert_allclose(pull(at.ones(60))[0].numpy(), expected, 1e-5)


@pytest.mark.parametrize("mask_shape", [(), (21,), (9, 21), (9, 1), (2, 1, 1, 21), (2, 3, 9, 21)])
def test_masked_attention(mask_shape):
    q, k, v = normal(2, 9, 3, 40), normal(2, 21, 3, 40), normal(2, 21, 3, 40)
    mask = RNG.random(mask_shape) < 0.7
    weights = np.exp(np.einsum("btnh,bsnh->bnts", q, k, dtype=float) / 40**0.5) * mask
    weights /= weights.sum(-1, keepdims=True).clip(1e-300)
    found = at.nn.dot_product_attention(q, k, v, mask=mask).numpy()
    np.testing.assert_allclose(found, np.einsum("bnts,bsnh->btnh", weights, v), atol=1e-5)


@pytest.mark.parametrize("size", [1, 33, 70_001])
def test_draws_are_jaxs(size):
    key = jax.random.key(size)
    drawn = core.vectors.fractions(*jax.random.key_data(key).tolist(), (size,))
    np.testing.assert_array_equal(drawn, jax.random.uniform(key, (size,)))


def test_the_number_of_threads_changes_no_bit():
    x, w, filters = normal(8, 20, 20, 16), normal(16, 40), normal(3, 3, 16, 16)

    def loss(x, w, filters):
        y = at.nn.max_pool(at.nn.conv(x, filters, padding="SAME"), 3, 2)
        return at.sum(at.nn.softmax(at.nn.gelu(at.nn.layer_norm(y) @ w)) ** 2)

    results = []
    for threads in 1, 2, 5:
        core.set_threads(threads)
        results.append([g.numpy().tobytes() for g in at.grad(loss, (0, 1, 2))(x, w, filters)])
    assert results[0] == results[1] == results[2]


FORKING = """
import os, numpy as np, autotape as at
total = lambda: at.sum(at.asarray(np.ones((400, 400), "f")) * 2).item()
total()
if os.fork() == 0:
    os._exit(total() != 320000)
print(os.wait()[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork.")
def test_a_forked_process_starts_threads_of_its_own():
    output = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, timeout=120)
    assert output.stdout.strip() == b"0"
