"""Long sequences take a path of their own, which these tests open to short ones."""

from math import inf, nan

import jax
import numpy as np
import pytest

import autotape as at
from autotape.ops.nn import attention, banded_attention_kernels
from tests.ops import test_ignored_values as ignored
from tests.ops.record import uniform
from tests.ops.records.attention import attention as reference

pytestmark = [
    pytest.mark.usefixtures("quick_compiles"),
    pytest.mark.skipif("jax.default_backend() != 'cpu'"),
]
MODES = ["interpreted", "deferred"]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(attention, "MIN_BLOCKED_QUERIES", 1)
    monkeypatch.setattr(banded_attention_kernels, "_BLOCK_ROWS", 2)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "queries, keys, options",
    [
        (5, 5, {"is_causal": True}),
        (3, 5, {"local_window_size": (1, 1), "scale": 4.0}),
        (5, 2, {"local_window_size": (1, 0)}),
    ],
    ids=["causal", "more keys", "queries that see nothing"],
)
def test_derivatives(queries, keys, options, mode, small_blocks):
    def of(function):
        return lambda x: function(x[0, :, :queries], *x[1:, :, :keys, :1], **options)

    x, direction = uniform(3, 2, 5, 2, 2), uniform(3, 2, 5, 2, 2, seed=1)
    first, second = ignored.differences(of(reference), x, direction)
    with jax.enable_x64(True):
        results = at.testing.run_model(
            lambda x, way: ignored.derivatives(of(at.nn.dot_product_attention), x, way, way),
            [x, direction],
            mode,
        )
    for kind, got in results.items():
        np.testing.assert_allclose(got, first.get(kind, second), 1e-4, 1e-5, err_msg=kind)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["causal", "window"])
def test_ignored_values_reach_nothing(name, mode, small_blocks):
    ignored.test_ignored_values_reach_nothing(name, mode)


@pytest.mark.parametrize("mode", MODES)
def test_extremes_show_where_they_do_under_a_mask(mode, small_blocks):
    """Also under `vmap`: each example has an inf or a NaN in one place."""
    x = np.tile(uniform(4, 5, 1, 2).astype(np.float32), (60, 1, 1, 1, 1))
    x[:, 3, 3] = 0  # The gradient of one query
    for example, (operand, token, kind) in zip(x, np.ndindex(4, 5, 3), strict=True):
        example[operand, token, 0, 0] = (nan, inf, -inf)[kind]
    ahead = np.arange(5) - np.arange(5)[:, None]

    def passes(x, **options):
        inputs = list(x[:3])
        with at.Tape() as tape:
            tape.watch(inputs)
            y = at.nn.dot_product_attention(*inputs, **options)
        return at.stack([y, *tape.gradient(y, inputs, x[3])])

    def model(x):
        masked = at.vmap(lambda x: passes(x, mask=(ahead >= -2) & (ahead <= 0)))(x)
        return at.vmap(lambda x: passes(x, local_window_size=(2, 0)))(x), masked

    got, want = map(np.array, at.testing.run_model(model, [x], mode))
    for result in (got, want):  # From a gradient of inf, the order of the sums gives inf or NaN.
        result[45:][np.isinf(result[45:])] = nan
    np.testing.assert_allclose(got, want, 1e-4, 1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_huge_values_and_a_dominant_key(mode, small_blocks):
    def model(q, k, v):
        def attend(k, v):
            return at.nn.dot_product_attention(q, k, v, is_causal=True)[1, 0, 0]

        return attend(0 * k, at.full_like(v, 3e38)), at.grad(attend)(k, v)[:, 0, 0]

    inputs = np.array([[1, 1], [30, 0], [1, 2]], np.float32).reshape(3, 2, 1, 1)
    mean, slopes = at.testing.run_model(model, list(inputs), mode)
    np.testing.assert_allclose(mean, 3e38, 1e-6)
    np.testing.assert_allclose(slopes, np.exp(-30.0) * np.array([-1, 1]), 1e-4)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-5), (np.float16, 1e-3)])
def test_a_long_sequence(dtype, tolerance, mode):
    x = uniform(600, 2, 4).astype(dtype)
    got = at.testing.run_model(
        lambda x: at.nn.dot_product_attention(x, x, x, is_causal=True), [x], mode
    )
    want = reference(*[x.astype(float)] * 3, is_causal=True, local_window_size=(600, 0))
    assert got.dtype == dtype
    np.testing.assert_allclose(got, want, atol=tolerance)
