import numpy as np
import pytest

import autotape as at
from tests.ops.slopes import slopes


@pytest.mark.parametrize("kind", [float, at.asarray])
@pytest.mark.parametrize("rate, kept", [(0.0, 1), (0.75, 4), (1.0, 0)])
def test_the_gradient_uses_the_same_mask(rate, kept, kind, execution):
    rng = at.random.default_rng(0)
    y, gradient, _ = slopes(lambda x: at.nn.dropout(x, kind(rate), rng), at.ones(4000))
    np.testing.assert_array_equal(y.numpy(), gradient.numpy())
    assert set(y.numpy().tolist()) <= {0, kept}
    assert np.mean(y.numpy() == 0) == pytest.approx(rate, abs=0.03)


def test_each_call_draws_anew_and_a_new_rate_compiles_nothing(execution):
    rng, x = at.random.default_rng(0), at.asarray(np.ones(100), "bfloat16")
    results = [at.nn.dropout(x, 0.5, rng).numpy() for _ in range(6)]
    assert results[0].dtype == x.dtype
    assert not np.array_equal(*results[:2])
    compilations = at.stats().compilations
    at.nn.dropout(x, 0.3, rng).numpy()
    assert at.stats().compilations == compilations


@pytest.mark.parametrize("rate, seeded", [(-0.1, True), (1.5, True), (np.nan, True), (0.5, False)])
def test_bad_input(rate, seeded):
    with pytest.raises(at.errors.InvalidArgumentError, match="dropout"):
        at.nn.dropout([1.0], rate, at.random.default_rng(0) if seeded else 0)
