"""Arrays that are sharded over a mesh."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import autotape as at
from autotape import errors
from autotape.backends.xla.meshes import Meshes

pytestmark = pytest.mark.skipif("jax.local_device_count() < 4")
X = np.linspace(-1, 1, 32, dtype=np.float32).reshape(8, 4)
W = np.linspace(1, -2, 24, dtype=np.float32).reshape(4, 6)


@pytest.fixture(autouse=True)
def leaves_no_mesh_in_use(monkeypatch):
    monkeypatch.setattr(Meshes, "in_use", False)


def new_mesh(kind):
    return jax.make_mesh((2, 2), ("a", "b"), (kind, kind), devices=jax.local_devices()[:4])


@pytest.fixture
def mesh():
    return new_mesh(AxisType.Explicit)


@pytest.fixture(params=["deferred", "compiled"])
def mode(request):
    with at.execution_mode(request.param):
        yield


def sharded(array, mesh, *axes):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*axes)))


def assert_laid_out(tensor, model):
    sharding = tensor.jax().sharding
    assert sharding.mesh == model.sharding.mesh
    assert sharding.is_equivalent_to(model.sharding, model.ndim)


def loss(xp, x, w):
    return xp.sum(xp.tanh(x @ w).reshape(-1)[3:] ** 2)


@pytest.mark.parametrize(
    "kind, mode, entered",
    [
        (AxisType.Explicit, "eager", False),
        (AxisType.Explicit, "compiled", True),
        (AxisType.Auto, "compiled", False),
    ],
    indirect=["mode"],
)
@pytest.mark.usefixtures("no_failed_program")
def test_results_and_gradients_keep_the_sharding(kind, mode, entered):
    mesh = new_mesh(kind)
    x, w = sharded(X, mesh, "a", "b"), sharded(W, mesh, "b")
    expected = jax.grad(lambda *xs: loss(jnp, *xs), (0, 1))(X, W)
    with jax.set_mesh(mesh) if entered else contextlib.nullcontext():
        assert_laid_out(at.sin(x) * 2.0 + X, x)
        gradients = at.grad(lambda *xs: loss(at, *xs), (0, 1))(at.asarray(x), at.asarray(w))
        for gradient, source, wanted in zip(gradients, (x, w), expected, strict=True):
            assert_laid_out(gradient, source)
            np.testing.assert_allclose(gradient.numpy(), wanted, rtol=1e-2, atol=1e-2)


@pytest.mark.usefixtures("no_failed_program")
def test_gradient_that_does_not_read_its_source_and_a_second_derivative(mesh, mode):
    x = sharded(X, mesh, "a")
    assert_laid_out(at.grad(at.sum)(x), x)
    second = at.grad(lambda x: at.sum(at.grad(lambda x: at.sum(x * x * x))(x)))(x)
    assert_laid_out(second, x)
    np.testing.assert_allclose(second.numpy(), 6 * X, rtol=1e-5)


@pytest.mark.parametrize("transform", [lambda f: f, at.function], ids=["tape", "function"])
@pytest.mark.usefixtures("no_failed_program")
def test_training_keeps_a_variable_sharded(mesh, transform):
    def trained(x, w):
        w = at.Variable(w)

        @transform
        def step(x):
            with at.Tape() as tape:
                value = loss(at, x, w)
            w.assign_sub(0.1 * tape.gradient(value, w))

        for _ in range(3):
            step(at.asarray(x))
        return w

    start = sharded(W, mesh, None, "b")
    w = trained(sharded(X, mesh, "a"), start)
    assert_laid_out(w, start)
    np.testing.assert_allclose(w.numpy(), trained(X, W).numpy(), rtol=1e-2, atol=1e-2)


@pytest.mark.usefixtures("no_failed_program")
def test_rolled_loop_over_a_sharded_sequence(mesh):
    rows = np.tile(X, (3, 1))
    xs, total = at.asarray(sharded(rows, mesh, None, "b")), 0.0
    with at.execution_mode("compiled"):
        for t in range(len(rows)):
            total = total * 0.5 + at.sin(xs[t])
        assert_laid_out(total, sharded(X[0], mesh, "b"))
    expected = 0.5 ** np.arange(len(rows))[::-1] @ np.sin(rows)
    np.testing.assert_allclose(total.numpy(), expected, rtol=1e-5)


@pytest.mark.usefixtures("no_failed_program")
def test_other_work_in_the_same_log_stays_where_it_belongs(mesh, mode):
    x, devices = sharded(X, mesh, "a"), jax.local_devices()
    for device in (None, devices[3]):
        y, other = at.cos(x), at.asarray(X, device=device) * 2.0
        assert_laid_out(y, x)
        assert other.jax().devices() == (other + 1.0).jax().devices() == {device or devices[0]}
    gathered = at.asarray(y, device=devices[1]) + 1.0
    assert gathered.jax().devices() == {devices[1]}
    np.testing.assert_allclose(gathered.numpy(), np.cos(X) + 1, rtol=1e-5)


@pytest.mark.usefixtures("no_failed_program")
def test_gradient_by_a_tensor_argument_has_its_sharding(mesh, mode):
    x = sharded(X, mesh, "a")
    expected = np.zeros_like(X)
    expected[1:6] = np.cos(X[1:6])

    def f(x):
        return at.sum(at.sin(x[1:6]))

    for gradient in (at.grad(f)(at.asarray(x)), *at.vjp(f, at.asarray(x))[1](1.0)):
        assert_laid_out(gradient, x)
        np.testing.assert_allclose(gradient.numpy(), expected, rtol=1e-5)


@pytest.mark.usefixtures("no_failed_program")
def test_like_functions_keep_the_sharding(mesh, mode):
    x = sharded(X, mesh, "a", "b")
    for made, fill in [(at.zeros_like(x), 0), (at.ones_like(x, bool), 1), (at.full_like(x, 3), 3)]:
        assert_laid_out(made, x)
        np.testing.assert_array_equal(made.numpy(), np.full(X.shape, fill))
    assert at.grad(lambda fill: at.sum(at.full_like(x, fill)))(2.0).item() == X.size
    device = jax.local_devices()[2]
    assert at.zeros_like(x, device=device).jax().devices() == {device}


@pytest.mark.parametrize("transform", [jax.jit, at.lift])
def test_like_function_of_a_closed_over_tensor_while_jax_traces(mesh, transform):
    x = at.asarray(sharded(X, mesh, "a"))
    with at.execution_mode("eager"):
        result = transform(lambda c: at.ones_like(x).jax() + c)(1.0)
    np.testing.assert_array_equal(result, np.full(X.shape, 2))


@pytest.mark.usefixtures("no_failed_program")
def test_optimizer_and_users_ops_inside_set_mesh_and_after_it(mesh, mode):
    x = sharded(X, mesh, "a")
    sine, cosine = at.lift(lambda x: jnp.sin(x)), at.define_op("Cosine")(lambda x: jnp.cos(x))
    with jax.set_mesh(mesh):
        w = at.Variable(x)
        at.Optimizer(optax.sgd(0.5, 0.9), w).apply(at.grad(lambda w: at.sum(sine(w)))(w))
        assert_laid_out(w, x)
        np.testing.assert_allclose(w.numpy(), X - 0.5 * np.cos(X), atol=1e-6)
        np.testing.assert_allclose(cosine(x).numpy(), np.cos(X), atol=1e-6)
    other = sharded(X, new_mesh(AxisType.Auto), "b")
    np.testing.assert_allclose((sine(other) + cosine(other)).numpy(), np.sin(X) + np.cos(X), 1e-5)


def test_lifted_function_that_needs_the_entered_mesh(mesh):
    with jax.set_mesh(mesh):
        doubled = at.lift(jax.shard_map(lambda x: 2 * x, out_specs=PartitionSpec()))
        np.testing.assert_array_equal(doubled(X).numpy(), 2 * X)


def test_restore_leaves_each_variable_where_it_is(mesh, mode, tmp_path):
    x, device = sharded(X, mesh, None, "b"), jax.local_devices()[2]
    at.save(tmp_path / "state", [at.Variable(X * k) for k in (2, 3, 4, 5)])
    variables = [
        at.Variable(x),
        at.Variable(at.sin(x)),
        at.Variable(at.asarray(X, device=device)),
        at.Variable.uninitialized(X.shape, X.dtype),
    ]
    at.restore(tmp_path / "state", variables)
    assert_laid_out(variables[0], x)
    assert_laid_out(variables[1], x)
    assert variables[2].jax().devices() == {device}
    for k, variable in enumerate(variables, 2):
        np.testing.assert_array_equal(variable.numpy(), X * k)


def test_sharded_array_meets_a_parallel_device(mesh):
    device = at.ParallelDevice(jax.local_devices()[:2])
    total = device.all_sum(device.shard(sharded(X, mesh, "a")) * sharded(X[0], mesh, "b"))
    np.testing.assert_allclose(total.numpy(), (X[:4] + X[4:]) * X[0], atol=1e-6)


def test_two_meshes_share_a_log_but_not_an_op(mode):
    devices = jax.local_devices()
    x, y = (sharded(X, jax.make_mesh((2,), "a", devices=devices[i : i + 2]), "a") for i in (0, 2))
    for result, source in [(at.sin(x), x), (at.sin(y), y)]:
        assert_laid_out(result, source)
    with pytest.raises(errors.InvalidArgumentError, match="one mesh"):
        at.add(x, y).numpy()


def test_mesh_of_one_device():
    x = sharded(X, jax.make_mesh((1,), "a", devices=jax.local_devices()[1:2]), "a")
    gradient = at.grad(lambda x: at.sum(x @ W))(x)
    assert_laid_out(gradient, x)
    assert gradient.device == jax.local_devices()[1]
