import jax
import numpy as np
import pytest

import autotape as at
from autotape.errors import InvalidArgumentError
from autotape.testing import check_gradients

X = np.array([0.3, -0.7, 1.2], np.float32)


def cube(error=1.0, slope=lambda x: 3 * x * x, finish=lambda y: y):
    return at.custom_gradient(lambda x: (finish(x**3), lambda g: g * slope(x) * error))


def test_runs_in_float64_and_restores_the_switch():
    dtypes = set()
    check_gradients(lambda x, n: dtypes.add(x.dtype) or cube()(x) * n, [X, 2])
    assert dtypes == {np.dtype(np.float64)}
    assert not jax.config.jax_enable_x64


def test_names_the_input_order_and_element_that_is_a_thousandth_off():
    wrong = cube(np.array([1, 1.001, 1]))
    with pytest.raises(AssertionError, match=r"order 1, input 1\['w'\], element \(1,\)"):
        check_gradients(lambda x, p: x + wrong(p["w"]), [X, {"w": X}])


@pytest.mark.parametrize(
    "finish", [lambda y: y + 1e7, lambda y: y.astype(at.float32)], ids=["offset", "float32"]
)
def test_rounding_in_the_result_hides_nothing(finish):
    check_gradients(cube(finish=finish), [X], order=1)
    with pytest.raises(AssertionError, match="order 1"):
        check_gradients(cube(1.001, finish=finish), [X], order=1)


def test_a_rule_that_is_right_only_at_first_order():
    f = cube(slope=lambda x: 3 * x * at.stop_gradient(x))
    check_gradients(f, [X], order=1)
    with pytest.raises(AssertionError, match="order 2, input 0, element"):
        check_gradients(f, [X])


def test_a_missing_gradient_or_conjugate():
    with pytest.raises(AssertionError, match="the rules give 0,"):
        check_gradients(at.stop_gradient, [X])
    with pytest.raises(AssertionError, match="order 1"):
        check_gradients(cube(), [1 + 2j])


def test_a_rule_without_a_transpose_needs_forward_false():
    f = at.custom_gradient(lambda x: (x, lambda g: at.clip(g, -9, 9)))
    check_gradients(f, [X], order=1, forward=False)
    with pytest.raises(AssertionError, match="forward=False"):
        check_gradients(f, [X])


def test_a_kernel_that_batches_wrongly():
    double = jax.custom_batching.custom_vmap(lambda x: 2 * x)
    double.def_vmap(lambda size, batched, x: (3 * x, True))
    slope = at.define_op("Misbatched", double)
    f = at.custom_gradient(lambda x: (x * x, lambda g: g * slope(x)))
    with pytest.raises(AssertionError, match="Under vmap, order 1, input 0"):
        check_gradients(f, [X], order=1)


@pytest.mark.parametrize(("f", "args"), [(at.sin, X), (at.sin, [1]), (at.argmax, [X])])
def test_refuses_to_check_nothing(f, args):
    with pytest.raises(InvalidArgumentError, match="check_gradients needs"):
        check_gradients(f, args)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function, at.checkpoint])
def test_a_rule_that_gives_a_closed_over_weight_zero(wrap):
    weight, x = at.Variable([2.0, 3.0], name="weight"), np.array([0.5, 1.5])

    def f(x):
        return at.sin(x * weight)

    at.testing.check_gradients(wrap(f), [x])
    wrong = at.GradientRegistry(parent=at.default_registry)
    wrong.register("Mul", lambda op: lambda g: (g * op.inputs[1], 0 * g))
    with pytest.raises(AssertionError, match="closed-over Variable 'weight'"):
        at.testing.check_gradients(wrap(f), [x], registry=wrong)
    weight.trainable = False
    at.testing.check_gradients(wrap(f), [x], order=1, registry=wrong)
    assert weight.tolist() == [2.0, 3.0]


def test_only_lasting_variables_count_as_inputs():
    weight = at.Variable(2.0)
    at.testing.check_gradients(lambda: weight**3, [])
    with pytest.raises(at.errors.InvalidArgumentError, match="needs a float argument"):
        at.testing.check_gradients(lambda: at.Variable(2.0) ** 3, [])


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_every_call_begins_from_the_same_state_which_is_left_as_it_was(wrap):
    total, rng = at.Variable(np.float32(1), trainable=False), at.random.default_rng(0)

    def f(x):
        y = at.sin(x) * total * rng.normal()
        total.assign_add(at.astype(at.stop_gradient(x), "float32"))
        return y

    at.testing.check_gradients(wrap(f), [0.5], order=1)
    assert total == 1 and rng.normal() == at.random.default_rng(0).normal()


def test_the_rules_are_not_blamed_for_state_that_cannot_be_put_back():
    rng = np.random.default_rng(0)
    with pytest.raises(at.errors.GradientCheckError, match="another result on each call"):
        at.testing.check_gradients(lambda x: x * rng.normal(), [1.0], order=1)
