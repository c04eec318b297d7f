"""Construction, packing, placement, Variables, draws and failures."""

import copy
import gc
import threading
import weakref
from unittest import mock

import jax
import numpy as np
import pytest

import autotape as at
from autotape.errors import InvalidArgumentError, UnimplementedError
from tests.parallel.reading import assert_components, assert_plain

pytestmark = pytest.mark.usefixtures("execution")
ROWS = np.arange(1, 9, dtype=np.float32).reshape(4, 2)


def test_takes_every_device_by_default():
    device = at.ParallelDevice()
    assert device.devices == device.local_devices == tuple(jax.devices())
    assert len(device) == 4


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        (lambda: [], "non-empty"),
        (lambda: jax.devices()[:1] * 2, "repeated"),
        (lambda: ["cpu:0"], "jax.devices"),
        (lambda: 2, "jax.devices"),
    ],
)
def test_refuses_bad_devices(devices, message):
    with pytest.raises(InvalidArgumentError, match=message):
        at.ParallelDevice(devices())


def test_one_device_is_enough():
    device = at.ParallelDevice(jax.devices()[2:3])
    assert_plain(device.all_sum(device.pack([2.0]) * 3), 6)


def test_pack_moves_each_component_to_its_device(pair):
    x = pair.pack([at.asarray([1.0, 2.0], device=jax.devices()[2]), [3.0, 4.0]])
    assert (x.shape, x.dtype, x.device) == ((2,), np.float32, pair)
    assert_components(x, [[1, 2], [3, 4]])
    for component, expected in zip(pair.unpack(x + 1), pair.devices, strict=True):
        assert component.device == expected
        assert component.jax().devices() == {expected}


def test_pack_and_unpack_take_nests(pair):
    packed = pair.pack([{"a": 1.0, "b": (ROWS[0], None)}, {"a": 2.0, "b": (ROWS[1], None)}])
    assert_components(packed["b"][0], ROWS[:2])
    second = pair.unpack(packed)[1]
    assert (second["a"].item(), second["b"][0].tolist(), second["b"][1]) == (2, [3, 4], None)


@pytest.mark.parametrize(
    ("components", "message"),
    [
        (lambda _: [1.0, 2.0, 3.0], "expected 2 .* got 3"),
        (lambda _: 1.0, "needs a list"),
        (lambda _: [np.ones(2), np.ones(3)], "one shape and dtype"),
        (lambda _: [np.float32(1), np.int32(1)], "one shape and dtype"),
        (lambda _: [{"a": 1.0}, {"b": 1.0}], "one structure"),
        (lambda pair: [pair.replicate(1.0), 1.0], "already parallel"),
    ],
)
def test_pack_refuses(pair, components, message):
    with pytest.raises(InvalidArgumentError, match=message):
        pair.pack(components(pair))


def test_replicate_shard_and_device_ids(device):
    assert_components(device.replicate([1.0, 2.0]), [[1, 2]] * 4)
    assert_components(at.asarray(3.0, device=device), [3] * 4)
    assert_components(device.shard(ROWS), ROWS[:, None])
    assert_components(device.shard({"x": ROWS.T}, axis=-1)["x"], ROWS[:, :, None])
    assert device.device_ids.dtype == np.int32
    assert_components(device.device_ids, range(4))


def test_shard_refuses(device):
    with pytest.raises(InvalidArgumentError, match="multiple of 4"):
        device.shard(ROWS, 1)
    with pytest.raises(InvalidArgumentError, match="axis"):
        device.shard(1.0)
    with pytest.raises(InvalidArgumentError, match="already parallel"):
        device.shard(device.replicate(ROWS))


def test_prints_each_device_and_value(pair):
    x = pair.pack([1.0, 2.0]) * 2
    assert '{"cpu:3": 2., "cpu:1": 4.}' in repr(x)
    assert '{"cpu:3": 2., "cpu:1": 4.}' in str(x)
    assert '{"cpu:3": 2., "cpu:1": 4.}' in repr(at.Variable(x))


@pytest.mark.parametrize(
    "read", [at.Tensor.numpy, at.Tensor.jax, at.Tensor.item, bool, float, np.asarray]
)
def test_reading_points_to_unpack(pair, read):
    with pytest.raises(UnimplementedError, match="unpack"):
        read(pair.pack([1.0, 2.0]))


@pytest.mark.parametrize("select", [lambda x: x[x > 1], at.nonzero, at.unique])
def test_refuses_shapes_that_depend_on_data(device, select):
    with pytest.raises(UnimplementedError):
        select(device.pack(ROWS))


def test_placement_follows_the_operands(device):
    x, elsewhere = device.pack(ROWS), at.asarray([10.0, 20.0], device=jax.devices()[1])
    assert_components(elsewhere * x + 1, ROWS * [10, 20] + 1)
    assert (elsewhere * 2).device == jax.devices()[1]
    assert_components(at.ones_like(x), np.ones((4, 2)))


