"""NumPy's 64-bit data keeps its bits until it meets a narrower tensor."""

import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp

TIMES = np.array([1.7e9, 1.7e9 + 30, 1.7e9 + 90])
LARGE = np.array([2**40 + 1, 3])
CASES = {
    "an op": (lambda x: at.subtract(x, 1.7e9), TIMES - 1.7e9),
    "a function": (lambda x: at.diff(x), np.diff(TIMES)),
    "a list": (lambda x: at.concat([x, x]), np.tile(TIMES, 2)),
    "a number": (lambda x: at.abs(x) * 0.1, TIMES * 0.1),
    "NumPy's data": (lambda x: at.abs(x) - TIMES[::-1], TIMES - TIMES[::-1]),
    "a method": (lambda x: at.abs(x).std(), TIMES.std()),
    "a power": (lambda x: at.abs(x) ** 0.3, TIMES**0.3),
    "a mask": (lambda x: at.where(at.greater(x, 1.7e9), x, 0), TIMES * [0, 1, 1]),
    "an index": (lambda x: at.abs(x)[at.asarray([1])], TIMES[[1]]),
    "take": (lambda x: at.take(x, at.asarray([1])), TIMES[[1]]),
    "segments": (lambda x: at.segment_sum(x, at.asarray([1, 0, 2]), 3), TIMES[[1, 0, 2]]),
    "an update": (lambda x: at.abs(x).at[0].set(0.1), np.r_[0.1, TIMES[1:]]),
    "a loop": (lambda x: at.scan(lambda c, t: (c + t, c), at.sum(x), at.abs(x))[0], 2 * sum(TIMES)),
    "a float32 tensor": (lambda x: at.abs(x) * at.ones(3), np.float32(TIMES)),
    "a Variable": (lambda x: at.dot(x, ONES), np.float32(TIMES).sum()),
    "float16": (lambda x: at.sign(x) * at.ones(3, at.float16), np.ones(3, np.float32)),
}
ONES = at.Variable(np.ones(3))


@pytest.mark.parametrize("f, expected", CASES.values(), ids=CASES)
def test_plain_and_transformed_calls(f, expected):
    for result in f(TIMES), at.function(f)(TIMES), at.vjp(f, TIMES)[0], at.vmap(f)(TIMES[None])[0]:
        assert result.dtype == expected.dtype
        np.testing.assert_allclose(np.asarray(result), expected, 8 * np.finfo(expected.dtype).eps)


@pytest.mark.parametrize("mode", ["eager", "deferred", "compiled"])
def test_integers_never_wrap(mode):
    with at.execution_mode(mode):
        large = at.add(LARGE, 1)
        assert (large + at.asarray([1, 1]) + 2**41).tolist() == (LARGE + 2 + 2**41).tolist()
        assert (at.asarray(anp.array(LARGE)) + 1).tolist() == (LARGE + 1).tolist()
        assert at.function(lambda n: at.sum(n))(LARGE) == at.sum(LARGE).item() == LARGE.sum()
        for narrow in (
            lambda: at.function(lambda n: at.ones(2) * n)(LARGE),
            lambda: at.asarray(LARGE),
            lambda: at.ones(2)[large - 3],
            lambda: at.function(lambda n: at.ones(2) * n)(large),
            lambda: at.zeros(2, at.int32).at[:].set(large),
            lambda: at.Variable([0, 0]).assign(large),
        ):
            with pytest.raises(at.errors.AutotapeError, match="10995116277"):
                narrow().numpy()


def test_asarray_and_variable_give_the_default_dtype_or_raise():
    for make in at.asarray, at.array, at.Variable:
        assert make(TIMES).dtype == np.float32 and make(np.arange(2)).dtype == np.int32
        assert make(np.array([np.inf, 1e-300])).numpy().tolist() == [np.inf, 0]
        with pytest.raises(ValueError, match="1e.300 does not fit in float32"):
            make(np.array([1e300]))


def test_shapes_and_labels_make_nothing_wide():
    results = at.zeros(np.array([2])), at.nn.one_hot(np.arange(2), 2), at.eye(np.int64(2))
    assert {result.dtype for result in results} == {np.dtype(np.float32)}


