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


def test_default_device_commits_nothing(execution):
    devices = jax.devices()
    placed = at.asarray(1.0, device=devices[1])
    with jax.default_device(devices[2]):
        y = at.asarray(1.0) + 1.0
        assert held_on(placed * 2.0) == devices[1]
    with jax.default_device(devices[3]):
        z = y * 3.0
    assert [held_on(x) for x in (y, z, y + z, y + placed)] == [devices[i] for i in (2, 3, 0, 1)]
    assert not y.jax().committed and (y + z).item() == 8


def test_data_and_variables_lie_on_the_default_device_of_their_making(execution):
    device = jax.devices()[2]
    before = at.asarray([1.0, 2.0])
    with jax.default_device(device):
        x, w = at.asarray([1.0, 2.0]), at.Variable([3.0, 4.0])
        for _ in range(3):  # By then programs have copied the data to a device.
            assert at.sum(x * w * before).item() == 19
        assert held_on(before) == jax.devices()[0]
    assert held_on(x) == held_on(w) == device


def test_pending_tensor_knows_its_default_device():
    with at.execution_mode("deferred"):
        with jax.default_device(jax.devices()[2]):
            y = at.asarray(1.0) + 1.0
        assert y.device == jax.devices()[2] and at.stats().pending_ops


def test_default_device_by_name_is_the_first_of_this_process(execution, monkeypatch):
    devices = jax.devices()
    monkeypatch.setattr(jax, "devices", lambda *_: devices[::-1])  # As if others came first
    with jax.default_device(jax.default_backend()):
        assert held_on(at.asarray(1.0) + 1.0) == devices[0]


def test_gradients_brought_back_under_two_default_devices_can_meet(execution):
    devices, gradients = jax.devices(), []
    for default in devices[2:]:
        with jax.default_device(default):
            w = at.Variable(2.0)
            with at.Tape() as tape:
                y = w * at.asarray(3.0, device=devices[1])
            gradients.append(tape.gradient(y, w))
        assert held_on(gradients[-1]) == default
    total = gradients[0] + gradients[1]
    assert (total.item(), held_on(total)) == (6, devices[0])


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