def test_a_parallel_tensor_does_not_move_to_one_device(device):
    with pytest.raises(InvalidArgumentError, match="Unpack"):
        at.asarray(device.pack(ROWS), device=jax.devices()[0])


def test_refuses_operands_of_two_parallel_devices(device, pair):
    x, y = device.replicate(1.0), pair.replicate(1.0)
    for mix in (lambda: x + y, lambda: device.all_sum(y), lambda: device.unpack(y)):
        with pytest.raises(InvalidArgumentError, match="two parallel devices"):
            mix()
    x, y = x * 2, y * 3  # One log can hold both.
    assert_plain(device.all_sum(x) + pair.all_sum(y), 14)


def test_unpack_copies_a_plain_tensor(pair):
    copies = pair.unpack(pair.all_sum(pair.pack([1.0, 2.0])))
    assert [(x.item(), x.device) for x in copies] == [(3, d) for d in pair.devices]


def test_components_never_visit_the_host(pair):
    parts = [at.asarray(row, device=d) for row, d in zip(ROWS, pair.devices, strict=False)]
    at.sync()
    # On a CPU a read is no transfer, so JAX's transfer guard would not see it.
    with mock.patch.object(type(parts[0].jax()), "_value", property(pytest.fail)):
        x = pair.pack(parts)
        results = pair.unpack(x * pair.all_sum(x))
        at.sync()
    np.testing.assert_array_equal(results, ROWS[:2] * ROWS[:2].sum(0))


def test_a_repeated_log_is_one_call(device):
    x, w = device.pack(ROWS), at.Variable([1.0, 1.0])

    def step():
        with at.Tape() as tape:
            loss = device.all_mean(at.sum(at.tanh(x * w)))
        w.assign_sub(0.1 * tape.gradient(loss, w))
        at.sync()

    with at.execution_mode("deferred"):
        for _ in range(3):
            step()
        before = at.stats()
        step()
    assert at.stats().program_runs == before.program_runs + 1
    assert at.stats().compilations == before.compilations


def test_copies_of_a_plain_value_die_with_it(device):
    total = device.all_sum(device.pack(ROWS))
    value = weakref.ref(total.jax())
    copies = weakref.ref(device._axis.layout.repeated(value()))
    del total
    gc.collect()
    assert value() is None and copies() is None


def test_variable_has_a_copy_on_each_device(device):
    v = at.Variable(device.replicate(1.0))
    v.assign_add(device.device_ids.astype(np.float32))
    assert v.device is device
    assert_components(v, [1, 2, 3, 4])
    assert_components(copy.deepcopy(v) + v, [2, 4, 6, 8])
    v.assign(5.0)
    assert_components(v, [5] * 4)


def test_draws_are_shared_or_independent(pair):
    shared = pair.replicate(0.0) + at.random.default_rng(0).normal(size=3)
    assert_components(shared, [at.random.default_rng(0).normal(size=3).numpy()] * 2)
    rng, children = pair.default_rng(0), at.random.default_rng(0).spawn(2)
    for _ in range(2):
        expected = [child.normal(size=3).numpy() for child in children]
        assert not np.allclose(*expected)
        assert_components(rng.normal(size=3), expected)


@pytest.mark.parametrize("traced", [False, True])
def test_lowest_failure_is_raised_after_all_have_run(device, traced):
    ran = set()

    def kernel(x):
        ran.add(int(x))
        if x >= 2:
            raise KeyError(f"no entry {int(x)}")
        return x

    look_up = at.define_host_op("LookUp", kernel, lambda x: x)

    def total(x):
        return device.all_sum(look_up(x))

    total = at.function(total) if traced else total
    with pytest.raises(Exception, match="no entry 3.*component 1 .* cpu:1"):
        total(device.pack([0.0, 3.0, 1.0, 2.0])).numpy()
    assert ran == {0, 1, 2, 3}
    assert_plain(total(device.pack([0.0, 1.0, 1.0, 0.0])), 2)


def test_threads_share_a_device(device):
    x, totals = device.pack(ROWS), {}

    def work(scale):
        totals[scale] = {device.all_sum(at.sum(x) * scale).item() for _ in range(20)}

    threads = [threading.Thread(target=work, args=(s,), daemon=True) for s in (1.0, 2.0, 3.0)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
    assert totals == {1: {36}, 2: {72}, 3: {108}}


def test_draws_for_a_parallel_operand_differ(pair):
    rng, ones = at.random.default_rng(0), pair.replicate(at.ones(64))
    for drawn in (at.nn.dropout(ones, 0.5, rng), rng.normal(ones), rng.gamma(2.0, scale=ones)):
        first, second = pair.unpack(drawn)
        assert first.tolist() != second.tolist()
    assert rng.random(2).numpy().shape == (2,)  # The generator stays plain.
