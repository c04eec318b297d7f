"""A derivative that would overlook what a rule does is an error."""

import jax
import pytest

import autotape as at
from autotape import errors

cube = at.custom_gradient(lambda x: (x**3, lambda g: g * (3 * x.numpy() ** 2)))


def slope(f):
    return lambda x: at.jvp(f, x, at.ones(()))[1]


@pytest.mark.parametrize("outer", [at.grad, slope])
@pytest.mark.parametrize("inner", [at.grad, slope])
def test_a_rule_that_reads_values_has_no_derivative(outer, inner):
    assert inner(cube)(at.asarray(2.0)) == 12
    with pytest.raises(errors.UnimplementedError, match="differentiated again"):
        outer(inner(cube))(at.asarray(2.0))


def test_nor_has_one_whose_factory_reads_them():
    registry = at.GradientRegistry(parent=at.default_registry)

    @registry.register("Square")
    def square_gradient(op):
        x = op.inputs[0].numpy()
        return lambda g: 2 * x * g

    first = at.grad(at.square, registry=registry)
    assert first(3.0) == 6
    with pytest.raises(errors.UnimplementedError, match="differentiated again"):
        at.grad(first)(3.0)


def test_a_tape_that_does_not_ask_for_it_is_unaffected():
    x = at.Variable(2.0)
    with at.Tape() as tape:
        assert at.grad(cube)(x * 1) == 12
        y = x * x
    assert tape.gradient(y, x) == 4


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_jax_grad_is_refused_but_a_tape_under_jax_jit_is_not(wrap):
    rounded = wrap(at.custom_gradient(lambda x: (at.round(x), lambda g: g)))
    assert rounded(at.asarray(1.3)) == 1
    with pytest.raises(errors.UnimplementedError, match="custom_gradient"):
        jax.grad(lambda a: rounded(at.asarray(a)).jax())(jax.numpy.float32(1.3))
    with pytest.raises(errors.UnimplementedError, match="custom_gradient"):
        at.grad(at.lift(lambda a: rounded(a).jax()))(1.3)
    assert jax.jit(lambda a: at.grad(rounded)(at.asarray(a)).jax())(1.3) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, at.function, at.checkpoint])
@pytest.mark.parametrize("kernel", [lambda x: x, jax.numpy.round, lambda x: x**3])
def test_the_rule_of_a_new_op_is_not_ignored_inside_lifted_code(kernel, wrap):
    op, registry = wrap(at.define_op("Reversed", kernel)), at.GradientRegistry(at.default_registry)
    registry.register("Reversed", lambda op: lambda g: -g)
    f = at.lift(lambda w, x: w * op(x).jax())
    assert at.grad(op, registry=registry)(2.0) == -1
    assert f(1.0, 2.0) == at.grad(f, registry=registry)(1.0, 2.0) == kernel(2.0)
    with pytest.raises(errors.UnimplementedError, match="kernel of Reversed"):
        at.grad(f, 1, registry=registry)(1.0, 2.0)
