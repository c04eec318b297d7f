import math
import threading

import numpy as np
import optax
import pytest

import autotape as at
from autotape.errors import FailedPreconditionError, GradientCheckError, InvalidArgumentError
from autotape.scipy.integrate import solve_ivp


class Scale(at.Module):
    """`body(self, x)` is some way to compute `w**2 * x`."""

    def __init__(self, body=lambda self, x: self.w * self.w * x, trainable=True):
        self.w, self.body = at.Variable(5.0, trainable), body

    def __call__(self, x):
        return self.body(self, x)

    def cube(self):
        return self.w**3


def with_custom_gradient(self, x):
    @at.custom_gradient
    def scaled(x):
        return self.w**2 * x, lambda g, variables: (g * self.w**2, [2 * g * self.w * x])

    return scaled(at.asarray(x))


BODIES = {
    "plain": lambda self, x: self.w * self.w.read() * x,
    "traced": at.function(lambda self, x: self.w**2 * x),
    "checkpoint": lambda self, x: at.checkpoint(lambda: self.w**2 * x)(),
    "scan": lambda self, x: at.scan(lambda y, _: (y * self.w, None), x, length=2)[0],
    "own gradient": lambda self, x: at.grad(lambda m: m.cube() * x / 3)(self)["w"],
    "nested": lambda self, x: at.functional_call(self.cube, {"w": 2 * self.w}) * x / 8 / self.w,
    "custom gradient": with_custom_gradient,
}


@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["plain", "traced"])
@pytest.mark.parametrize("body", BODIES)
def test_values_and_two_orders_of_gradients_are_those_of_the_tensor(body, wrap):
    module = Scale(BODIES[body])
    assert module(3.0) == 75

    def f(w):
        return at.functional_call(module, {"w": w}, 3.0)

    results = wrap(lambda w: (f(w), at.grad(f)(w), at.grad(at.grad(f))(w)))(at.asarray(2.0))
    np.testing.assert_allclose([x.item() for x in results], [12, 12, 6], rtol=1e-5)
    assert module.w == 5 and module(3.0) == 75


@pytest.mark.parametrize("body", ["plain", "traced", "custom gradient"])
def test_an_ensemble_is_a_vmap_over_stacked_values(body):
    module = Scale(BODIES[body])
    at.vmap(module)(at.ones(2))
    member = at.value_and_grad(lambda values, x: at.functional_call(module, values, x))
    for ensemble in (at.vmap(member), at.function(at.vmap(member))):
        values, gradients = ensemble({"w": at.asarray([1.0, 2.0])}, at.asarray([3.0, 4.0]))
        assert values.tolist() == [3, 16] and gradients["w"].tolist() == [6, 16]


def test_meta_learning_differentiates_through_the_inner_step(check):
    def meta_gradient(x):
        module = Scale()
        with at.Tape() as tape:
            gradients = at.grad(lambda m: m(1.0))(module)
            loss = at.functional_call(module, {"w": module.w - 0.25 * gradients["w"]}, 1.0)
        return x * tape.gradient(loss, module)["w"]

    check(meta_gradient, [1.0], 2.5)  # The loss is (w / 2) ** 2.


def test_a_hypernetwork_gets_the_gradient_and_the_replaced_variable_none():
    hyper, target = Scale(), Scale(with_custom_gradient, trainable=False)
    with at.Tape() as tape:
        tape.watch(target.w)
        y = at.functional_call(target, {"w": hyper(1.0)}, 1.0)
    assert tape.gradient(y, [hyper.w, target.w]) == [4 * 5**3, None]


def test_other_threads_and_later_calls_read_the_variable():
    seen = []

    def body(self, x):
        thread = threading.Thread(target=lambda: seen.append((self.w * 1).item()))
        thread.start()
        thread.join()
        seen.append(self.w.item())
        raise KeyError

    module = Scale(body)
    with pytest.raises(KeyError), at.Tape():
        at.functional_call(module, {"w": 2}, 0)
    assert [*seen, module.w.item()] == [5, 2, 5]


@pytest.mark.parametrize("wrap", [lambda f: f, at.checkpoint])
@pytest.mark.parametrize("convert", [math.exp, np.asarray])
def test_a_replaced_variable_cannot_lose_its_gradient_as_a_number(convert, wrap):
    module = Scale(lambda self, x: wrap(lambda: x * convert(self.w))())
    with pytest.raises(InvalidArgumentError, match="gradient"):
        at.grad(lambda w: at.functional_call(module, {"w": w}, at.asarray(1.0)))(2.0)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_only_variables_that_are_not_replaced_can_be_assigned(wrap):
    module = Scale(wrap(lambda self, x: self.total.assign_add(self.w).read()))
    module.total = at.Variable(0.0, trainable=False)
    at.functional_call(module, {"w": np.float64(2)}, 0)
    with pytest.raises(FailedPreconditionError, match="replaced by functional_call"):
        at.functional_call(module, {"total": 1.0}, 0)
    assert module.total == 2


def test_a_solvers_function_passes_the_gradient_on():
    module = Scale(lambda self, x: solve_ivp(lambda t, y: self.w * y, (0, 1), [x]).y[0, -1])
    slope = at.grad(lambda w: at.functional_call(module, {"w": w}, 1.0))
    w = at.asarray(0.5)
    np.testing.assert_allclose([slope(w).item(), at.grad(slope)(w).item()], math.exp(0.5), 1e-2)


def test_values_are_checked():
    module = Scale()
    module.tied = module.w
    assert at.functional_call(module, {"w": 2.0}, 1.0) == 4
    for values, message in [
        ({"v": 1.0}, "no Variable at 'v'"),
        ({"w": at.ones(2)}, "has shape"),
        ({"w": 1j}, "cast"),
        ({"w": None}, "None"),
        ({"w": 1.0, "tied": 2.0}, "tied"),
        ([1.0], "dict"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            at.functional_call(module, values, 1.0)
    with pytest.raises(InvalidArgumentError, match="needs a Module"):
        at.functional_call(abs, {}, 1.0)


def test_a_line_search_gets_the_modules_that_the_optimizer_got():
    nest = [Scale(lambda self, x: self.w * x), at.Variable(0.0)]
    optimizer = at.Optimizer(optax.chain(optax.sgd(1), optax.scale_by_zoom_linesearch(9)), nest)

    def loss(nest):
        return (nest[0](1.0) - 1) ** 2 + (nest[1] - 2) ** 2

    value, gradients = at.value_and_grad(loss)(nest)
    optimizer.apply(gradients, value=value, grad=gradients, value_fn=loss)
    np.testing.assert_allclose([nest[0].w.item(), nest[1].item()], [1, 2], atol=1e-4)


def test_a_gradient_check_varies_a_modules_variables_under_a_registry():
    module = Scale(lambda self, x: at.sin(self.w) * x)
    at.testing.check_gradients(Scale.__call__, [module, 2.0])
    wrong = at.GradientRegistry(parent=at.default_registry)
    wrong.register("Sin", lambda op: lambda g: g)
    with pytest.raises(GradientCheckError, match=r"input 0\.w"):
        at.testing.check_gradients(Scale.__call__, [module, 2.0], registry=wrong)
