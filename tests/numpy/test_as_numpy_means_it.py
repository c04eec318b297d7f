"""Everyday NumPy code means the same under a tape. Expected values are NumPy's."""

import collections.abc
import concurrent.futures
import numbers

import numpy
import pytest

import autotape as at
import autotape.numpy as anp
from tests.numpy.compare import assert_same, check, uniform

PROGRAMS = {
    "item": lambda np, x: (x**2).item(np.argmin(x)) * x.item(1, 2) * x[:1, :1].item(),
    "tolist": lambda np, x: sum(v * v for row in x.tolist() for v in row),
    "mean=": lambda np, x: np.var(x, 1, mean=x[:, :1], ddof=1) + np.nanstd(x, mean=x[:1, :1]),
    "trim_zeros": lambda np, x: np.trim_zeros(np.pad(x, ((1, 0), (2, 1)))),
    "ix_": lambda np, x: np.multiply(*np.ix_(x[0], x[1])),
    "complex arange": lambda np, x: np.arange(x[0, 0], x[0, 0] + 2.5, dtype=complex),
    "null vector": lambda np, x: np.linalg.svd(x)[2][-1] * np.linalg.svd(x.T)[0][:, -1],
    "parts of scalars": lambda np, x: (x[0, 0] * (1 + 2j)).imag + x[0, 1].real + x[1, 1].imag,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_slopes(name):
    check(PROGRAMS[name], uniform(2, 3))


def test_a_python_float_widens_float32_where_numpy_makes_an_array_of_it():
    f = at.value_and_grad(lambda x: anp.append(x, 1.7e9 + 30)[-1])
    assert f(anp.ones(1, "f"))[0] == 1.7e9 + 30


def answers(x):
    kinds = numbers.Number, numbers.Real, numbers.Integral
    protocols = [hasattr(x, name) for name in ("__len__", "__iter__", "shape")]
    return [isinstance(x, kind) for kind in kinds], numpy.isscalar(x), anp.iterable(x), protocols


@pytest.mark.parametrize("convert", [anp.array, numpy.array], ids=["arrays", "proxies"])
def test_scalars_answer_as_numpys_do(convert):
    def asked(x):
        return list(map(answers, [x, x[0], x[0] * 1j, x.argmax()]))

    seen = at.grad(lambda x: (x.sum(), asked(x)), has_aux=True)(convert([1.0, 2.0]))[1]
    assert seen == asked(convert([1.0, 2.0])) == asked(numpy.array([1.0, 2.0]))
    assert not isinstance(anp.float64(1), collections.abc.Iterable | collections.abc.Sized)
    assert 1.0 == pytest.approx(anp.float64(1))
    with pytest.raises(TypeError):
        list(anp.float64(1))


def test_comparisons_of_a_python_float_are_pythons_booleans():
    assert at.grad(lambda x: x * ((x > 0) + (x > 1) - (x < 0)))(2.0) == 2


def test_a_recorded_scalar_cannot_be_a_key():
    with pytest.raises(at.errors.InvalidArgumentError, match="hashed"):
        at.grad(lambda x: {3.0: 9.0}[x])(anp.float64(3))


@pytest.mark.parametrize("part", [numpy.s_[:], numpy.s_[::2]])
def test_asarray_shares_the_memory_of_numpys_own_array(part):
    own, x = numpy.ones(4), anp.float64(1)
    shared = anp.asarray(own[part])
    shared *= 2
    with at.Tape() as tape:
        tape.watch(x)
        first = (shared * x)[0]
        own[0] = 5
        y = first + (shared * x)[0]
        with pytest.raises((TypeError, ValueError)):
            shared[0] = x
    assert own[2] == 2 and tape.gradient(y, x) == 7


def test_a_second_tape_takes_nothing_from_the_first():
    x = anp.array([1.0, 2.0])
    with at.Tape() as tape:
        tape.watch(x)
        first = anp.sum(x * x)
        with tape.stop_recording(), at.Tape() as other:
            other.watch([x, x[1:]])
        y = first + anp.sum(x * x)
    assert tape.gradient(y, x).tolist() == [4, 8]


WRITES = ["u[2] = k", "u[2:] += k", "u[u == 0] = 3", "u[[2]] = k", "np.add.at(u, [2], k)"]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_while_a_tape_is_paused_is_of_a_constant_and_cuts_nothing_else(write):
    k = anp.float64(3)
    with at.Tape() as tape:
        tape.watch(k)
        u = anp.array([k * k, k, 0])
        with tape.stop_recording():
            exec(write, {"np": anp, "u": u, "k": k})
        y = u.sum()
    assert y == 15 and tape.gradient(y, k) == 7


def test_numpys_own_functions_read_one_triangle_of_a_tensor():
    a = numpy.float32([[2, 0], [1, 2]])
    for f in (numpy.linalg.eigvalsh, numpy.linalg.cholesky):
        assert_same(f(at.asarray(a)), f(a))


def test_a_product_in_place_keeps_its_shape():
    def f(a):
        a @= anp.ones((3, 1))

    with pytest.raises(ValueError, match="square"):
        at.grad(f)(anp.ones((1, 3)))


def test_threads_that_share_a_generator_all_get_these_arrays():
    rng = anp.random.default_rng(0)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: type(rng.normal(size=50_000)), range(20))) == {anp.ndarray}


def test_roots_move_with_a_leading_coefficient_of_zero():
    def root(a):  # Of a z^2 + z - 2, which is 2 - 4a + 16a^2 - ...
        (found,) = anp.roots([0, a, 1, -2])
        return found

    assert root(0.0) == 2
    assert at.grad(root)(0.0) == pytest.approx(-4)
    assert at.grad(at.grad(root))(0.0) == pytest.approx(32)
    value, gradient = at.value_and_grad(lambda a: anp.roots([a, 1, 0, 0]).sum())(0.0)
    assert [value, gradient] == pytest.approx([0, 0])
