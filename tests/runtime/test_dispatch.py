import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape import errors


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: x + at.ones(4), r"Add.*\(2, 3\).*\(4,\)"),
        (lambda x: x @ x, r"(?i)MatMul.*\(2, 3\).*\(2, 3\)"),
        (lambda x: x & x, r"And.*float32.*\(2, 3\)"),
        (lambda x: at.concat([x, x.T]), r"(?i)Concat.*\(2, 3\).*\(3, 2\)"),
        (lambda x: x.reshape(4), r"(?i)Reshape.*\(2, 3\)"),
    ],
)
def test_bad_arguments_raise_at_the_call_and_leave_the_tape_usable(execution, call, message):
    x = at.ones((2, 3))
    with at.Tape() as tape:
        tape.watch(x)
        y = x * x
        with pytest.raises(errors.InvalidArgumentError, match=message):
            call(y)
        z = y * x
    assert tape.gradient(z, x).tolist() == [[3] * 3] * 2


def test_equal_attributes_of_different_type_or_sign_are_different_calls(execution):
    measure = at.define_op("Measure", lambda x, *, value: x + len(repr(value)))
    values = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), [1], {"a": 0.0}, {"a": -0.0}]
    for value in values * 3:
        assert (measure(0, value=value) + 0).item() == len(repr(value))


def test_attribute_changed_after_the_call_has_no_effect(execution):
    scale = at.define_op("Scale", lambda x, *, factors: x * jnp.asarray(factors))
    factors = [1.0, 2.0]
    first = scale(3.0, factors=factors)
    factors[0] = 5.0
    second = scale(3.0, factors=factors)
    assert (first.tolist(), second.tolist()) == ([3, 6], [15, 6])


def test_one_wiring_serves_several_shapes_dtypes_and_weak_types(execution):
    half = at.ones((), at.float16)
    for value in [jnp.asarray(2.0), jnp.float32(2), jnp.int32(2), jnp.full(3, 2.0, "float32")] * 3:
        expected = np.asarray(value * jnp.float16(1) + 1)
        np.testing.assert_array_equal((at.asarray(value) * half + 1).numpy(), expected, strict=True)


def test_wiring_tells_programs_apart(execution):
    a, b = at.asarray(5.0), at.asarray(2.0)
    for _ in range(3):
        assert [(a * b - a).item(), (a * b - b).item(), (a * a - a).item()] == [5, 8, 20]


def test_settings_are_those_of_the_call_and_not_of_the_read(execution):
    for _ in range(3):
        narrow = at.asarray(1.0) + 1e-10 - 1.0
        with jax.enable_x64(True):
            assert narrow.item() == 0
            wide = at.asarray(1.0) + 1e-10 - 1.0
        assert wide.dtype == np.float64
        assert wide.item() == pytest.approx(1e-10, rel=1e-5, abs=0)


def test_strict_promotion_applies_to_a_call_that_was_seen_without_it(execution):
    x, row = at.ones((2, 3)), at.ones(3)
    x + row
    with jax.numpy_rank_promotion("raise"), pytest.raises(errors.InvalidArgumentError):
        x + row
