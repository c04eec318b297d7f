import copy
import dataclasses
import functools
import pickle
import types

import numpy as np
import optax
import pytest
import scipy.stats

import autotape as at
import autotape.scipy as sp
from autotape.errors import InvalidArgumentError


class Line(at.Module):
    def __init__(self, slope=2.0):
        self.slope, self.bias = at.Variable(slope), at.Variable(1.0)
        self.calls = at.Variable(0, trainable=False)
        self.gains = [1.0]

    def __call__(self, x):
        self.calls.assign_add(1)
        return self.gains[0] * self.slope * x + self.bias

    @at.function
    def traced(self, x):
        return self(x)


class Plain:
    def __init__(self):
        self.w = at.Variable(1.0)


def numbers(nest):
    return {path: x.tolist() for path, x in nest.items()}


def test_finds_variables_in_anything_once_each():
    @dataclasses.dataclass(slots=True)
    class Slotted(at.Module):
        w: at.Variable
        of_class = at.Variable(1.0)

    model = at.Module()
    model.z = [(at.Variable(1.0),), {1: at.Variable(1.0), "a": Plain()}]
    model._hidden = types.SimpleNamespace(child=Slotted(at.Variable(1.0)), parent=model)
    model.tied, model.rng, model.data = model.z[0][0], at.random.default_rng(0), np.zeros(3)
    trainable = ["_hidden.child.of_class", "_hidden.child.w", "z.0.0", "z.1.1", "z.1.a.w"]
    assert list(model.trainable_variables()) == trainable
    assert list(model.variables()) == sorted([*trainable, "rng.state"])


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: {1: at.Variable(1.0), "1": at.Variable(1.0)}, "path 'x.1'"),
        (lambda: {Line()}, "'x' is a set"),
        (lambda: at.Variable(1), "Module.x is trainable, but its dtype int32"),
    ],
)
def test_refuses_what_would_lose_a_gradient(make, message):
    model = at.Module()
    model.x = make()
    with pytest.raises(InvalidArgumentError, match=message):
        at.Tape().watch(model)


def test_refuses_if_nothing_is_trainable():
    model = at.Module()
    model.w = at.asarray(1.0)
    with pytest.raises(InvalidArgumentError, match="no trainable Variable"):
        at.Tape().gradient(model.w, model)


def test_as_sources_and_watched():
    model, x = Line(), at.asarray(3.0)
    with at.Tape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch([model, x])
        y = model(x)
    of_model, of_x = tape.gradient(y, [model, x])
    assert (numbers(of_model), of_x) == ({"bias": 1, "slope": 3}, 2)
    assert list(of_model) == list(model.trainable_variables())
    assert numbers(tape.jacobian(y, model)) == {"bias": 1, "slope": 3}
    assert tape.should_record(model) and "Mul" in str(tape.explain(y, model))


def test_a_variable_that_modules_share_is_updated_once():
    first, second = Line(), Line()
    second.slope = first.slope
    optimizer = at.Optimizer(optax.sgd(1.0), [first, second])
    with at.Tape() as tape:
        y = first(3.0) + second(4.0)
    optimizer.apply(tape.gradient(y, [first, second]))
    assert (first.slope, first.bias, second.bias) == (-5, 0, 0)


def test_an_optimizer_notices_a_replaced_variable():
    model = Line()
    optimizer = at.Optimizer(optax.sgd(1.0), model)
    model.slope = at.Variable(5.0)
    with pytest.raises(InvalidArgumentError, match="slope'] was replaced"):
        optimizer.apply(at.grad(lambda m: m(3.0))(model))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_alone(clone):
    model = at.Module()
    model.w = at.Variable(1.0)
    twin, optimizer = clone((model, at.Optimizer(optax.sgd(1.0), model)))
    optimizer.apply({"w": 3.0})
    assert (model.w, twin.w) == (1, -2)


@pytest.mark.parametrize("route", ["argument", "method", "callable"])
def test_a_traced_function_sees_every_change_in_a_module(route):
    traces = []

    class Counting(Line):
        def __call__(self, x):
            traces.append(x)
            return super().__call__(x)

    model = Counting()
    with_argument = at.function(lambda m, x: m(x))
    f = {
        "argument": lambda x: with_argument(model, x),
        "method": model.traced,
        "callable": at.function(model),
    }[route]
    assert f(3.0) == 7
    model.slope.assign(3.0)
    assert f(3.0) == 10
    model.gains[0] = 2.0
    assert f(3.0) == 19
    model.gains[0] = 1.0
    assert (f(3.0), len(traces)) == (10, 2)
    model.slope = at.Variable(5.0)
    with at.Tape() as tape:
        y = f(3.0)
    assert (y, tape.gradient(y, model)["slope"], model.calls) == (16, 3, 5)


