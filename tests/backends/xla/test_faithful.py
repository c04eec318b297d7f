"""A compiled program has NumPy's NaNs, infinities and exact results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp

pytestmark = pytest.mark.skipif(
    jax.default_backend() != "cpu", reason="These guards are for a CPU."
)
RAMP = np.linspace(1, 2, 8192, dtype=np.float32)
HOLED = np.where(np.arange(8192) == 3, np.nan, RAMP)


@pytest.fixture(autouse=True)
def compiled(no_failed_program):
    with at.execution_mode("compiled"):
        yield


def agree(f, *arrays):
    with np.errstate(all="ignore"):
        expected = f(np, *arrays)
    results = f(at, *map(at.asarray, arrays))
    for number, (result, value) in enumerate(zip(results, expected, strict=True)):
        np.testing.assert_array_equal(result.numpy(), value, f"result {number}")


def test_extremes_keep_nan():
    def f(xp, x, infinite):
        rows = x.reshape(64, 128)
        sums = [xp.maximum(x, 0).sum(), xp.minimum(x, 3).sum(), xp.clip(x, 0, 3).sum()]
        return [x.max(), abs(x).min(), rows.max(0), rows.min(1), infinite.max(), *sums]

    agree(f, HOLED, np.tile(np.float32([np.inf, -np.inf]), 4096))


def test_division_by_a_broadcast_divisor_is_exact():
    def f(xp, x):
        return [x / 41.0, x / x[:, :1], (x / x[0, 0] - 1).sum(), x[:2, :41].mean(1) - 41]

    agree(f, np.full((64, 128), 41, np.float32))


def test_equal_products_cancel():
    def f(xp, a, b, squares):
        return [a * a - b**2, a * 3.3 + b * -3.3, xp.square(a) - squares, -squares + b * b]

    agree(f, RAMP, RAMP.copy(), RAMP * RAMP)


def test_overflow_is_not_simplified_away():
    def f(xp, x):
        return [xp.log(xp.exp(x)), xp.exp(x) * xp.exp(-x), xp.sqrt(x * x)]

    agree(f, np.float32([1e30]))


def test_mapped_looped_and_lifted_code_is_guarded_too():
    x = at.full((4, 64), 41.0)
    mapped = at.vmap(lambda v: v / 41.0)(x)
    looped = at.function(lambda x: at.scan(lambda c, v: (c, v / c), 41.0, x)[1])(x)
    lifted = at.lift(jnp.max)(HOLED)
    assert np.all(mapped.numpy() == 1) and np.all(looped.numpy() == 1) and np.isnan(lifted.item())


@pytest.mark.parametrize("mode", ["deferred", "compiled"])
def test_a_mask_as_numbers_times_nan_is_nan(mode):
    with at.execution_mode(mode):
        x = at.asarray(HOLED)
        cast, selected = (x > 0).astype(at.float32) * x, (x > 0) * x
        value, _ = at.value_and_grad(lambda k: anp.sum((k * HOLED > 0) * (k * HOLED)))(0.5)
        assert np.isnan([cast.numpy()[3], value.item()]).all() and selected.numpy()[3] == 0
