import jax
import pytest

import autotape as at
from autotape import errors


def held_on(tensor):
    assert tensor.jax().devices() == {tensor.device}
    return tensor.device


def test_results_follow_their_operands_within_one_log(execution):
    devices = jax.devices()
    for _ in range(3):
        plain = at.asarray(2.0) * 3.0
        results = [at.asarray(1.0, device=device) * plain for device in reversed(devices)]
        assert [held_on(y) for y in results] == devices[::-1]
        assert [y.item() for y in results] == [6] * len(devices)
        assert held_on(plain) == devices[0]


def test_operands_on_two_devices_are_refused(execution):
    x, y = (at.asarray(1.0, device=device) for device in jax.devices()[1:3])
    with pytest.raises(errors.InvalidArgumentError, match="Add.*device="):
        x + y


def test_default_device_is_that_of_the_call(execution):
    x, device = at.asarray(1.0), jax.devices()[2]
    with jax.default_device(device):
        y = x + 1.0
    assert held_on(y) == device


@pytest.mark.parametrize("home", [None, 1])
def test_gradient_crosses_devices_back_to_its_source(execution, home):
    devices = jax.devices()
    for _ in range(3):
        x = at.asarray(3.0, device=home and devices[home])
        with at.Tape() as tape:
            tape.watch(x)
            parts = [at.asarray(x * x, device=device) * 2.0 for device in devices[2:]]
        dx = tape.gradient(parts, x)
        assert (dx.item(), held_on(dx)) == (24, x.device)


def test_gradient_of_a_plain_operand_used_on_two_devices(execution):
    for _ in range(3):
        w = at.Variable(2.0)
        with at.Tape() as tape:
            parts = [w * at.asarray(3.0, device=device) for device in jax.devices()[1:3]]
        dw = tape.gradient(parts, w)
        assert (dw.item(), held_on(dw)) == (6, w.device)


def test_gradient_that_needs_no_saved_value_is_on_the_device_of_its_source(execution):
    x = at.asarray([1.0, 2.0], device=jax.devices()[1])
    with at.Tape() as tape:
        tape.watch(x)
        y = at.sum(x)
    assert held_on(tape.gradient(y, x)) == x.device