def test_a_float32_model_on_64_bit_batches():
    x, labels = np.random.default_rng(0).normal(size=(4, 3)), np.array([0, 1, 1, 0])
    w = at.Variable(np.zeros((3, 2)))
    with at.Tape() as tape:
        logits = at.tanh(x) @ w
        losses = at.nn.sparse_softmax_cross_entropy_with_logits(
            labels=at.flip(labels), logits=logits
        )
    gradient = tape.gradient(losses, w)
    assert losses.dtype == gradient.dtype == np.float32
    np.testing.assert_allclose(gradient, np.tanh(x).T @ (0.5 - np.eye(2)[labels[::-1]]), 1e-5)
    w.assign(at.exp(np.zeros((3, 2))))
    w.assign_add(at.exp(np.zeros((3, 2))))
    assert w.dtype == np.float32 and (w.numpy() == 2).all()


def test_a_gradient_has_the_width_of_its_source():
    x = at.abs(TIMES)
    with at.Tape() as tape:
        tape.watch(x)
        y = at.sum((x - 1.7e9) ** 2 * at.ones(3))
    gradient = tape.gradient(y, x)
    assert y.dtype == np.float32 and gradient.dtype == np.float64
    assert gradient.tolist() == [0, 60, 180]


Y, SECONDS = np.float32([1, 2, 4]), TIMES - TIMES[0]


def test_an_index_narrows_no_data():
    order = at.asarray([1, 0])
    assert at.take(LARGE, order).tolist() == LARGE[::-1].tolist()
    assert at.function(lambda x, i: x[i])(TIMES, order).tolist() == TIMES[[1, 0]].tolist()
    assert at.bincount(order, TIMES[:2]).tolist() == TIMES[[1, 0]].tolist()
    assert at.take(order, np.array([1])).dtype == np.int32


def test_labelled_data_is_as_wide_as_its_array():
    class Series:
        __array_ufunc__ = NotImplemented

        def __array__(self, dtype=None, copy=None):
            return TIMES

    def elapsed(x):
        return at.subtract(x, TIMES[0])

    assert at.diff(Series()).tolist() == [30, 60]
    for f in elapsed, at.function(elapsed), at.vmap(elapsed):
        assert f(Series()).tolist() == SECONDS.tolist()


COORDINATES = {
    "trapezoid": lambda xp, y, t: xp.trapezoid(y, t),
    "gradient": lambda xp, y, t: xp.gradient(y, t),
    "interp": lambda xp, y, t: xp.interp(t[0] + 10, t, y),
    "corrcoef": lambda xp, y, t: xp.corrcoef(y, t),
}


@pytest.mark.parametrize("f", COORDINATES.values(), ids=COORDINATES)
def test_coordinates_are_subtracted_at_their_own_width(f):
    y = at.asarray(Y)
    for result in f(at, y, TIMES), f(np, y, TIMES), at.vjp(lambda *x: f(at, *x), y, TIMES)[0]:
        assert result.dtype == np.float32
        np.testing.assert_allclose(result.numpy(), f(np, Y, SECONDS), 1e-6)


def test_and_compared_at_it():
    assert at.searchsorted(TIMES, at.asarray(TIMES[0]), "right").item() == 1


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_control_flow_narrows_no_operand_before_it_meets_a_tensor(wrap):
    y = at.asarray(Y)

    def f(y, times):
        def step(total, x):
            return total + x[0] * (x[1] - TIMES[0]), None

        def advance(state):
            return state[0] + 1, state[1] + 30

        return (
            at.cond(y[0] > 0, lambda a, t: a * (t - TIMES[0]), lambda a, t: t, y, times),
            at.scan(step, np.zeros(()), (y, times))[0],
            at.scan(lambda total, t: step(total, (y[1], t)), 0.0, times)[0],
            at.while_loop(lambda state: state[1] < TIMES[2], advance, (y[0], times[0]))[0],
        )

    results = wrap(f)(y, TIMES)
    assert [x.tolist() for x in results] == [(Y * SECONDS).tolist(), Y @ SECONDS, 240, 4]
    assert all(x.dtype == np.float32 for x in results)


def test_an_index_too_large_to_narrow_names_no_size():
    with pytest.raises(at.errors.OutOfRangeError, match="1099511627777 does not fit"):
        at.function(lambda x, i: x[i])(at.ones(3), LARGE).numpy()


def test_a_traced_loop_checks_indices_of_both_widths():
    @at.function
    def f(y, order, times):
        return at.scan(lambda c, i: (c + y[i] * (times[i] - TIMES[0]), None), y[0], order)[0]

    assert f(at.asarray(Y), at.asarray([2, 1]), TIMES).item() == 1 + Y @ SECONDS
    with pytest.raises(at.errors.OutOfRangeError):
        f(at.asarray(Y), at.asarray([2, 3]), TIMES).item()
