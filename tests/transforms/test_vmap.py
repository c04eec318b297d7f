import numpy as np
import pytest

import autotape as at
from autotape.errors import InvalidArgumentError, UnimplementedError

A = np.arange(1, 7, dtype=np.float32).reshape(2, 3) / 5
X = np.array([0.3, -0.7, 1.2], np.float32)


def test_axes_nests_and_keywords(check):
    def f(p, *, shift):
        return p["a"] * p["b"] + shift, p["b"], 1.0

    mapped = at.vmap(f, ({"a": -1, "b": None},), (-1, None, 0))
    check(lambda a, b: mapped({"a": a, "b": b}, shift=X), [A, 2.0], (2 * A + X, 2.0, np.ones(3)))


def test_nested_batches_of_one_size_stay_apart(check):
    def model(x):
        return at.vmap(lambda a: at.vmap(lambda b: at.grad(lambda c: a * b * c * c)(a))(x))(x)

    check(model, [X], 2 * np.outer(X**2, X))


def test_a_shared_tensor_gets_the_sum_outside_and_one_gradient_each_inside(check):
    v = at.Variable(X)

    def gradient(f):
        with at.Tape() as tape:
            y = f()
        return tape.gradient(y, v)

    def model(a):
        outside = gradient(lambda: at.vmap(lambda row: row * v)(a))
        return outside, at.vmap(lambda row: gradient(lambda: row * v))(a)

    check(model, [A], (A.sum(0) * check.components, A * check.components))


def test_batched_indices(check):
    f = at.grad(lambda x: at.sum(at.vmap(lambda i: x[i] ** 2)(np.array([0, 0, 2]))))
    check(f, [X], X * [4, 0, 2])


def test_an_empty_batch(execution):
    assert at.vmap(at.grad(lambda x: at.sum(at.sin(x))))(A[:0]).numpy().shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: at.vmap(at.add)(A, X), InvalidArgumentError, "one size"),
        (lambda: at.vmap(at.sin)(1.0), InvalidArgumentError, "scalar"),
        (lambda: at.vmap(at.sin, (0, 0))(X), InvalidArgumentError, "prefix"),
        (lambda: at.vmap(at.sin, out_axes=None)(X), InvalidArgumentError, "differs"),
        (lambda: at.vmap(at.Variable(0.0).assign)(X), InvalidArgumentError, "assign outside"),
        (lambda: at.vmap(lambda x: x if x > 0 else -x)(X), UnimplementedError, "at.where"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()
