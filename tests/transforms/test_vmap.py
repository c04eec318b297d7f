import numpy as np
import pytest
import scipy.stats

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


def noise(randomness, wrap=lambda f: f, **options):
    rng = at.random.default_rng(0)
    draw = wrap(lambda x: x + rng.random(3))
    drawn = at.vmap(draw, randomness=randomness, **options)(at.zeros(5))
    return drawn.numpy(), rng.random().item()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_randomness(execution, wrap):
    same, different = noise("same", wrap)[0], noise("different", wrap)[0]
    assert np.unique(same).size == 3 and np.unique(different).size == 15
    rng = at.random.default_rng(0)
    assert np.array_equal(at.vmap(wrap(lambda x: x + rng.random(3)))(at.zeros(5)), different)


@pytest.mark.parametrize("rng", [np.random.default_rng(0), np.random])
def test_numpys_draws_cannot_differ(rng):
    with pytest.raises(at.errors.InvalidArgumentError, match='randomness="same"'):
        at.vmap(lambda x: x + rng.normal())(at.zeros(3))
    assert np.unique(at.vmap(lambda x: x + rng.normal(), randomness="same")(at.zeros(3))).size == 1


@pytest.mark.parametrize("outer, rows", [("different", 40), ("same", 1)])
def test_nested_draws_are_uniform_and_independent(outer, rows):
    rng = at.random.default_rng(0)
    inner = at.vmap(lambda x: rng.random(2), randomness="different")
    drawn = at.vmap(inner, randomness=outer)(at.zeros((40, 40))).numpy()
    assert len(np.unique(drawn.reshape(-1, 2), axis=0)) == 40 * rows
    assert scipy.stats.kstest(np.unique(drawn), "uniform").pvalue > 0.01


def test_draws_in_a_traced_loop_differ():
    rng = at.random.default_rng(0)

    def walk(_):
        return at.scan(lambda x, _: (x + rng.normal(), x), 0.0, length=3)[0]

    assert np.unique(at.function(at.vmap(walk, randomness="different"))(at.zeros(4))).size == 4


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_chunks_draw_what_the_whole_batch_does(execution, randomness):
    np.testing.assert_equal(noise(randomness, chunk_size=2), noise(randomness))


@pytest.mark.parametrize("chunk_size", [1, 2, 5, 9])
def test_chunks(check, chunk_size):
    calls = at.Variable(0, trainable=False)

    def f(row, w):
        calls.assign_add(1)
        return {"y": at.sin(row * w), "shared": 2 * w}

    def model(x, w):
        with at.Tape() as tape:
            tape.watch([x, w])
            result = at.vmap(f, (1, None), {"y": -1, "shared": None}, chunk_size=chunk_size)(x, w)
        return result, tape.gradient(result, [x, w])

    x = np.linspace(0, 1, 10).reshape(2, 5)
    gradients = [0.5 * np.cos(x / 2), np.sum(x * np.cos(x / 2)) + 2]
    check(model, [x, 0.5], ({"y": np.sin(x / 2), "shared": 1}, gradients))
    assert calls == 1


@pytest.mark.parametrize(
    "options", [{"randomness": "error"}, {"chunk_size": 0}, {"chunk_size": 1.5}]
)
def test_bad_options(options):
    with pytest.raises(at.errors.InvalidArgumentError):
        at.vmap(at.sin, **options)
