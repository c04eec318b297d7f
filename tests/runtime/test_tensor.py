import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape import errors


def test_tensor_is_immutable(execution):
    x = at.asarray([1.0, 2.0])
    with pytest.raises(TypeError, match=r"x\.at\[i\]\.set\(v\)"):
        x[0] = 3.0
    with pytest.raises(ValueError, match="read-only"):
        x.numpy()[0] = 3.0


@pytest.mark.parametrize("mode", at.testing.MODES)
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, jnp.bfloat16, np.float32])
def test_promotion_is_that_of_jax(mode, dtype):
    def model(x, half):
        return [x + 2, x * 0.5, x * 1j, x + half, (x * 0.5) * half]

    inputs = np.ones(2, dtype), np.ones(2, np.float16)
    results = at.testing.run_model(model, inputs, mode)
    for actual, expected in zip(results, model(*map(jnp.asarray, inputs)), strict=True):
        np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


def test_wide_types_narrow_or_raise_while_x64_is_off(execution):
    assert at.asarray(np.ones(1)).dtype == np.float32
    assert at.asarray(np.ones(1, np.int64)).dtype == np.int32
    for make in (
        lambda: at.asarray(1.0, at.float64),
        lambda: at.asarray(np.array([2**40])),
        lambda: at.asarray(1) + 2**40,
    ):
        with pytest.raises(errors.InvalidArgumentError, match="jax_enable_x64"):
            make()
    assert not jax.config.jax_enable_x64


def test_host_index_or_label_out_of_range_raises_at_the_call(execution):
    x = at.ones((2, 3))
    for index in (2, -3, [0, 2], np.array([-3]), (0, 3)):
        with pytest.raises(errors.OutOfRangeError):
            x[index]
    with pytest.raises(errors.OutOfRangeError):
        at.nn.sparse_softmax_cross_entropy_with_logits(labels=[0, 3], logits=x)


def test_tracked_tensor_leaves_the_tape_only_explicitly(execution):
    x = at.asarray(2.0)
    with at.Tape() as tape:
        tape.watch(x)
        y = x * x
        with pytest.raises(errors.InvalidArgumentError, match="cut the gradient"):
            np.asarray(y)
        assert y.numpy() == y.jax() == y.item() == 4
    assert tape.gradient(y, x).item() == 4
