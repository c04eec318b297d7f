"""A transformed function computes what a plain call with the same arguments does."""

import pickle
import subprocess
import sys

import numpy
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose

import autotape as at
import autotape.numpy as np

pytestmark = pytest.mark.filterwarnings("error")

BIG = 1.7e9  # Float32 cannot tell BIG + 30 from BIG.
X = numpy.array([0.3, 0.7, 1.9])
W = numpy.float32([0.5, -1.5, 2.0])

TRANSFORMS = {
    "function": lambda f, x: at.function(f)(x),
    "nested function": lambda f, x: at.function(lambda: at.function(f)(x))(),
    "vjp": lambda f, x: at.vjp(f, x)[0],
    "jvp": lambda f, x: at.jvp(f, (x,), (x,))[0],
    "vmap": lambda f, x: at.vmap(f)(numpy.stack([x, x]))[0],
    "vmap in chunks": lambda f, x: at.vmap(f, chunk_size=2)(numpy.stack([x, x, x]))[2],
    "vjp of function": lambda f, x: at.vjp(at.function(f), x)[0],
    "checkpoint": lambda f, x: at.vjp(at.checkpoint(f), x)[0],
    "cond": lambda f, x: at.cond(True, f, f, x),
    "traced cond": lambda f, x: at.function(lambda p, x: at.cond(p > 0, f, f, x))(at.ones(()), x),
    "scan": lambda f, x: at.scan(lambda c, x: (c, f(x)), None, numpy.stack([x, x]))[1][0],
    "custom_gradient": lambda f, x: at.vjp(at.custom_gradient(lambda x: (f(x), abs)), x)[0],
}
FUNCTIONS = {
    "operators": lambda x: (x + BIG) - BIG,
    "methods": lambda x: (x.reshape(1, -1).T * 3).sum(),
    "NumPy's data": lambda x: X * x,
    "NumPy's float32 data": lambda x: x * W,
    "NumPy's functions": lambda x: numpy.cumsum(numpy.sin(x)),
    "mirrored functions": lambda x: np.cumsum(np.sin(x)),
    "an array": lambda x: np.array(X) * x,
    "a Tensor": lambda x: (x + 1) * at.asarray(W),
    "a Tensor on the left": lambda x: at.asarray(W) @ x,
    "a Tensor in an op": lambda x: at.maximum(x, at.asarray(W)),
    "a Tensor in NumPy's function": lambda x: numpy.dot(x, at.asarray(W)),
    "a Tensor, after a mirrored function": lambda x: np.sin(x) * at.asarray(W),
    "asarray": lambda x: at.asarray(x) * 2,
}


@pytest.mark.parametrize("dtype", [numpy.float64, numpy.float32])
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_dtypes_and_values_are_those_of_a_plain_call(transform, name, dtype):
    f, x = FUNCTIONS[name], X.astype(dtype)
    expected, actual = f(x), TRANSFORMS[transform](f, x)
    # A body that gives a Tensor gets 64-bit data as a 64-bit Tensor, which `asarray` leaves alone.
    stays_wide = name == "asarray" and transform in ("traced cond", "scan")
    assert actual.dtype == (dtype if stays_wide else expected.dtype)
    assert (type(actual) is at.Tensor) == (type(expected) is at.Tensor)
    assert_allclose(actual.numpy(), expected, 8 * numpy.finfo(expected.dtype).eps)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
@pytest.mark.parametrize(
    "total", [lambda y: y.sum(), numpy.sum, np.sum, at.sum, at.lift(lambda y: y.sum())]
)
def test_a_gradient_keeps_64_bits(wrap, total):
    gradient = at.grad(wrap(lambda x: total((x - BIG) ** 2)))(numpy.array([BIG + 30]))
    assert gradient.dtype == numpy.float64 and gradient.tolist() == [60]


def test_what_a_function_closes_over_does_not_matter():
    data = [1e8] * 3000
    assert at.grad(lambda x: np.sum((x - data[0]) ** 2))(numpy.array([1e8 + 1])).tolist() == [2]
    assert at.grad(lambda x: np.pi and at.sin(x))(1.0).dtype == numpy.float32


