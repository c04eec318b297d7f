import copy
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest

import autotape as at


def cube(x):
    return x**3


def doubled_slope(x):
    return x**3, lambda g: 6 * x**2 * g


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
@pytest.mark.parametrize(
    "transformed, expected",
    [
        (at.grad(cube), 12),
        (at.grad(at.grad(f=cube, nan_safe=True, registry=at.default_registry)), 12),
        (at.value_and_grad(cube), (8, 12)),
        (at.jacobian(cube, registry=at.GradientRegistry(at.default_registry)), 12),
        (at.hessian(cube), 12),
        (at.function(at.grad(at.checkpoint(cube))), 12),
        (at.grad(at.custom_gradient(doubled_slope)), 24),
        (at.grad(at.lift(cube)), 12),
    ],
)
def test_a_copy_computes_the_same(duplicate, transformed, expected):
    transformed(2.0)
    np.testing.assert_allclose(np.array(duplicate(transformed)(2.0), float), expected)


def test_options_are_copied():
    assert pickled(at.vmap(cube, 1, chunk_size=1))(np.array([[1.0, 2.0]])).tolist() == [[1], [8]]


class Model:
    def __init__(self):
        self.w = at.Variable(1.0)
        self.slope, self.traced = at.grad(self.loss), at.function(self.loss)

    def loss(self, x):
        return self.w * x

    @at.checkpoint
    def method(self, x):
        return self.w * x


def test_a_copy_of_a_model_uses_its_own_variables():
    model = Model()
    model.traced(1.0)
    other = copy.deepcopy(model)
    other.w.assign(5.0)
    assert [other.slope(1.0), other.traced(1.0), other.method(1.0)] == [5, 5, 5]
    assert [model.slope(1.0), model.traced(1.0), model.method(1.0)] == [1, 1, 1]


def test_it_looks_like_its_function():
    assert at.grad(cube).__name__ == "cube"
    assert inspect.signature(at.hessian(cube)) == inspect.signature(cube)


SCRIPT = """
import pickle, subprocess, sys, cloudpickle
import autotape as at

@at.function
@at.grad
def slope(x):
    return x**3

assert pickle.loads(pickle.dumps(slope))(2.0) == 12
worker = "import pickle, sys; assert pickle.load(sys.stdin.buffer)(2.0) == 12"
subprocess.run([sys.executable, "-c", worker], input=cloudpickle.dumps(slope), check=True)
"""


def test_a_decorated_function_of_a_script_reaches_a_worker():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
