import operator

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import autotape as at

X = np.array([0.5, 2.0], np.float32)


@pytest.mark.parametrize(
    "function, want",
    [
        (np.sin, np.cos(X)),
        (lambda t: np.sum(t, 0, None, None, True), [1, 1]),
        (lambda t: np.clip(t, 0, 1), [1, 0]),
        (lambda t: np.where(t > 1, t, 0), [0, 1]),
        (lambda t: np.concatenate([t, t]), [2, 2]),
        (lambda t: X @ t, X),
        (lambda t: jnp.asarray(X) * t, X),
        (np.multiply.reduce, X[::-1]),
        (lambda t: np.multiply.outer(X, t), [2.5, 2.5]),
        (lambda t: np.polyfit([0, 2], t, 1)[0], [-0.5, 0.5]),
        (np.unwrap, [1, 1]),
        (np.maximum.accumulate, [1, 1]),
        (lambda t: np.sort(t, kind="stable")[-1], [0, 1]),
        (scipy.special.erf, 2 / np.sqrt(np.pi) * np.exp(-(X**2))),
    ],
)
def test_numpy_calls_are_recorded(function, want):
    x = at.asarray(X)
    with at.Tape() as tape:
        tape.watch(x)
        y = function(x)
    assert type(y) is at.Tensor
    np.testing.assert_allclose(tape.gradient(y, x), want, rtol=1e-5)


@pytest.mark.parametrize(
    "function", [np.emath.sqrt, np.from_dlpack, lambda t: operator.iadd(np.ones(2), t)]
)
def test_unsupported_calls_run_only_on_untracked_tensors(function):
    x = at.asarray(X)
    np.testing.assert_array_equal(function(x), function(X))
    with at.Tape() as tape, pytest.raises(ValueError, match="cut the gradient"):
        tape.watch(x)
        function(x)


def test_namespace():
    xp = at.asarray(X).__array_namespace__(api_version=at.__array_api_version__)
    assert xp is at
    assert xp.__array_namespace_info__().default_dtypes()["real floating"] == at.float32
    assert xp.result_type(1.0, at.ones(2, at.float16)) == at.float16
    assert xp.finfo(at.from_dlpack(X)).eps == 2**-23


def test_an_argument_that_repeats_numpys_default_is_kept():
    x = np.float32([[2, 0], [1, 2]])
    np.testing.assert_allclose(np.linalg.eigvalsh(at.asarray(x), UPLO="L"), [1, 3])
    np.testing.assert_allclose(np.linalg.eigh(at.asarray(x), "L")[0], [1, 3])
    np.testing.assert_allclose(at.linalg.eigvalsh(at.asarray(x)), [1.5, 2.5])


def test_reshape_refuses_not_to_copy_host_data():
    assert at.reshape(at.asarray(X), (2, 1), copy=False).shape == (2, 1)
    with pytest.raises(ValueError, match="always copies"):
        at.reshape(X, (2, 1), copy=False)


class Answers:
    def answer(self, *args, **kwargs):
        return "theirs"

    __rmul__ = __rmatmul__ = __rpow__ = __rdivmod__ = __gt__ = __eq__ = answer


class Convertible(Answers):
    def __array__(self, dtype=None, copy=None):
        return X


class OptsOut(Convertible):
    __array_ufunc__ = None


class Lazy(Answers):
    __array_ufunc__ = __array_function__ = Answers.answer

    def __array__(self, dtype=None, copy=None):
        raise TypeError("It has no values yet.")


@pytest.mark.parametrize("make", [at.asarray, at.Variable])
@pytest.mark.parametrize("other", [Answers(), OptsOut(), Lazy()])
def test_a_foreign_operand_gets_its_turn(make, other):
    for function in (operator.mul, operator.matmul, pow, divmod, operator.lt, operator.eq):
        assert function(make(X), other) == "theirs"


def test_a_foreign_array_answers_numpys_functions():
    x = at.asarray(X)
    assert np.add(x, Lazy()) == np.concatenate([x, Lazy()]) == "theirs"


def test_other_operands_are_converted_or_explained():
    x = at.asarray(X)
    for product in (x * Convertible(), x * list(X), OptsOut() * x):
        np.testing.assert_array_equal(product, X * X)
    for other in (None, "2", object()):
        with pytest.raises(at.errors.InvalidArgumentError, match="cannot hold"):
            x * other


def test_a_function_with_a_version_gives_numpys_result_for_an_untracked_tensor():
    fitted = np.polyfit([0, 2], at.asarray(X), 1)
    assert type(fitted) is np.ndarray
    np.testing.assert_allclose(fitted, np.polyfit([0, 2], X, 1))


@pytest.mark.parametrize(
    "write",
    [
        lambda t: np.copyto(t, t * 2),
        lambda t: np.put(t, [0], 1),
        lambda t: np.sin(t, out=t),
        lambda t: np.cumsum(t, out=t),
        lambda t: np.add.at(t, [0], 1),
        lambda t: np.copyto(np.zeros(2), t),
    ],
)
def test_a_write_is_refused_and_not_lost(write):
    with pytest.raises((TypeError, ValueError), match="in place|cannot write|no differentiable"):
        at.grad(lambda t: (write(t), t.sum())[1])(at.asarray(X))


def test_numpys_save_is_not_taken_for_ours(tmp_path):
    np.save(tmp_path / "x.npy", at.asarray([1.0, 2.0]))
    assert np.load(tmp_path / "x.npy").tolist() == [1, 2]


@pytest.mark.skipif(not hasattr(np, "top_k"), reason="This NumPy sorts only in ascending order.")
def test_numpys_descending_sorts_put_a_tensors_nan_last():
    values = np.float32([1, np.nan, 3, 2])
    x = at.asarray(values)
    with at.Tape() as tape:
        tape.watch(x)
        ordered, (top, _) = np.sort(x, descending=True), np.top_k(x, 2)
    np.testing.assert_array_equal(ordered.numpy(), np.sort(values, descending=True))
    assert tape.gradient(top, x).tolist() == [0, 0, 1, 1]
