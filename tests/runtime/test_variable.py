import operator
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape import errors


@pytest.mark.parametrize("method", ["assign", "assign_add", "assign_sub"])
@pytest.mark.parametrize("value", [1.0, np.ones(3), np.ones(2, np.int32), np.ones(2, np.float16)])
def test_assignment_needs_the_same_shape_and_dtype(execution, method, value):
    w = at.Variable([1.0, 2.0], name="w")
    with pytest.raises(errors.InvalidArgumentError, match=rf"'w'.*\(2,\).*float32.*{method}"):
        getattr(w, method)(value)
    assert w.tolist() == [1, 2]


def test_variables_alias_nothing(execution):
    data = np.ones(64, np.float32)
    first = at.Variable(data)
    second, third, read = at.Variable(first), at.Variable(data).assign(data), first.read()
    data[:] = 5
    first.assign_add(data)
    assert [set(x.tolist()) for x in (first, second, third, read)] == [{6}, {1}, {1}, {1}]


def test_assign_initialises_and_destroy_is_final(execution):
    w = at.Variable.uninitialized((2,), at.float32)
    with pytest.raises(errors.FailedPreconditionError, match="uninitialised"):
        w + 1.0
    doubled = w.assign([1.0, 2.0]) * 2.0
    w.destroy()
    for use in (w.read, w.numpy, lambda: w.assign([1.0, 2.0])):
        with pytest.raises(errors.FailedPreconditionError, match="destroyed"):
            use()
    assert doubled.tolist() == [2, 4]


@pytest.mark.parametrize(
    "name", "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
)
def test_augmented_assignment_is_refused(name):
    v, update = at.Variable(7.0), getattr(operator, f"i{name}")
    remedy = f"v.assign_{name}" if name in ("add", "sub") else r"v.assign\("
    for run in (lambda f: f, at.function, at.grad):
        with pytest.raises(errors.InvalidArgumentError, match=remedy):
            run(lambda x: update(v, x))(2.0)
    assert v == 7


@pytest.mark.parametrize("make", [int, at.Variable, lambda n: at.Variable(n).read()])
def test_updates_from_several_threads_all_count(make):
    count, interval = at.Variable(0), sys.getswitchinterval()

    def work(_):
        three, one = make(3), make(1)
        for _ in range(200):
            count.assign_add(three).assign_sub(one)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert count == 4 * 200 * 2


@pytest.mark.parametrize(
    "make, expected",
    [
        (at.Variable, 1),
        (lambda x: at.Variable(at.asarray(x)), 1),
        (lambda x: at.Variable([0.0, 0.0]).assign(x), 1),
        (lambda x: at.Variable([2.0, 2.0]).assign_add(x), 3),
    ],
)
def test_outlives_the_jax_array_that_it_was_given(make, expected):
    v = make(given := jnp.ones(2))
    given.delete()
    assert v.tolist() == [expected] * 2


def test_state_under_jax_jit_is_an_error():
    w, rng = at.Variable(1.0), at.random.default_rng(0)
    uses = [
        lambda: w * 2,
        lambda: w,
        lambda: w.assign_add(at.asarray(1.0)),
        at.function(lambda: w * 2),
        lambda: rng.normal(),
    ]
    for use in uses:
        with pytest.raises(at.errors.FailedPreconditionError, match="inside jax.jit"):
            jax.jit(lambda x, use=use: x * use().jax())(2.0)
    assert jax.grad(lambda x: (w * at.asarray(x)).jax())(2.0) == 1  # It runs its Python every time.


def test_generator_that_is_made_under_jax_jit_begins_anew_on_each_call():
    def noisy(x):
        return (at.asarray(x) + at.random.default_rng(0).normal()).jax()

    assert jax.jit(noisy)(2.0) == pytest.approx(noisy(2.0))
