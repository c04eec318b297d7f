"""Half-precision ops compute in float32, and round once."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import autotape as at
from tests.ops.record import complex_uniform, uniform

pytestmark = pytest.mark.usefixtures("quick_compiles")
MANY = 100_000
LOGITS = uniform(MANY, low=-0.2, high=0.2)
FIRST = np.eye(1, MANY)[0]
nn = at.nn


def first_probability(x):
    p = special.softmax(x)
    return p[0], p[0] * (FIRST - p)


def first_loss(x):
    return -special.log_softmax(x)[0], special.softmax(x) - FIRST


# A scalar function, its input, and its value and gradient in NumPy
CASES = {
    "softmax": (lambda x: nn.softmax(x)[0], LOGITS + 9 * FIRST, first_probability),
    "masked softmax": (
        lambda x: nn.softmax(x, where=True)[0],
        LOGITS + 9 * FIRST,
        first_probability,
    ),
    "log_softmax": (lambda x: -nn.log_softmax(x)[0], LOGITS, first_loss),
    "sparse": (
        lambda x: nn.sparse_softmax_cross_entropy_with_logits(labels=0, logits=x),
        LOGITS,
        first_loss,
    ),
    "dense": (
        lambda x: nn.softmax_cross_entropy_with_logits(labels=FIRST.astype(int), logits=x),
        LOGITS,
        first_loss,
    ),
    "variance of a batch": (
        lambda x: nn.fused_batch_norm(x[:, None], x[:1], x[:1])[2][0],
        uniform(MANY) * 100,
        lambda x: (x.var(), 2 * (x - x.mean()) / MANY),
    ),
    "attention": (
        lambda x: nn.dot_product_attention(x[:1] * 0, x * 0, x, mask=True)[0, 0, 0] * 64,
        uniform(MANY, 1, 1, low=1, high=2),
        lambda x: (x.mean() * 64, np.full(x.shape, 64 / MANY)),
    ),
    "trapezoid": (
        lambda x: at.trapezoid(x, dx=300),
        np.array([600.0, 600, -600, -599]),
        lambda x: (np.trapezoid(x, dx=300), np.array([150, 300, 300, 150])),
    ),
    "interp": (
        lambda x: at.interp(x, np.array([-49152, 49152], x.dtype), np.array([0, 96], x.dtype)),
        np.array(32768.0),
        lambda x: (80, 2.0**-10),
    ),
}


@pytest.mark.parametrize("mode", ["interpreted", "deferred"])
@pytest.mark.parametrize("dtype", [at.float16, at.bfloat16], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_many_or_large_terms(name, dtype, mode):
    function, x, reference = CASES[name]
    x, limits = x.astype(dtype), jnp.finfo(dtype)
    results = at.testing.run_model(at.value_and_grad(function), [x], mode)
    for got, want in zip(results, reference(x.astype(float)), strict=True):
        assert got.dtype == dtype
        tolerances = float(limits.eps), max(float(limits.smallest_subnormal), 1e-8)
        np.testing.assert_allclose(got.astype(float), want, *tolerances)


@pytest.mark.parametrize("mode", ["interpreted", "deferred"])
@pytest.mark.parametrize("dtype", [at.float16, at.bfloat16, at.float32], ids=str)
def test_a_cosine_never_exceeds_one(dtype, mode):
    def model(x):
        return [nn.cosine_similarity(labels=x, predictions=x * k) for k in (1, 3, -1)]

    cosines = np.abs(at.testing.run_model(model, [uniform(200, 7).astype(dtype)], mode))
    assert cosines.dtype == dtype and 0.99 < cosines.min() <= cosines.max() <= 1


@pytest.mark.parametrize("mode", ["interpreted", "deferred"])
def test_a_complex_correlation_never_exceeds_one(mode):
    rows = (complex_uniform(40, 1) * complex_uniform(7)).astype(np.complex64)
    sizes = np.abs(at.testing.run_model(at.corrcoef, [rows], mode))
    assert 0.9999 < sizes.min() <= sizes.max() <= 1


def test_the_bound_on_a_cosine_leaves_its_curvature(check):
    def model(x):
        def cosine(angle):
            return nn.cosine_similarity(labels=x, predictions=x + angle * x[:, ::-1] * [1, -1])

        return at.grad(at.grad(lambda angle: at.mean(cosine(angle))))(x[0, 0] * 0)

    check(model, [uniform(50, 2)], -1)  # cos(atan(t)) = 1 - t**2 / 2 + ...
