import numpy as np
import pytest

import autotape as at


@at.custom_gradient
def exp_keeping_a_tensor(x):
    y = at.asarray(np.exp(x.numpy()))
    return y, lambda g: g * y


@at.custom_gradient
def exp_keeping_a_number(x):
    y = np.exp(x.item())
    return y, lambda g: g * float(y)


@at.custom_gradient
def exp_keeping_its_argument(x):
    return np.exp(x.numpy()), lambda g: g * exp_keeping_its_argument(x)


@pytest.mark.parametrize("wrap", [lambda f: f, at.checkpoint])
@pytest.mark.parametrize("f", [exp_keeping_a_tensor, exp_keeping_a_number])
def test_what_the_body_computed_in_numpy_has_no_second_derivative(execution, f, wrap):
    x, f = at.asarray(1.0), wrap(f)
    np.testing.assert_allclose([at.grad(f)(x).item(), at.jvp(f, x, 1.0)[1].item()], np.e, 1e-6)
    with pytest.raises(at.errors.UnimplementedError, match="forward pass read"):
        at.grad(at.grad(f))(x)


def test_a_backward_on_the_arguments_alone_has_one(execution):
    second = at.grad(at.grad(exp_keeping_its_argument))(at.asarray(1.0))
    np.testing.assert_allclose(second.item(), np.e, 1e-6)


def test_a_constant_value_has_its_custom_gradient_when_traced():
    f = at.custom_gradient(lambda x: (0.0, lambda g: 3 * g))
    assert at.grad(at.function(f))(at.asarray(1.0)) == 3