def test_importing_the_mirrors_does_not_matter():
    script = """
import numpy, scipy.sparse, autotape as at
def f(x):
    x[0] -= 1.7e9
    return (x * x).sum()
assert at.grad(f)(numpy.array([1.7e9 + 30])).tolist() == [60]
assert at.grad(lambda y: numpy.polyfit([0, 2], y, 1)[0])(at.ones(2))[1] > 0.499
assert at.grad(lambda x: (scipy.sparse.eye_array(2) @ x).sum())(at.ones(2)).tolist() == [1, 1]
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_a_python_float_has_64_bits_and_widens_nothing(wrap):
    assert at.grad(wrap(lambda x: (x - BIG) ** 2))(BIG + 30) == 60
    assert at.grad(wrap(lambda x: np.sin(x)))(0.1) == pytest.approx(numpy.cos(0.1), 1e-15)
    for narrow in (at.ones(2, at.float16), numpy.ones(2, "f2"), np.ones(2, "f2")):
        y, pullback = at.vjp(wrap(lambda x, narrow=narrow: (1 - x) * narrow), 0.25)
        assert y.dtype == numpy.float16 and pullback(at.ones(2, at.float16))[0] == -2
    assert at.vjp(wrap(lambda x: at.exp(x) * at.ones(2, at.float16)), 0.5)[0].dtype == at.float16
    slope = at.grad(wrap(at.sin))(0.1)
    assert type(slope) is at.Tensor and slope.dtype == numpy.float32


def test_higher_derivatives_keep_64_bits():
    def f(x):
        return ((x - BIG) ** 3).sum()

    x = numpy.array([BIG + 30, BIG + 1])
    assert at.hessian(f)(x).tolist() == at.sparse_hessian(f)(x).toarray().tolist()
    assert at.hessian(f)(x).tolist() == [[180, 0], [0, 6]]
    assert at.hvp(f, x, numpy.array([BIG + 1, 0])).tolist() == [180 * (BIG + 1), 0]
    assert at.grad(at.grad(lambda x: (x - BIG) ** 3))(BIG + 30) == 180


def test_a_float32_model_stays_float32():
    w = at.Variable(W)

    @at.function
    def step(x, labels, rate):
        with at.Tape() as tape:
            logits = at.tanh(x / 2) * w
            loss = at.mean(
                at.nn.sparse_softmax_cross_entropy_with_logits(logits=logits, labels=labels)
            )
        w.assign_sub(rate * tape.gradient(loss, w))
        return loss

    x, labels = numpy.stack([X, -X]), numpy.array([0, 2])
    logits = numpy.tanh(x / 2) * W
    expected = numpy.mean(numpy.log(numpy.exp(logits).sum(1)) - logits[[0, 1], labels])
    loss = step(x, labels, 0.1)
    assert type(loss) is at.Tensor and loss.dtype == w.dtype == numpy.float32
    assert_allclose(loss, expected, 1e-6)
    assert step(x, labels, 0.1) < loss


def test_integers_do_not_wrap():
    wide = numpy.array([2**32 + 5])
    assert at.function(lambda i: at.add(i, 1))(wide).tolist() == [2**32 + 6]
    assert at.vmap(lambda i: at.add(i, 1))(wide).tolist() == [2**32 + 6]
    scaled = at.function(lambda i: i * 2**40)(numpy.arange(2))
    assert scaled.tolist() == [0, 2**40]
    assert at.sum(scaled) == 2**40
    with pytest.raises(ValueError, match="does not fit"):
        scaled + at.asarray(1)


WRITES = {
    "item": lambda x: x.__setitem__(0, x[1] ** 2),
    "view": lambda x: x[1:].__imul__(x[:2]),
    "asarray": lambda x: np.asarray(x).__imul__(x),
    "out": lambda x: np.sin(x, out=x),
    "NumPy's out": lambda x: numpy.sin(x, out=x),
    "at": lambda x: np.add.at(x, [0, 0], x[2]),
    "copyto": lambda x: numpy.copyto(x, x * x),
    "method": lambda x: x.fill(x[2]),
    "flat": lambda x: x.flat.__setitem__(0, x[1]),
}


@pytest.mark.parametrize("name", WRITES)
def test_numpys_array_can_be_written_to(name):
    def f(x):
        WRITES[name](x)
        return (x**2).sum()

    steps = 1e-6 * numpy.eye(3)
    expected = [float(f(np.array(X + e)) - f(np.array(X - e))) / 2e-6 for e in steps]
    x, written = X.copy(), np.array(X)
    assert_allclose(at.grad(f)(x), expected, 1e-7, 1e-8)
    assert x.tolist() == X.tolist()
    assert_allclose(at.function(f)(x), f(written), 1e-14)
    assert_allclose(x, written, 1e-14)


def test_a_tape_can_watch_an_argument():
    @at.function
    def slope(x):
        with at.Tape() as tape:
            tape.watch(x)
            y = at.sum(x * x * at.asarray(W))
        return tape.gradient(y, x)

    assert_allclose(slope(X), 2 * X * W, 1e-6)


def test_an_argument_answers_as_numpys_does():
    def f(x, k):
        assert isinstance(x, np.ndarray) and isinstance(k, np.floating) and np.isscalar(k)
        assert f"{k:.1f} {len(x)} {x.strides}" == "0.5 3 (8,)" and round(k + 1.2) == 2
        k += 1
        return sum(x) * k

    of_x, of_k = at.grad(f, (0, 1))(X, 0.5)
    assert pickle.loads(pickle.dumps(of_x)).tolist() == [1.5] * 3 and of_k == sum(X)


def test_numpys_functions_give_numpys_own_arrays_of_a_derivative():
    gradient = at.grad(lambda x: (x * x).sum())(X)
    assert type(X - gradient) is type(numpy.cumsum(gradient)) is numpy.ndarray
    numpy.reshape(gradient, (3, 1))[0] = 5  # A view
    assert gradient.tolist() == [5, *(2 * X[1:])]


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
class TestControlFlow:
    def test_a_loop_keeps_64_bits(self, wrap):
        def f(x):
            total, _ = at.scan(lambda total, x: (total + (x - BIG) ** 2, None), 0.0, x)
            return at.while_loop(lambda y: y < 5000, lambda y: 2 * y, total, max_steps=5)

        value, gradient = at.value_and_grad(wrap(f))(numpy.array([BIG + 30, BIG + 1]))
        assert value == 8 * 901 and gradient.tolist() == [8 * 60, 8 * 2]

    def test_a_carry_narrows_when_it_meets_a_variable(self, wrap):
        w = at.Variable(W)

        def f(h, xs):
            return at.scan(lambda h, x: (at.tanh(w * h + x), h), h, xs)

        last, history = wrap(f)(numpy.zeros(3), numpy.stack([X, X]))
        assert type(last) is at.Tensor and last.dtype == history.dtype == numpy.float32
        assert_allclose(last, numpy.tanh(W * numpy.tanh(X) + X), 1e-6)

    def test_a_python_float_takes_the_precision_of_the_data(self, wrap):
        total = wrap(lambda xs: at.scan(lambda c, x: (c + x, None), 0.0, xs)[0])(W)
        assert total.dtype == numpy.float32 and total == 1

    @pytest.mark.parametrize("order", [1, -1])
    def test_branches_of_different_kinds(self, wrap, order):
        a = np.array(BIG + 30)
        constant = wrap(lambda p: at.cond(p, *[lambda: 0.1, lambda: a + 1][::order]))
        assert constant(at.asarray(order < 0)) == BIG + 31
        mixed = wrap(lambda x: at.cond(x > 0, *[lambda x: x, at.square][::order], x))
        assert mixed(3.0) == (3 if order > 0 else 9)

    def test_bodies_that_close_over_arrays_give_arrays(self, wrap):
        a = np.array([BIG + 30, BIG + 1])
        rows = wrap(lambda i: at.scan(lambda c, i: (c, a[i]), None, i)[1])(at.arange(2))
        assert type(rows) is np.ndarray and rows.tolist() == a.tolist()
        chosen = at.vmap(wrap(lambda p: at.cond(p, lambda: a[0], lambda: a[1])))
        assert chosen(at.asarray([True, False])).tolist() == a.tolist()


@pytest.mark.parametrize("format", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("make", [numpy.array, np.array, at.asarray])
def test_scipys_sparse_arrays_give_way(format, family, make):
    dense = numpy.array([[1.0, 0, 2], [0, 3, 0], [4, 0, 0]])
    matrix = getattr(scipy.sparse, f"{format}_{family}")(dense)

    def f(x):
        scaled = (matrix * x[0] / x[1]).sum()
        return (matrix @ x + 2 * (x @ matrix)).sum() + (matrix * x).sum() + scaled

    expected = scipy.optimize.approx_fprime(X, f)
    assert_allclose(at.grad(f)(make(X)), expected, 1e-5)
    assert_allclose(f(make(X)), f(X), 1e-6)
    with pytest.raises(ValueError, match="cut the gradient"):
        at.grad(lambda x: numpy.asanyarray(x).sum())(make(X))