def test_a_traced_method_may_create_variables_on_its_first_call():
    class Lazy(at.Module):
        @at.function
        def __call__(self, x):
            if not hasattr(self, "w"):
                self.w = at.Variable(2.0)
            return self.w * x

    model = Lazy()
    assert [model(3.0), model(4.0), copy.deepcopy(model)(5.0)] == [6, 8, 10]
    assert model.__call__.trace(at.TensorSpec((2,), at.float32)).output_specs.shape == (2,)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["plain", "traced"])
def test_derivatives_of_functions_are_by_its_trainable_variables(wrap):
    model, direction = Line(), {"bias": 0.0, "slope": 1.0}

    def loss(m):
        return m(3.0) ** 2

    assert numbers(wrap(at.grad(loss))(model)) == {"bias": 14, "slope": 42}
    assert model.calls == 1
    assert wrap(lambda m: at.jvp(loss, m, direction))(model) == (49, 42)
    assert numbers(wrap(lambda m: at.hvp(loss, m, direction))(model)) == {"bias": 6, "slope": 18}
    assert numbers(wrap(at.hessian(loss))(model)["slope"]) == {"bias": 6, "slope": 18}
    jacobian = wrap(at.jacobian(lambda m: m(at.arange(3.0))))(model)
    assert numbers(jacobian) == {"bias": [1, 1, 1], "slope": [0, 1, 2]}


def test_grad_refuses_to_confuse_two_arguments():
    model = Line()
    gradient = at.grad(lambda online, target: online(3.0) - target(3.0))
    assert gradient(model, copy.deepcopy(model))["slope"] == 3
    with pytest.raises(InvalidArgumentError, match="shares a Variable"):
        gradient(model, model)


def test_vmap_shares_a_module_and_never_maps_it():
    gradient, xs = at.grad(lambda m, x: m(x)), at.asarray([3.0, 4.0])
    assert numbers(at.vmap(gradient, (None, 0))(Line(), xs)) == {"bias": [1, 1], "slope": [3, 4]}
    with pytest.raises(InvalidArgumentError, match="Give None in in_axes"):
        at.vmap(gradient)(Line(), xs)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: at.Tape().gradient(model.w, model),
        lambda model: at.Tape().watch(model),
        lambda model: at.Optimizer(optax.sgd(1.0), model),
        lambda model: at.grad(lambda m: m.w)(model),
    ],
)
def test_a_plain_object_gets_the_remedy(use):
    with pytest.raises(InvalidArgumentError, match="derive its class from at.Module"):
        use(Plain())


@pytest.mark.parametrize(
    "wrap", [at.checkpoint, at.function, at.vmap, functools.partial, lambda f: f.__call__]
)
def test_a_wrapped_layer_keeps_its_variables_and_their_paths(wrap):
    class Scale(at.Module):
        def __call__(self, x):
            return self.w * x

    model, layer = at.Module(), Scale()
    layer.w, model.block = at.Variable(2.0), wrap(layer)
    with at.Tape() as tape:
        y = model.block(at.ones(3))
    assert {path: g.item() for path, g in tape.gradient(y, model).items()} == {"block.w": 3}


@pytest.mark.parametrize(
    "hold, path",
    [
        (lambda w: lambda x: w * x, "part.w"),
        (lambda w: lambda x, gain=w: gain * x, "part.gain"),
        (lambda w: at.function(lambda x: w * x), "part.w"),
        (lambda w: at.custom_gradient(lambda x: w * x), "part.w"),
        (lambda w: functools.cache(lambda x: w * x), "part.w"),
        (lambda w: sp.stats.norm(0.0, scale=w), "part.kwds.scale"),
        (lambda w: scipy.stats.norm(w), "part.args.0"),
    ],
)
def test_finds_variables_in_closures_and_distributions(hold, path):
    model, w = at.Module(), at.Variable(2.0)
    model.part = hold(w)
    assert list(model.variables()) == [path]
    model.later, model.loop = w, lambda: model
    assert list(model.variables()) == ["later"]


@pytest.mark.parametrize(
    "view",
    [
        lambda w: w.T,
        lambda w: w[0, 1:],
        lambda w: w.reshape(-1),
        lambda w: w.transpose(),
        at.transpose,
        np.transpose,
        lambda w: at.split(w, 2)[1],
    ],
)
def test_refuses_to_hold_a_view_of_its_variable(execution, view):
    model = at.Module()
    model.w = at.Variable(at.ones((2, 2)))
    model.constants = [view(model.w).copy(), model.w.read(), model.w[np.arange(2)]]
    assert list(model.variables()) == ["w"]
    model.tied = [view(model.w)]
    for _ in range(100):
        view(model.w)
    with pytest.raises(InvalidArgumentError, match="'tied.0' was made from the Variable 'w'"):
        at.Tape().watch(model)
