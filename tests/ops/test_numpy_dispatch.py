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
        (scipy.special.erf, 2 / np.sqrt(np.pi) * np.exp(-(X**2))),
    ],
)
def test_numpy_calls_are_recorded(function, want):
    x = at.asarray(X)
    with at.Tape() as tape:
        tape.watch(x)
        y = function(x)
    np.testing.assert_allclose(tape.gradient(y, x), want, rtol=1e-5)


@pytest.mark.parametrize(
    "function", [np.unwrap, np.from_dlpack, lambda t: operator.iadd(np.ones(2), t)]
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
