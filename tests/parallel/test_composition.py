"""The parallel device under the other transformations."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autotape as at
from autotape.errors import InvalidArgumentError, UnimplementedError
from tests.parallel import training
from tests.parallel.reading import assert_components, assert_plain

X = np.array([1, 2, 3, 4], np.float32)


@pytest.fixture(params=["eager", "deferred", "traced"])
def run(request):
    """`run(f, *args)` calls `f` in one mode."""
    traced = request.param == "traced"
    with at.execution_mode("deferred" if traced else request.param):
        yield lambda f, *args: (at.function(f) if traced else f)(*args)


def test_higher_orders(device, run):
    def f(w):
        return device.all_sum((w * device.pack(X)) ** 3) + w**3

    scale = np.sum(X**3) + 1
    assert_plain(run(at.grad(at.grad(f)), 2.0), 12 * scale)
    assert_plain(run(at.grad(at.grad(at.grad(f))), 2.0), 6 * scale)


def test_second_order_couples_components(device, run):
    def f(x):
        return device.all_sum(x * x) ** 2

    v = X[::-1].copy()
    (product,) = run(lambda x, v: at.hvp(f, (x,), (v,)), device.pack(X), device.pack(v))
    assert_components(product, 8 * X * (X @ v) + 4 * (X @ X) * v)


def test_forward_mode(device, run):
    def f(w, x):
        return w * x, device.all_sum(w * x * x)

    _, (each, total) = run(lambda w, x: at.jvp(f, (w, x), (1.0, x)), 2.0, device.pack(X))
    assert_components(each, 3 * X)
    assert_plain(total, 5 * X @ X)


def test_refuses_a_parallel_tangent_of_a_plain_primal(device):
    with pytest.raises(InvalidArgumentError, match="Replicate the primal"):
        at.jvp(at.sin, (1.0,), (device.pack(X),))


def test_jacobian_and_hessian(device, run):
    rows = np.stack([X, X**2], 1)
    x, w = device.pack(rows), np.array([1, 2], np.float32)
    assert_plain(run(at.jacobian(lambda w: device.all_gather(x @ w)), w), rows)
    assert_plain(run(at.jacobian(lambda w: x * w), w), np.diag(rows.sum(0)))
    assert_plain(run(at.hessian(lambda w: device.all_mean((x @ w) ** 2)), w), rows.T @ rows / 2)


def test_vmap_of_grad(device, run):
    def f(w, x):
        return device.all_sum(w * x) ** 2

    by_w, by_x = run(at.vmap(at.grad(f, (0, 1)), (0, None)), X[:3], device.pack(X))
    assert_plain(by_w, 200 * X[:3])
    assert_components(by_x, [20 * X[:3] ** 2] * 4)


def test_per_example_gradients_stay_apart(pair):
    x, w = pair.shard(X), at.Variable(pair.replicate(2.0))
    with at.Tape() as tape:
        losses = (w * x) ** 2
    assert_components(tape.per_example_gradient(losses, w), 4 * X.reshape(2, 2) ** 2)


def test_a_tape_around_a_function(device, execution):
    w, x = at.Variable(2.0), at.Variable(device.pack(X))
    with at.Tape() as tape:
        y = at.function(lambda: device.all_mean(w * x * x))()
    by_w, by_x = tape.gradient(y, [w, x])
    assert_plain(by_w, np.mean(X * X))
    assert_components(by_x, X)


def test_a_function_tells_plain_from_parallel(device):
    double = at.function(lambda x: 2 * x)
    assert_plain(double(at.asarray(1.0)), 2)
    assert_components(double(device.pack(X)), 2 * X)
    assert_plain(double(at.asarray(1.0)), 2)


def test_checkpoint(device, run):
    f = at.checkpoint(lambda w, x: device.all_sum(w * x) * x)
    by_w, by_x = run(at.grad(f, (0, 1)), 2.0, device.pack(X))
    assert_plain(by_w, 100)
    assert_components(by_x, [40] * 4)


@pytest.mark.parametrize("kind", ["define_op", "define_host_op", "lift", "custom_gradient"])
def test_users_ops(device, run, kind):
    registry = at.GradientRegistry(at.default_registry)
    registry.register("Scale", lambda op: lambda g: (g * op.inputs[1], g * op.inputs[0]))
    scale = {
        "define_op": at.define_op("Scale", jnp.multiply),
        "define_host_op": at.define_host_op("Scale", lambda w, x: w * x, lambda w, x: x),
        "lift": at.lift(lambda w, x: w * x),
        "custom_gradient": at.custom_gradient(lambda w, x: (w * x, lambda g: (g * x, g * w))),
    }[kind]

    def derivatives(w, x):
        with at.Tape(registry=registry) as outer:
            outer.watch(x)
            with at.Tape(registry=registry) as tape:
                tape.watch([w, x])
                y = scale(w, x) ** 2
            by_w, by_x = tape.gradient(y, [w, x])
        return by_w, by_x, outer.gradient(by_w, x)

    by_w, by_x, mixed = run(derivatives, at.asarray(2.0), device.pack(X))
    assert_plain(by_w, 4 * X @ X)
    assert_components(by_x, 8 * X)
    assert_components(mixed, 8 * X)


def test_cond_chooses_for_each_component(device, run):
    def f(w, x):
        return at.cond(x > 2, lambda x: w * x, lambda x: w * w, x)

    y, (by_w, by_x) = run(at.value_and_grad(f, (0, 1)), 3.0, device.pack(X))
    assert_components(y, [9, 9, 9, 12])
    assert_plain(by_w, 19)
    assert_components(by_x, [0, 0, 3, 3])


def test_cond_with_a_collective_in_a_branch(device, run):
    def f(x):
        return at.cond(device.all_max(x) > 2, lambda x: device.all_sum(x) * x, lambda x: x, x)

    y, by_x = run(at.value_and_grad(f), device.pack(X))
    assert_components(y, 10 * X)
    assert_components(by_x, [20] * 4)


@pytest.mark.parametrize("how", ["all_sum", "all_gather", "unpack", "nested"])
def test_a_component_that_skips_a_branch_still_feeds_it(device, run, how):
    total = {
        "all_sum": device.all_sum,
        "all_gather": lambda x: at.sum(device.all_gather(x)),
        "unpack": lambda x: sum(at.asarray(y, device=device) for y in device.unpack(x)),
        "nested": lambda x: at.scan(lambda x, _: (device.all_sum(x), None), x, at.zeros(1))[0],
    }[how]

    def f(x):
        return at.cond(x > 2, total, lambda x: 5 * x, x)

    assert_components(run(at.grad(f), device.pack(X)), [7, 7, 2, 2])


@pytest.mark.parametrize("kind", ["replicated", "plain", "placed"])
def test_a_skipped_branch_sends_no_nan(device, run, kind):
    def f(w, x):
        w = device.replicate(w) if kind == "replicated" else w
        return at.cond(x > 0, lambda x: w * at.log(x), lambda x: w * x, x)

    w = at.asarray(3.0, device=device.devices[1] if kind == "placed" else None)
    by_w, by_x = run(at.grad(f, (0, 1)), w, device.pack(X - 2))
    assert_components(by_x, [3, 3, 3, 1.5])
    assert_plain(by_w, np.log(2) - 1)


def test_a_skipped_branch_sends_no_nan_to_other_derivatives(device, run):
    def f(w):
        x = device.device_ids - 1.0
        return device.all_sum(at.cond(x > 0, lambda: w**3 * at.log(x), lambda: w * x))

    assert_plain(run(at.grad(at.grad(f)), 3.0), 18 * np.log(2))
    assert_plain(run(lambda w: at.jvp(f, (w,), (1.0,))[1], 3.0), 27 * np.log(2) - 1)
    assert_plain(run(lambda w: at.hvp(f, (w,), (1.0,))[0], 3.0), 18 * np.log(2))


def test_a_finished_loop_sends_no_nan(device, run):
    def f(w, x):
        return at.while_loop(lambda x: x > 0, lambda x: w * at.sqrt(x) - 9, x, max_steps=2)

    assert_plain(run(at.grad(f), 1.0, device.pack(X - 2)), 1 + np.sqrt(2))


def test_a_skipped_branch_with_a_collective_sends_no_nan(device, run):
    def f(w, x):
        return at.cond(x > 0, lambda: at.log(x) * device.all_sum(w * x), lambda: x)

    by_w, by_x = run(at.grad(f, (0, 1)), 3.0, device.pack(X - 2))
    assert_plain(by_w, 2 * np.log(2))
    assert_components(by_x, 3 * np.log(2) + np.array([1, 1, 6, 3]))


def test_a_collective_hides_no_singularity_of_a_taken_branch(device, run):
    def f(x):
        return at.cond(x >= 0, lambda: at.sqrt(x) ** 2 + device.all_sum(x), lambda: x)

    assert np.isnan(device.unpack(run(at.grad(f), device.pack(X - 2)))[1].item())


def test_refuses_to_assign_in_a_branch_that_devices_choose_apart(device, run):
    v = at.Variable(0.0)
    with pytest.raises(UnimplementedError, match="across devices"):
        run(lambda x: at.cond(x > 2, lambda: v.assign_add(1.0), lambda: v), device.pack(X))
    assert_plain(v, 0)


def test_scan_with_a_collective(device, run):
    def f(w, x):
        def step(carry, _):
            return device.all_mean(carry * w) + x, None

        return at.scan(step, at.asarray(1.0), at.zeros(2))[0]

    y, (by_w, by_x) = run(at.value_and_grad(f, (0, 1)), 3.0, device.pack(X))
    assert_components(y, 3 * (3 + X.mean()) + X)
    assert_plain(by_w, 4 * (6 + X.mean()))
    assert_components(by_x, [4] * 4)


def test_while_loop_ends_for_each_component(device, run):
    y = run(lambda x: at.while_loop(lambda x: x < 5, lambda x: 2 * x, x), device.pack(X))
    assert_components(y, [8, 8, 6, 8])


def test_while_loop_with_a_collective(device, run):
    def f(x):
        return at.while_loop(lambda x: device.all_max(x) < 9, lambda x: x + device.all_mean(x), x)

    assert_components(run(f, device.pack(X)), X + 7.5)


def test_a_component_that_has_left_a_loop_still_joins_its_collectives(device, run):
    def f(x):
        return at.while_loop(lambda x: x < 9, lambda x: x + device.all_mean(x), x)

    expected = X
    while (expected < 9).any():
        expected = np.where(expected < 9, expected + expected.mean(), expected)
    assert_components(run(f, device.pack(X)), expected)


@pytest.mark.parametrize("traced", [False, True])
def test_100_steps_match_one_device(device, traced):
    actual = training.train(device, traced)
    for got, expected in zip(actual, training.expected(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4)


def test_optimizer_updates_parallel_variables_apart(device, run):
    v = at.Variable(device.replicate(0.0))
    optimizer = at.Optimizer(optax.sgd(0.5, momentum=0.5), v)

    def step(x):
        with at.Tape() as tape:
            loss = (v - x) ** 2 / 2
        optimizer.apply(tape.gradient(loss, v))

    for _ in range(2):
        run(step, device.pack(X))
    assert_components(v, X)


def test_parallel_mode_reports_components_that_differ():
    with pytest.raises(AssertionError, match="differ"):
        at.testing.run_model(lambda x: x + x.device.device_ids, [1.0], "parallel")
