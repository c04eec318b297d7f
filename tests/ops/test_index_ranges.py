"""An index, label or id that is out of range raises, however it was made and however it runs."""

import jax
import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp
from autotape.errors import OutOfRangeError

X = np.float32([1, 2, 3])
USES = {
    "gather": lambda x, i: x[i],
    "scalar": lambda x, i: x[i[1]],
    "second axis": lambda x, i: x[None][:, i],
    "take": lambda x, i: at.take(x, i),
    "take_along_axis": lambda x, i: at.take_along_axis(x, i),
    "choose": lambda x, i: at.choose(i, list(x)),
    "gradient alone": lambda x, i: at.grad(lambda x: x[i].sum())(x),
    "set": lambda x, i: x.at[i].set(0.0),
    "add": lambda x, i: x.at[i].add(1.0),
    "multiply": lambda x, i: x.at[i].multiply(2.0),
    "max": lambda x, i: x.at[i].max(2.0),
    "one_hot": lambda x, i: at.nn.one_hot(i, 3),
    "label": lambda x, i: at.nn.sparse_softmax_cross_entropy_with_logits(labels=i[1], logits=x),
    "segment_sum": lambda x, i: at.segment_sum(x[:2], i, 3),
    "segment_max": lambda x, i: at.segment_max(x[:2], i, 3),
    "batch": lambda x, i: at.vmap(lambda j: x[j])(i),
    "unsigned": lambda x, i: x[i.astype(at.uint8)],
    "numpy": lambda x, i: anp.asarray(x)[anp.asarray(i)],
}


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_every_use_of_a_computed_index(use, traced):
    use, x = at.function(use) if traced else use, at.asarray(X)
    np.asarray(use(x, at.asarray([0, 1]) + 1))
    with pytest.raises(IndexError, match="3 is out of"):
        np.asarray(use(x, at.asarray([0, 2]) + 1))


@pytest.mark.parametrize("mode", [*at.testing.MODES, "interpreted"])
def test_every_mode(mode):
    def model(x, i):
        return x[i - 1]

    np.testing.assert_array_equal(at.testing.run_model(model, [X, np.int32([-2, 3])], mode), [1, 3])
    with pytest.raises(OutOfRangeError, match="Index -4 is out of range for size 3"):
        at.testing.run_model(model, [X, np.int32([-3, 3])], mode)


def test_other_results_of_a_program_are_valid():
    with at.execution_mode("compiled"):
        x = at.asarray(X)
        good, bad = x * 2, x[at.argmax(x) + 1]
        assert good.tolist() == [2, 4, 6]
        with pytest.raises(OutOfRangeError):
            bad.item()


def test_a_branch_raises_only_where_it_is_taken():
    x = at.asarray(X)

    def read(i, limit):
        return at.cond(i < limit, lambda: x[i], lambda: at.zeros(()))

    traced, batched = at.function(read), at.vmap(read, in_axes=(0, None))
    assert traced(at.asarray(5), 3).item() == 0
    assert batched(at.asarray([1, 5]), 3).tolist() == [2, 0]
    assert batched(at.asarray([4, 5]), 3).tolist() == [0, 0]
    with pytest.raises(OutOfRangeError):
        traced(at.asarray(-4), 3).item()
    with pytest.raises(OutOfRangeError):
        batched(at.asarray([-4, 5]), 3).tolist()


@pytest.mark.parametrize("max_steps", [None, 8])
def test_a_loop_that_runs_off_the_end(max_steps):
    @at.function
    def find(x, wanted):
        return at.while_loop(
            lambda i: x[i] != wanted, lambda i: i + 1, at.asarray(0), max_steps=max_steps
        )

    assert find(at.asarray(X), at.asarray(3.0)).item() == 2
    with pytest.raises(at.errors.AutotapeError, match="out of range"):
        find(at.asarray(X), at.asarray(7.0)).item()


def test_a_rolled_loop():
    def total(start):
        x, i, result = at.arange(100.0), at.asarray(start), at.zeros(())
        for _ in range(80):
            i = i + 1
            result = result + x[i]
        return result.item()

    with at.execution_mode("compiled"):
        assert total(19) == sum(range(20, 100))
        with pytest.raises(OutOfRangeError, match="Index 100"):
            total(20)


def test_a_variable_that_is_updated_in_place_survives():
    table = at.Variable(np.zeros((1024, 128), np.float32))

    def step(row):
        table.assign(table.at[at.asarray([row]) + 1].add(1.0))
        at.sum(table[0]).item()

    with at.execution_mode("compiled"):
        for _ in range(30):
            step(4)
        with pytest.raises(OutOfRangeError):
            step(1023)
    assert table.numpy().sum(1)[5] == table.numpy().sum() == 30 * 128


def test_under_jax_jit():
    read = jax.jit(lambda i: at.asarray(X)[i]._stored())
    assert read(2) == 3
    with pytest.raises(jax.errors.JaxRuntimeError, match="out of range"):
        read(3).block_until_ready()


@pytest.mark.parametrize(
    "method, ufunc",
    [("add", np.add), ("subtract", np.subtract), ("multiply", np.multiply), ("max", np.maximum)],
)
def test_updates_that_drop(method, ufunc):
    def update(x, values):
        return getattr(x.at[at.asarray([3, -1, 0, -4, 0])], method)(values, mode="drop")

    values, expected = np.float32([9, 8, 7, 6, 5]), X.copy()
    ufunc.at(expected, [-1, 0, 0], values[[1, 2, 4]])
    np.testing.assert_array_equal(update(at.asarray(X), values), expected)
    gradient = at.grad(lambda v: update(at.asarray(X), v).sum())(at.asarray(values)).numpy()
    assert gradient[0] == gradient[3] == 0 and np.isfinite(gradient).all()


def test_dropping_integers_and_ids():
    x = at.zeros((2, 2))
    assert x.at[2, :].set(1.0, mode="drop").tolist() == [[0, 0], [0, 0]]
    assert x.at[[1, 2], 0].set(1.0, mode="drop").tolist() == [[0, 0], [1, 0]]
    assert anp.zeros(2).at[[1, 2]].add(1.0, mode="drop").tolist() == [0, 1]
    with pytest.raises(OutOfRangeError):
        x.at[2].set(1.0)
    with pytest.raises(ValueError, match="drop"):
        x.at[0].set(1.0, mode="clip")
    for reduce, first in [(at.segment_sum, 3), (at.segment_mean, 1.5), (at.segment_min, 1)]:
        assert reduce([1.0, 2, 3, 4, 5], [0, 0, -1, 2, 1], 2, mode="drop").tolist() == [first, 5]


def test_the_gradient_of_an_addition_at_a_bad_index_raises():
    slope = at.grad(lambda x, i: x.at[i + 0].add(1.0).sum())
    for f in slope, at.function(slope):
        assert f(at.ones(2), at.asarray([1])).tolist() == [1, 1]
        with pytest.raises(at.errors.OutOfRangeError):
            f(at.ones(2), at.asarray([5])).numpy()
