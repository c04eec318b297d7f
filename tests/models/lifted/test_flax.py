"""Flax itself gives the expected values."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autotape as at
from autotape.backends import policy
from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.runtime import log

# Flax uses JAX's internals, so its newest release may not import with the newest JAX.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
sows = pytest.mark.filterwarnings("ignore:Using 'Module.sow:DeprecationWarning")

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
TOKENS = np.array([[0, 2, 1], [3, 3, 4]], np.int32)
SCALE = 1.0


def seeded(model):
    """Compiling Flax's initialisers would take longer than the tests."""
    rng = np.random.default_rng(1)

    def value(x):
        if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            return jax.random.key(int(rng.integers(100)))
        is_float = jnp.issubdtype(x.dtype, jnp.floating)
        return jnp.asarray((rng.uniform(0.1, 1, x.shape) * is_float).astype(x.dtype))

    graph, state = nnx.split(nnx.eval_shape(lambda: model(nnx.Rngs(0))), graph=True)
    return nnx.merge(graph, jax.tree.map(value, state))


class Network(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Linear(3, 3, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(3, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.25, rngs=rngs)
        self.layers = nnx.List([nnx.Linear(3, 3, rngs=rngs)])
        self.layers[0].kernel = self.first.kernel

    def __call__(self, x):
        return self.layers[0](self.dropout(jnp.tanh(self.norm(self.first(x)))))

    def scaled(self, x, factor=1.0):
        return self.first(x) * SCALE * (factor if factor > 0 else 0)

    @property
    def size(self):
        return jnp.sum(self.first.kernel[...])


class Language(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(5, 4, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, 4, decode=False, rngs=rngs)
        self.rnn = nnx.RNN(nnx.LSTMCell(4, 4, rngs=rngs), rngs=rngs)

    def __call__(self, tokens):
        return self.embed.attend(self.rnn(self.attention(self.embed(tokens))))


class Recurrent(nnx.Module):
    def __init__(self, rngs=None):
        self.w, self.hidden, self.calls = nnx.Param(jnp.float32(2)), nnx.Variable(1.0), nnx.Cache(0)

    def __call__(self):
        self.hidden.set_value(self.w * self.hidden)
        self.calls.set_value(self.calls + 1)
        return self.hidden.get_value()


def arrays(state):
    def plain(x):
        is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
        return jax.random.key_data(x) if is_key else x

    return {".".join(map(str, path)): plain(v[...]) for path, v in nnx.to_flat_state(state)}


def assert_close(got, expected):
    assert list(got) == sorted(expected)
    for path, value in got.items():
        value = value.numpy() if hasattr(value, "numpy") else value
        np.testing.assert_allclose(value, expected[path], rtol=2e-4, atol=1e-6, err_msg=path)


def loss_of(model, x):
    return (model(x) ** 2).mean()


@nnx.jit
def their_step(model, x):
    loss, gradients = nnx.value_and_grad(loss_of)(model, x)
    values = nnx.state(model, nnx.Param)
    nnx.update(model, jax.tree.map(lambda w, g: w - 0.1 * g, values, gradients))
    return loss, gradients


their_call = nnx.jit(Network.__call__)


def trainer(model, transform=None):
    optimizer = at.Optimizer(transform or optax.sgd(0.1), model)

    def step(x):
        with at.Tape() as tape:
            loss = loss_of(model, x)
        optimizer.apply(gradients := tape.gradient(loss, model))
        return loss, gradients

    return step, optimizer


@pytest.fixture
def net():
    return seeded(Network)


@pytest.mark.parametrize(
    ("kind", "x", "mode"),
    [(Network, X, mode) for mode in ("eager", "deferred", "traced")]
    + [(Language, TOKENS, "deferred")],
)
def test_training_equals_flax(kind, x, mode):
    theirs = seeded(kind)
    model = at.lift_model(theirs)
    step = trainer(model)[0]
    step = at.function(step) if mode == "traced" else step
    with at.execution_mode("eager" if mode == "eager" else "deferred"):
        for _ in range(3):
            (loss, gradients), (expected, their_gradients) = step(x), their_step(theirs, x)
            assert loss.item() == pytest.approx(float(expected), rel=1e-4)
            assert_close(gradients, arrays(their_gradients))
    assert_close(model.variables(), arrays(nnx.state(theirs)))
    assert_close(arrays(nnx.state(model.unwrap())), arrays(nnx.state(theirs)))


def test_attributes_are_variables_modules_and_values(net):
    model = at.lift_model(net)
    assert list(model.trainable_variables()) == [
        "first.kernel", "layers.0.bias", "norm.bias", "norm.scale",
    ]  # fmt: skip
    assert model.layers[0].kernel is model.first.kernel is model.variables()["first.kernel"]
    assert list(model.layers[-1].variables()) == ["bias", "kernel"]
    assert [model.layers[0]] == list(model.layers) and len(model.layers) == 1
    assert (model.dropout.rate, model.first.bias, hasattr(model, "absent")) == (0.25, None, False)
    assert model.size.item() == pytest.approx(float(net.size))
    np.testing.assert_allclose(model.first(X), X @ net.first.kernel[...], rtol=1e-5)
    unwrapped = model.unwrap()
    assert unwrapped.layers[0].kernel is unwrapped.first.kernel
    assert isinstance(model.norm.unwrap(), nnx.BatchNorm)
    with pytest.raises(InvalidArgumentError, match="assign"):
        model.first.kernel = np.zeros((3, 3))


@pytest.mark.parametrize("given", ["closure", "argument", "itself", "inside a Module"])
def test_traces_follow_the_mode(net, given):
    model, holder, traces = at.lift_model(net), at.Module(), []
    holder.model = model

    def run(model):
        traces.append(None)
        return model(X)

    f, argument = {
        "closure": (lambda _: run(model), None),
        "argument": (run, model),
        "itself": (model, X),
        "inside a Module": (lambda m: run(m.model), holder),
    }[given]
    traced = at.function(f)
    for mode in ["train", "eval", "train", "eval"]:
        getattr(model, mode)(), getattr(net, mode)()
        np.testing.assert_allclose(traced(argument), their_call(net, X), rtol=1e-4)
    assert len(traces) <= 2


def test_a_traced_function_may_change_the_mode(net):
    model = at.lift_model(net)
    evaluate = at.function(lambda: model.eval()(X))
    for _ in range(2):
        model.train()
        evaluate()
        assert model.dropout.deterministic and model.dropout.rngs.count == 0


def test_changed_attributes_and_globals_are_seen(net, monkeypatch):
    model, expected = at.lift_model(net), X @ net.first.kernel[...]
    traced = at.function(lambda x: model.scaled(x, 2.0))
    for scale in (1.0, 3.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        for got in (model.scaled(X, 2.0), traced(X), at.function(model.scaled)(X, 2)):
            np.testing.assert_allclose(got, 2 * scale * expected, rtol=1e-5)
    dropped = at.function(lambda x: model.dropout(x))
    assert dropped(X).numpy().any()
    model.dropout.rate = 1.0
    assert not dropped(X).numpy().any()
    model.set_attributes(rate=0.0)
    assert dropped(X).tolist() == X.tolist() and net.dropout.rate == 0.25


def test_a_submodule_can_be_replaced(net):
    model, head = at.lift_model(net), at.lift_model(seeded(lambda r: nnx.Linear(3, 3, rngs=r)))
    scale = model.norm.scale
    model.first = head
    assert model.first.kernel is head.kernel and model.norm.scale is scale
    assert model.layers[0].kernel.tolist() == net.first.kernel[...].tolist()


def test_static_state_that_a_call_changes_is_kept():
    class Counting(nnx.Module):
        def __init__(self):
            self.calls, self.seen = 0, []

        def __call__(self, x):
            self.calls += 1
            return x * self.calls

        def note(self, x):
            self.seen.append(None)
            return x * len(self.seen)

    for wrap in (lambda f: f, at.function):
        model = at.lift_model(Counting())
        for method in (wrap(lambda x, m=model: m(x)), wrap(lambda x, m=model: m.note(x))):
            assert [method(at.ones(())).item() for _ in range(3)] == [1, 2, 3]
        assert model.calls == len(model.seen) == 3


def test_rngs_at_call_time():
    dropout, theirs, ours = nnx.Dropout(0.5), nnx.Rngs(0), nnx.Rngs(0)
    model, lifted = at.lift_model(dropout), at.lift_model(nnx.Rngs(0))
    traced = at.function(lambda rngs: model(X, rngs=rngs))
    for _ in range(2):
        expected = nnx.jit(lambda rngs: dropout(X, rngs=rngs))(theirs).tolist()
        assert model(X, rngs=ours).tolist() == traced(lifted).tolist() == expected
    assert ours.default.count[...] == 2
    with pytest.raises(FailedPreconditionError, match=r"lift_model\(nnx.Rngs"):
        at.function(lambda: model(X, rngs=ours))()


def test_a_cache_decodes_as_the_whole_sequence_does():
    attention = seeded(lambda rngs: nnx.MultiHeadAttention(1, 3, decode=True, rngs=rngs))
    model = at.lift_model(attention)
    expected = model(X[None], mask=np.tri(4, dtype=bool), decode=False)
    decode = at.function(model)
    for _ in range(2):
        model.init_cache((1, 4, 3))
        steps = [decode(X[None, i : i + 1]) for i in range(4)]
        np.testing.assert_allclose(at.concat(steps, axis=1), expected, rtol=1e-5)
    assert model.cache_index == 4 and not model.cached_key.trainable


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_gradients_flow_through_state_between_calls(wrap):
    model = at.lift_model(Recurrent())
    slope = wrap(at.grad(lambda model: (model(), model(), model.hidden * 1)[-1]))
    assert [slope(model)["w"].item() for _ in range(2)] == [2 * 2, 2 * 2 * 4]
    assert (model.hidden.item(), model.calls.item()) == (16, 4)


def looped(model):
    return at.scan(lambda total, _: (total + model(), None), 0.0, None, 2)[0]


def branched(model):
    skipped = at.cond(model.w < 0, lambda: model(), lambda: 0 * model.w)
    return skipped + at.cond(model.w > 0, lambda: model() + model(), lambda: 0 * model.w)


@pytest.mark.parametrize(
    "twice",
    [
        lambda model: at.function(model)() + at.function(model)(),
        lambda model: at.checkpoint(lambda: model() + model())(),
        at.function(looped),
        at.function(branched),
    ],
    ids=["function", "checkpoint", "scan", "cond"],
)
def test_gradients_flow_through_state_in_traced_code(twice):
    def total(model):  # w + w**2 + w**3 + w**4
        hidden = model.hidden
        return model() + twice(model) + 0 * model() + hidden

    model = at.lift_model(Recurrent())
    assert at.grad(total)(model)["w"] == 1 + 2 * 2 + 3 * 2**2 + 4 * 2**3
    model.hidden.assign(1.0)
    assert at.jvp(total, (model,), ({"w": 1.0},))[1] == 49


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_gradients_flow_through_state_that_is_assigned(wrap):
    model = at.lift_model(Recurrent())

    def from_start(x):
        model.hidden.assign(x).assign_add(x)
        return model()

    def after_a_cut(x):
        model.hidden.assign(at.stop_gradient(from_start(x)))
        return model() + x

    assert at.grad(wrap(from_start))(3.0) == 4
    assert at.grad(wrap(after_a_cut))(3.0) == 1
    with at.Tape():
        wrap(from_start)(at.asarray(3.0))
        with pytest.raises(at.errors.CutGradientError):
            float(model.hidden)


def test_a_sparse_jacobian_follows_state_through_traced_code():
    model = at.lift_model(Recurrent())
    start = at.function(lambda x: (model.hidden.assign(x[1]), x[0])[1])
    jacobian = at.sparse_jacobian(lambda x: at.stack([start(x), model()]))(at.ones(2))
    np.testing.assert_array_equal(jacobian.toarray(), np.diag([1, 2]))


def test_arrays_in_containers_reach_a_method():
    class Scaled(nnx.Module):
        def __init__(self):
            self.scales = nnx.data({"a": [jnp.float32(3)]})

        def __call__(self, x):
            return x * self.scales["a"][0]

    model = at.lift_model(Scaled())
    assert (model(2.0), list(model.variables())) == (6, ["scales.a.0"])


def test_surgery_keeps_variables_or_says_why_not():
    model = at.lift_model(nnx.Sequential(Recurrent(), Recurrent()))
    model.layers[1] = model.layers[0]
    assert model.layers[1].w is model.layers[0].w
    with pytest.raises(InvalidArgumentError, match="unwrap"):
        model.layers[0] = nnx.Sequential(model.layers[0])
    with pytest.raises(InvalidArgumentError, match="freeze nothing"):
        model.layers[0].trainable = False


@pytest.mark.filterwarnings("ignore:scatter inputs:FutureWarning")  # Flax's float32 statistics
def test_check_gradients_in_training_mode_leaves_the_model_as_it_was(net):
    model = at.lift_model(net)
    variables = model.variables()
    at.testing.check_gradients(lambda model, x: model(x), [model, X], order=1)
    assert all(model.variables()[path] is v for path, v in variables.items())
    np.testing.assert_allclose(model(X), net(X), rtol=1e-4)
    np.testing.assert_allclose(model.norm.mean, net.norm.mean[...], rtol=1e-4)


@sows
def test_sown_values_can_be_read_and_differentiated():
    class Sowing(Recurrent):
        def __call__(self, x):
            self.sow(nnx.Intermediate, "losses", self.w * x)

    model = at.lift_model(Sowing())
    with at.Tape() as tape:
        model(3.0), model(4.0)
        total = sum(model.losses)
    assert (total.item(), tape.gradient(total, model)["w"].item()) == (14, 7)
    del model.losses
    assert list(model.variables()) == ["calls", "hidden", "w"]
    with pytest.raises(FailedPreconditionError, match="creates a Variable"):
        at.function(lambda x: model(x))(1.0)


def test_frozen_parts_and_higher_derivatives(net):
    model = at.lift_model(net).eval()
    for variable in [*model.norm.variables().values(), model.layers[0].bias]:
        variable.trainable = False
    net.eval()
    graph, kernel, rest = nnx.split(net, nnx.PathContains("kernel"), ...)
    gradient = jax.grad(lambda kernel: loss_of(nnx.merge(graph, kernel, rest), X))
    slope, curvature = jax.jit(lambda k: jax.jvp(gradient, (k,), (k,)))(kernel)
    direction = {"first.kernel": model.first.kernel.read()}
    assert_close(at.hvp(lambda m: loss_of(m, X), (model,), (direction,))[0], arrays(curvature))
    tangent = at.jvp(lambda m: loss_of(m, X), (model,), (direction,))[1]
    expected = np.vdot(arrays(slope)["first.kernel"], net.first.kernel[...])
    assert tangent.item() == pytest.approx(expected, rel=1e-4)


def test_an_ensemble_by_functional_call(net):
    model, kernels = at.lift_model(net), np.stack([np.eye(3), 2 * np.eye(3)]).astype(np.float32)
    run = at.vmap(lambda k: at.functional_call(model.scaled, {"layers.0.kernel": k}, X))
    np.testing.assert_allclose(run(kernels), [X, 2 * X])


@pytest.mark.parametrize("own", [False, True])
def test_each_element_of_a_batch_draws_its_own(net, own):
    model, ones = at.lift_model(net), np.ones((2, 64), np.float32)
    first, second = (model.dropout.vmap() if own else at.vmap(model.dropout))(ones).tolist()
    assert first != second and model.dropout.rngs.count == 1
    with pytest.raises(at.errors.AutotapeError, match="different value for each element"):
        (model.vmap() if own else at.vmap(model))(np.stack([X, X]))


def test_parallel_devices_share_statistics_and_draw_apart(net):
    model, device = at.lift_model(net), at.ParallelDevice(jax.devices()[:2])
    mean = 0.5 * net.norm.mean[...] + 0.5 * (X @ net.first.kernel[...]).mean(0)
    with at.Tape() as tape:
        loss = device.all_mean(loss_of(model, device.shard(X)))
    assert tape.gradient(loss, model)["first.kernel"].numpy().any()
    np.testing.assert_allclose(model.norm.mean.numpy(), mean, rtol=1e-5)
    draws = device.unpack(model.dropout(device.replicate(at.ones(64))))
    assert len({str(each.tolist()) for each in draws}) == len(device)
    assert model.dropout.rngs.count.item() == 2


def test_a_run_resumes_from_a_file_or_a_copy(net, tmp_path):
    model, other = at.lift_model(net), at.lift_model(net)
    (step, optimizer), (resumed, theirs) = (trainer(m, optax.adam(0.1)) for m in (model, other))
    step(X)
    at.save(tmp_path / "run", [model, optimizer])
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    expected = [step(X)[0].item() for _ in range(2)]
    at.restore(tmp_path / "run", [other, theirs])
    assert [resumed(X)[0].item() for _ in range(2)] == pytest.approx(expected, rel=1e-5)
    for each in copies:
        assert loss_of(each, X).item() == pytest.approx(expected[0], rel=1e-5)
        assert each.layers[0].kernel is each.first.kernel is not model.first.kernel


def test_lift_refuses_to_lose_an_update(net):
    with pytest.raises(InvalidArgumentError, match="lift_model"):
        at.lift(net)(X)
    with pytest.raises(InvalidArgumentError, match="Flax NNX or an Equinox"):
        at.lift_model(jnp.sin)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU interprets.")
def test_a_plain_loop_compiles_its_model_once(net):
    step, x = trainer(at.lift_model(net))[0], np.tile(X, (4, 1))[:13]
    with at.execution_mode("deferred"):
        at.sync()
        before = at.stats()
        for _ in range(9):
            step(x)[0].item()
        after = at.stats()
    assert after.compilations - before.compilations == 1
    assert after.program_runs - before.program_runs == 9


def test_a_loss_that_is_read_early_leaves_the_backward_pass_the_same(monkeypatch):
    """A changed graph would compile again. A small kernel stands in for a model here."""
    monkeypatch.setattr(policy, "MIN_MODEL_PRICE", 0)
    f, w = (
        at.lift(lambda w: jax.lax.cond(w[0, 0] > 0, jnp.sin, jax.lax.bessel_i0e, w)),
        at.Variable(X),
    )
    graphs, run_graph = [], log.run_graph
    monkeypatch.setattr(
        log, "run_graph", lambda graph, *rest: graphs.append(graph) or run_graph(graph, *rest)
    )
    with at.execution_mode("deferred"):
        at.sync()
        for _ in range(9):
            with at.Tape() as tape:
                loss = -at.mean(at.sum(at.nn.log_softmax(f(w)) * X, axis=-1))
            loss.item()
            tape.gradient(loss, w).numpy()
    assert len(set(graphs)) == 2
