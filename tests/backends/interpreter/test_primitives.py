"""A primitive's NumPy version gives what XLA does, at awkward values too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import autotape as at
from autotape.runtime.control import in_mode

pytestmark = pytest.mark.skipif("jax.default_backend() != 'cpu'")
FLOATS = np.array(
    [0.0, -0.0, 0.5, -0.5, 1.5, -2.5, 0.49999997, 3, -3, 8388609, np.inf, -np.inf, np.nan, -np.nan],
    np.float32,
)
INTEGERS = np.array([0, 1, -1, 5, -77, 31, 32, 33, 2**31 - 1, -(2**31)], np.int32)
POSITIVE = np.array([0.01, 0.5, 1, 2.5, 30], np.float32)


def assert_same_bits(function, *inputs):
    actual, expected = at.lift(function)(*inputs), jax.jit(function)(*inputs)
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert x.dtype == y.dtype
        np.testing.assert_array_equal(x.numpy(), y)
        np.testing.assert_array_equal(np.signbit(x.numpy())[y == 0], np.signbit(y)[y == 0])


@pytest.mark.parametrize(
    "function",
    [
        jnp.round,
        lax.round,
        jnp.signbit,
        jnp.frexp,
        jnp.sort,
        jnp.argsort,
        lambda x: jnp.argsort(x.reshape(7, 2), 0, descending=True),
        lambda x: lax.sort((jnp.sign(x), -x, jnp.arange(14)), num_keys=2),
        lambda x: jnp.searchsorted(jnp.sort(x), x),
        lambda x: jnp.searchsorted(jnp.sort(x), x, "right", method="compare_all"),
        lambda x: lax.bitcast_convert_type(x, "uint32"),
        lambda x: lax.platform_dependent(x, tpu=jnp.abs, cpu=jnp.negative, default=jnp.floor),
        lambda x: lax.platform_dependent(x, tpu=jnp.abs, default=jnp.floor),
    ],
)
def test_order_rounding_and_bits(function, nothing_compiles):
    assert_same_bits(function, FLOATS)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int8"])
@pytest.mark.parametrize(
    "function",
    [
        lax.shift_left,
        lax.shift_right_arithmetic,
        lax.shift_right_logical,
        lambda x, y: (lax.cummax(x, 1), lax.cummin(y, 0, reverse=True), lax.cumprod(x, 1)),
        lambda x, y: x[3, 1] >> y[3, 1],
    ],
)
def test_integers(function, dtype, nothing_compiles):
    assert_same_bits(function, *np.meshgrid(*[INTEGERS.astype(dtype)] * 2))


@pytest.mark.parametrize(
    "function",
    [lax.lgamma, lax.bessel_i0e, lax.bessel_i1e, jnp.log2, jax.vmap(jax.grad(jnp.arctanh))],
)
def test_special_functions(function, nothing_compiles):
    np.testing.assert_allclose(at.lift(function)(FLOATS), function(FLOATS), rtol=1e-5, atol=1e-6)


WITH_A_DOMAIN = [lax.igamma, lax.igammac, lambda x, y: lax.digamma(x) + y]


@pytest.mark.parametrize("function", WITH_A_DOMAIN)
def test_special_functions_inside_their_domain(function, nothing_compiles):
    x, y = np.meshgrid(*[POSITIVE.astype(float)] * 2)
    with jax.enable_x64(True):
        np.testing.assert_allclose(at.lift(function)(x, y), function(x, y), rtol=1e-11)


@pytest.mark.parametrize("function", WITH_A_DOMAIN)
def test_xla_decides_outside_the_domain(function):
    lifted, edges = at.lift(function), np.float32([0, -1, 2, np.inf, np.nan])
    with in_mode("interpreted"):
        for x, y in np.stack(np.meshgrid(edges, edges), -1).reshape(-1, 2):
            np.testing.assert_allclose(lifted(x, y), function(x, y), rtol=1e-5)


def test_complex_products(nothing_compiles):
    z = (POSITIVE + 1j * POSITIVE[::-1]).astype("c8")
    product, total = at.lift(lambda z, x: (z.prod(), z @ x))(z, POSITIVE)
    np.testing.assert_allclose([product.item(), total.item()], [z.prod(), z @ POSITIVE], rtol=1e-5)
