import numpy as np
import pytest

import autotape as at
from tests.ops.record import uniform
from tests.ops.slopes import slopes


@pytest.mark.parametrize("mode", at.testing.MODES)
@pytest.mark.parametrize("hiding", [{"mask": False}, {"bias": -np.inf}])
def test_a_query_that_sees_nothing_gives_zeros(hiding, mode):
    def model(x):
        return slopes(lambda x: at.nn.dot_product_attention(x, x, x, **hiding), x)

    np.testing.assert_array_equal(at.testing.run_model(model, [uniform(3, 1, 2)], mode), 0)


@pytest.mark.parametrize(
    "heads, options",
    [
        (3, {}),
        (2, {"mask": np.ones((3, 3))}),
        (2, {"mask": np.ones((3, 2), bool)}),
        (2, {"bias": np.ones((3, 3), bool)}),
        (2, {"query_seq_lengths": [1, 2]}),
    ],
)
def test_bad_input(heads, options):
    key = np.ones((1, 3, heads, 2))
    with pytest.raises(at.errors.InvalidArgumentError, match="dot_product_attention"):
        at.nn.dot_product_attention(np.ones((1, 3, 4, 2)), key, key, **options)


@pytest.mark.parametrize("is_causal, mode", [(False, "eager"), (True, "eager"), (True, "traced")])
def test_dropout_is_applied_to_the_softmax(is_causal, mode, monkeypatch):
    monkeypatch.setattr("autotape.ops.nn.attention.MIN_BLOCKED_QUERIES", 2)
    seen = np.tri(3, dtype=bool) | (not is_causal)

    def attend(q, k, v):
        rng = at.random.default_rng(0)
        return at.nn.dot_product_attention(q, k, v, is_causal=is_causal, dropout_rate=0.4, rng=rng)

    def by_formula(q, k, v):
        k, v = (at.repeat(x, 2, axis=1) for x in (k, v))
        logits = at.where(seen, at.einsum("tnh,snh->nts", q, k) / 2**0.5, -np.inf)
        weights = at.nn.dropout(at.nn.softmax(logits), 0.4, at.random.default_rng(0))
        return at.einsum("nts,snv->tnv", weights, v)

    inputs = [uniform(3, 4, 2), uniform(3, 2, 2, seed=1), uniform(3, 2, 2, seed=2)]
    got = at.testing.run_model(attend, inputs, mode)
    np.testing.assert_allclose(got, at.testing.run_model(by_formula, inputs, "eager"), atol=1e-5)
    if mode == "eager":
        at.testing.check_gradients(attend, [x[:2, :2] for x in inputs])


def test_dropout_lets_no_masked_value_through_and_needs_a_generator():
    x = uniform(3, 1, 2)
    padded, rng = np.where(np.arange(3)[:, None, None] < 2, x, np.nan), at.random.default_rng(0)

    def attend(q, kv, rate=0.5, rng=rng):
        options = {"key_value_seq_lengths": 2, "dropout_rate": rate, "rng": rng}
        return at.nn.dot_product_attention(q, kv, kv, **options)

    assert np.isfinite(at.grad(lambda xs: attend(*xs).sum())([x, padded])).all()
    traced = at.function(attend)
    assert traced(x, padded).tolist() != traced(x, padded).tolist()
    np.testing.assert_allclose(traced(x, padded, at.asarray(0.0)), attend(x, x, 0, None), 1e-6)
    for options in ({"rng": None}, {"rate": 1.5}):
        with pytest.raises(at.errors.InvalidArgumentError, match="dropout got"):
            attend(x, x, **options)
