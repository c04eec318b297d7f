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
