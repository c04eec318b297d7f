import numpy as np
import pytest
from scipy import special

import autotape as at

INF, NAN = np.inf, np.nan


def pulled(function, x, seed=None):
    value, pull = at.vjp(function, at.asarray(x))
    return pull(at.ones_like(value) if seed is None else at.asarray(seed))[0].numpy()


@pytest.mark.parametrize("function, extreme", [(at.cummax, np.max), (at.cummin, np.min)])
def test_ties_split_the_gradient_equally(function, extreme):
    rng = np.random.default_rng(0)
    x, seed = rng.choice([-INF, 0.0, 1.0, INF], (11, 6)), rng.normal(size=(11, 6))
    expected = np.zeros_like(x)
    for end in range(1, 12):
        tied = x[:end] == extreme(x[:end], 0)
        expected[:end] += seed[end - 1] * tied / tied.sum(0)
    np.testing.assert_allclose(pulled(lambda x: function(x, 0), x, seed), expected, atol=1e-6)


def test_a_small_gradient_survives_beside_a_huge_one():
    assert pulled(at.cummax, [1.0, 2.0, 3.0], [1e-20, 1e20, INF])[0] == np.float32(1e-20)


@pytest.mark.parametrize(
    "function, x, seed, value, gradient",
    [
        (at.cummax, [1, NAN, 2], [1, 1, 1], [1, NAN, NAN], [1, 2, 0]),
        (at.logcumsumexp, [-INF, -INF, 0, -INF], [1] * 4, [-INF, -INF, 0, 0], [0, 0, 2, 0]),
        (at.logcumsumexp, [0, INF, INF], [1, 1, 1], [0, INF, INF], [1, 1.5, 0.5]),
        (at.logcumsumexp, [-1e30, -1e30, 1e30], [1, 1, 1], [-1e30, -1e30, 1e30], [1.5, 0.5, 1]),
        (at.logcumsumexp, [0, NAN, 1], [1, 0, 0], [0, NAN, NAN], [1, 0, 0]),
    ],
)
@pytest.mark.parametrize("mode", ["interpreted", "deferred"])
def test_edges(function, x, seed, value, gradient, mode):
    def model(x, seed):
        y, pull = at.vjp(function, x)
        return y, pull(seed)[0]

    results = at.testing.run_model(model, [np.float32(x), np.float32(seed)], mode)
    np.testing.assert_allclose(results, [value, gradient], rtol=1e-6)


def test_logcumsumexp_has_second_derivatives_beside_minus_infinity():
    x = np.float32([-INF, 0.5, -INF, 1.5])
    p = special.softmax(x)
    hessian = at.hessian(lambda x: at.logcumsumexp(x)[-1])(x)
    np.testing.assert_allclose(hessian, np.diag(p) - np.outer(p, p), atol=1e-6)


@pytest.mark.parametrize("function", [at.cummax, at.cummin, at.logcumsumexp])
def test_complex_values_are_refused(function):
    with pytest.raises(at.errors.InvalidArgumentError, match="needs real values"):
        function([1j])
