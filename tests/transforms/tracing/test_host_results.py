"""A host op runs once for each call, however its gradient is computed."""

import math

import numpy as np
import pytest

import autotape as at


def counting_op():
    """Its nth call multiplies by n + 1, so a repeated call shows in every derivative."""
    calls = []

    def kernel(x):
        calls.append(x)
        return np.full_like(x, len(calls) + 1)

    op = at.define_host_op("Count", kernel, lambda x: x)
    return lambda x: x * op(at.stop_gradient(x)), calls


def twice(f):
    return lambda x: f(f(x))


def scanned(f):
    return lambda x: at.scan(lambda y, _: (f(y), None), x, length=2)[0]


def looped(f):
    def body(state):
        return state[0] + 1, f(state[1])

    return lambda x: at.while_loop(lambda state: state[0] < 2, body, (0, x), max_steps=3)[1]


def reading(f):
    def g(x):
        y = f(x)
        assert y.item() == 2
        return f(y)

    return g


WAYS = {
    "checkpoint": lambda f: at.checkpoint(twice(f)),
    "checkpoints": lambda f: at.checkpoint(twice(at.checkpoint(f))),
    "checkpoint that reads": lambda f: at.checkpoint(reading(f)),
    "function": lambda f: at.function(twice(f)),
    "scan": lambda f: at.function(scanned(f)),
    "scan of checkpoints": lambda f: at.function(scanned(at.checkpoint(f))),
    "cond": lambda f: at.function(lambda x: at.cond(x < 0, f, twice(f), x)),
    "while_loop": lambda f: at.function(looped(f)),
}
DERIVATIVES = {
    "first": (at.grad, 72),
    "second": (lambda f: at.grad(at.grad(f)), 72),
    "forward": (lambda f: lambda x: at.jvp(f, x, 1.0)[1], 72),
}


@pytest.mark.parametrize(
    ("way", "derivative"),
    [(w, d) for w in WAYS for d in DERIVATIVES if d == "first" or w[:5] not in ("while", "scan ")],
)
def test_a_backward_pass_uses_the_results_of_the_forward_pass(way, derivative):
    f, calls = counting_op()
    six_times, (transform, expected) = WAYS[way](f), DERIVATIVES[derivative]
    assert transform(lambda x: six_times(x) ** 2)(at.asarray(1.0)) == expected
    assert len(calls) == 2


def test_each_call_of_a_traced_gradient_has_results_of_its_own():
    f, calls = counting_op()
    slopes = at.function(at.vmap(at.grad(scanned(f))))
    assert slopes(at.ones(2)).tolist() == [2 * 4, 3 * 5]
    assert slopes(at.ones(2)).tolist() == [6 * 8, 7 * 9]


def test_a_masked_branch_keeps_them_too():
    f, calls = counting_op()
    slopes = at.vmap(at.grad(lambda x: at.cond(x > 0, f, at.sin, x)))(at.asarray([1.0, -1.0]))
    np.testing.assert_allclose(slopes.numpy(), [2, math.cos(1)], rtol=1e-6)
    assert len(calls) == 2


def test_a_loop_too_long_to_keep_them_has_no_derivative():
    f, _ = counting_op()
    loop = at.function(lambda x: at.while_loop(lambda y: y < 5, f, x, max_steps=10**6))
    with pytest.raises(at.errors.UnimplementedError, match="Lower max_steps"):
        at.grad(loop)(at.asarray(1.0))
