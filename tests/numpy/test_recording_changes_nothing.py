"""What NumPy code sees is the same whether or not it is being differentiated."""

import numbers
import pickle

import numpy
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose

import autotape as at
import autotape.numpy as np
from tests.numpy.compare import check

MATRIX = numpy.array([[1.0, 2, 0.5], [3, 4, -1], [0.3, 2, -2]])
TURNED = MATRIX + 1j * MATRIX[::-1] ** 2


def masked_copy(xp, x):
    y = xp.zeros((3, 3))
    xp.copyto(y, x, where=MATRIX > 1)
    return y


def conjugate_is_the_array(xp, x):
    y = x.copy()
    y.conj()[0] *= 2
    return y


CASES = {
    "copyto": masked_copy,
    "conj": conjugate_is_the_array,
    "allclose": lambda xp, x: x * (xp.allclose(x, x) is True) * (xp.array_equal(x, x) is True),
    "real eig": lambda xp, x: xp.linalg.eig(x[:2, :2])[1],
    "eig in pairs": lambda xp, x: xp.linalg.eig(x - x.T + xp.diag(x[0]))[1],
    "complex eig": lambda xp, x: xp.linalg.eig(x * TURNED)[1],
    "eigh": lambda xp, x: xp.linalg.eigh(x * TURNED)[1],
    "upper eigh": lambda xp, x: xp.linalg.eigh(x * TURNED, "U")[1],
    "left svd": lambda xp, x: xp.linalg.svd((x * TURNED)[:, :2], False)[0],
    "right svd": lambda xp, x: xp.linalg.svd(x * TURNED)[2],
    "sqrt": lambda xp, x: xp.sqrt(-(x + 0j)),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_slope_are_numpys(name):
    f, direction = CASES[name], numpy.cos(MATRIX)
    value, slope = at.jvp(lambda x: f(np, x), (MATRIX,), (direction,))
    ends = [f(numpy, MATRIX + step * direction) for step in (1e-6, -1e-6)]
    assert_allclose(value, f(numpy, MATRIX), atol=1e-12)
    assert_allclose(slope, (ends[0] - ends[1]) / 2e-6, atol=1e-6)


def test_a_write_into_numpys_copy_is_refused():
    x = np.zeros(3)
    with pytest.raises(ValueError, match="read-only"):
        numpy.asarray(x)[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        numpy.nditer(x, op_flags=["readwrite"])
    with pytest.raises(ValueError, match="read-only"):
        scipy.ndimage.uniform_filter(numpy.ones(3), output=x)
    assert numpy.array(x).flags.writeable


def test_pickling_a_recorded_array_raises():
    with pytest.raises(at.errors.InvalidArgumentError, match="pickled"):
        at.grad(lambda x: np.sum(x + pickle.loads(pickle.dumps(x))))(MATRIX)


def recorded(f, x):
    x = np.array(x)
    with at.Tape() as tape:
        tape.watch(x)
        return f(np, x)


INF = numpy.inf
EDGES = numpy.array([-INF, -2.5, -1.0, -0.0, 0.0, 2.0, INF, numpy.nan])


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, x: x[:, None] // x,
        lambda xp, x: xp.array([[a // b for a in x] for b in x]),
        lambda xp, x: xp.array(divmod(x[:, None], x)),
        lambda xp, x: xp.array([xp.modf(x)[0], xp.i0(x), xp.sinc(x * 0.3)]),
        lambda xp, x: xp.array([xp.linalg.det(xp.diag(x[[i, 5]])) for i in (0, 1, 4, 6, 7)]),
        lambda xp, x: xp.linalg.det(xp.diag(x[[6, 4]])),
        lambda xp, x: xp.repeat(x[1], 2, 0),
    ],
)
def test_special_values_are_numpys(f):
    with numpy.errstate(all="ignore"):
        expected = f(numpy, EDGES)
    for _ in range(4):
        actual = numpy.asarray(recorded(f, EDGES))
        assert_allclose(actual, expected, 1e-12, strict=True)
        assert (numpy.signbit(actual) == numpy.signbit(expected))[expected == 0].all()


def test_a_root_of_a_negative_python_float_is_complex():
    for _ in range(4):
        value, slope = at.value_and_grad(lambda x: (x**0.5).imag)(-4.0)
        assert_allclose([value, slope], [((-4.0) ** 0.5).imag, -0.25])


def test_a_recorded_boolean_is_a_scalar_and_no_number():
    def answers(xp, x):
        truth = (x > 0).any()
        kinds = numbers.Number, numpy.bool_, bool
        return numpy.isscalar(truth), *(isinstance(truth, kind) for kind in kinds), truth * 2.0

    assert recorded(answers, MATRIX) == answers(numpy, MATRIX)


@pytest.mark.parametrize(
    "make",
    [
        lambda xp, x: xp.diff(x, 0),
        lambda xp, x: xp.linalg.matrix_power(x, 1),
        lambda xp, x: xp.meshgrid(x[0], x[1], copy=False, sparse=True)[1],
        lambda xp, x: 2 * x.T,
        lambda xp, x: x[:, [2, 0]],
        lambda xp, x: xp.einsum("ij,jk->ki", x, x),
        lambda xp, x: xp.fft.fft(x.T).real,
    ],
)
def test_writes_reach_what_they_reach_in_numpy(make):
    def f(xp, x):
        y = make(xp, x)
        y.reshape(-1)[1] *= 2
        y.T.reshape(-1)[2] *= 3
        return x, y, y.ravel("K"), xp.array([y.flags.c_contiguous, y.flags.f_contiguous])

    check(f, MATRIX)


def test_nditer_follows_memory():
    for view in (lambda x: x[::-1], lambda x: (x.T + 1)[:, ::-1]):
        assert list(numpy.nditer(view(np.array(MATRIX)))) == list(numpy.nditer(view(MATRIX)))


def test_a_result_in_fortran_order_is_one_source_for_all_its_uses():
    x = np.array(MATRIX)
    with at.Tape() as tape:
        tape.watch(x)
        y = 2 * x.T
        total = y.sum() + y[0].sum()
        with tape.stop_recording():
            y.max()
        total = total + (y * y).sum()
    assert_allclose(tape.gradient(total, y), 1 + (numpy.arange(3) == 0)[:, None] + 4 * MATRIX.T)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function, at.checkpoint])
@pytest.mark.parametrize("make", [numpy.array, np.array])
def test_arguments_and_results_keep_their_memory_order(wrap, make):
    def loss(f, x):
        return f(x).ravel("K")[1] + 10 * x.ravel("K")[2]

    def scaled(x):
        return x * x.ravel("K")[1]

    wrapped = wrap(scaled)
    for x in (MATRIX, MATRIX.T, MATRIX):
        value, _ = at.value_and_grad(lambda x: loss(wrapped, x))(make(x))
        assert_allclose([value, loss(wrapped, make(x))], loss(scaled, x))


def test_a_traced_function_loses_no_write_into_its_results():
    first, second, view = at.function(lambda x: (y := x + 1, y, x[0]))(np.zeros((2, 2)))
    assert first is second
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 1
