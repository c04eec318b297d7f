"""A JAX function runs in the interpreter with nothing compiled, and gives what NumPy does."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import autotape as at
from tests.backends.interpreter.conftest import compilations

pytestmark = pytest.mark.skipif("jax.default_backend() != 'cpu'")
X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3)
ROWS = np.array([2, 0, 2, -1])


def long_chain(xp, x):
    for i in range(30):
        x = xp.sin(x) * 0.9 + i
    return x


def shared_term(xp, x):
    y = xp.exp(x)
    return xp.stack([y * y + y, y - 1])


@pytest.mark.parametrize("size", [1, 3000])
@pytest.mark.parametrize(
    "function",
    [
        long_chain,
        shared_term,
        lambda xp, x: sum(x[:, i % 3] * (i + 1) for i in range(7)),
        lambda xp, x: xp.where(x > 0, x**3, (x - 3) ** -2) + x**0,
        lambda xp, x: x * x[0] + xp.broadcast_to(x[:, :1] * 2, x.shape) / xp.full(x.shape, 4.0),
        lambda xp, x: xp.broadcast_to(x[0] + 1, (2, 5, 3)) * xp.ones((2, 5, 3)),
        lambda xp, x: xp.zeros((2, 2)) + 3,
        lambda xp, x: (x * 9).astype("i4") // -2 + (x * 9).astype("i4") % 3,
        lambda xp, x: xp.split(x, [1], 1)[1].T @ x,
        lambda xp, x: xp.fft.irfft(xp.fft.rfft(x) * 2j, 3) + xp.fft.ifft(x).real,
    ],
)
def test_elementwise_runs_and_broadcasts(function, size, nothing_compiles):
    x = np.tile(X, (size, 1))
    result = at.lift(lambda x: function(jnp, x))(x)
    assert result.shape == function(np, x).shape
    np.testing.assert_allclose(result, function(np, x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("size", [1, 3000])
@pytest.mark.parametrize("count", range(4, 9))
def test_run_of_many_operands(count, size, nothing_compiles):
    def folded(scale, *terms):
        return functools.reduce(lambda total, term: total * scale + term, terms)

    operands = [np.float32(0.5), *(np.tile(X + i, (size, 1)) for i in range(count - 1))]
    np.testing.assert_allclose(at.lift(folded)(*operands), folded(*operands), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "i4", "c8", "f2"])
@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_transposed_product_that_is_also_read_as_it_is(order, dtype, nothing_compiles):
    def products(x, y):
        product = lax.dot_general(x, y, (((0,), (2,)), ((2,), (1,))))
        return product.transpose(order), product + 1, product.T

    rng = np.random.default_rng(0)
    x, y = (rng.integers(-3, 4, shape).astype(dtype) for shape in [(6, 3, 2), (4, 2, 6, 5)])
    product = np.einsum("kib,jbkl->bijl", x, y)
    expected = product.transpose(order), product + 1, product.T
    for result, value in zip(at.lift(products)(x, y), expected, strict=True):
        np.testing.assert_array_equal(result.numpy(), value, strict=True)


def test_mapped_layer_and_its_gradient(nothing_compiles):
    rng = np.random.default_rng(0)
    w, b, x, g = (rng.normal(size=s).astype("f4") for s in [(40, 50), 40, (64, 50), (64, 40)])
    layer = at.lift(jax.vmap(lambda w, b, x: w @ x + b, (None, None, 0)))
    np.testing.assert_allclose(layer(w, b, x), x @ w.T + b, atol=1e-4)
    gradients = at.grad(lambda p: at.sum(layer(*p) * g))(tuple(map(at.asarray, (w, b, x))))
    for gradient, expected in zip(gradients, [g.T @ x, g.sum(0), g @ w], strict=True):
        np.testing.assert_allclose(gradient, expected, atol=1e-4)


def added(x, index, values):
    np.add.at(x := x.copy(), index, values)
    return x


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, i: x[i], X[ROWS]),
        (lambda x, i: x[i, i], X[ROWS, ROWS]),
        (lambda x, i: x[1:, i], X[1:, ROWS]),
        (lambda x, i: jnp.take_along_axis(x, i[:, None], 1)[:, 0], X[range(4), ROWS]),
        (lambda x, i: x[i + 3, 0], X[[3, 3, 3, 2], 0]),
        (lambda x, i: jnp.take(x[:, 0], i + 3), [np.nan, X[3, 0], np.nan, X[2, 0]]),
        (lambda x, i: x.at[i].add(x), added(X, ROWS, X)),
        (lambda x, i: x.at[:, i].add(1), added(X, (slice(None), ROWS), 1)),
        (lambda x, i: x.at[i + 3].add(1), added(X, [3, 2], 1)),
        (lambda x, i: x.at[i + 3].add(1, mode="clip"), added(X, [3, 3, 3, 2], 1)),
        (lambda x, i: x.at[i[0], 1:].set(0), X - added(0 * X, (2, slice(1, None)), X[2, 1:])),
        (jax.vmap(lambda x, i: x.at[i].add(1)), added(X, (range(4), ROWS), 1)),
    ],
)
def test_gather_and_scatter(function, expected, nothing_compiles):
    np.testing.assert_allclose(at.lift(function)(X, ROWS), expected, rtol=1e-6)


def test_loops_and_branches(nothing_compiles):
    def function(x, limit, which):
        total, sums = lax.scan(lambda c, row: (c + row, c), x[0], x, reverse=True)
        doubled = lax.while_loop(lambda y: y[0] < limit, lambda y: 2 * y, x[-1])
        return total, sums, doubled, lax.switch(which, [jnp.sin, jnp.cos, jnp.exp], x)

    for limit, factor, which, branch in [(9.0, 8, 1, np.cos), (0.0, 1, 7, np.exp)]:
        total, sums, doubled, chosen = at.lift(function)(X, limit, np.int32(which))
        np.testing.assert_allclose(total, X[0] + X.sum(0), atol=1e-6)
        np.testing.assert_allclose(sums, X[0] + X.sum(0) - X.cumsum(0), atol=1e-6)
        np.testing.assert_allclose(doubled, factor * X[-1])
        np.testing.assert_allclose(chosen, branch(X), rtol=1e-6)


def test_long_loop_compiles_once():
    count = at.lift(lambda n: lax.while_loop(lambda i: i < n, lambda i: i + 1, 0))
    at.sync()
    before = compilations()
    assert count(np.int32(5)).item() == 5 and compilations() == before
    for _ in range(2):
        assert count(np.int32(10**7)).item() == 10**7 and compilations() == before + 1


def test_line_search_compiles_nothing(nothing_compiles):
    w = at.Variable([0.0, 0.0])
    optimizer = at.Optimizer(optax.lbfgs(), w)

    def loss(w):
        w = w[at.arange(2)]
        return at.sum((w - at.asarray([1.0, -2.0])) ** 2 * at.asarray([1.0, 5.0]))

    for _ in range(8):
        value, gradient = at.value_and_grad(loss)(w)
        optimizer.apply(gradient, value=value, grad=gradient, value_fn=loss)
    np.testing.assert_allclose(w.numpy(), [1, -2], atol=1e-4)
