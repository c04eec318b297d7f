"""Arrays that are sharded over a mesh."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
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
