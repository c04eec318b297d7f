from math import inf

import jax
import numpy as np
import pytest

import autotape as at
from tests.ops.slopes import slopes

# (x, value, first derivative, second derivative), from mpmath
TAILS = {
    "sigmoid": [
        (-40, 4.248354255292e-18, 4.248354255292e-18, 4.248354255292e-18),
        (40, 1.0, 4.248354255292e-18, -4.248354255292e-18),
    ],
    "softplus": [
        (-40, 4.248354255292e-18, 4.248354255292e-18, 4.248354255292e-18),
        (0, 0.6931471805599, 0.5, 0.25),
        (40, 40.0, 1.0, 4.248354255292e-18),
    ],
    "log_sigmoid": [
        (-40, -40.0, 1.0, -4.248354255292e-18),
        (0, -0.6931471805599, 0.5, -0.25),
        (40, -4.248354255292e-18, 4.248354255292e-18, -4.248354255292e-18),
    ],
    "silu": [
        (-40, -1.699341702117e-16, -1.656858159564e-16, -1.614374617011e-16),
        (0, 0.0, 0.5, 0.5),
        (40, 40.0, 1.0, -1.614374617011e-16),
    ],
    "mish": [
        (-40, -1.699341702117e-16, -1.656858159564e-16, -1.614374617011e-16),
        (0, 0.0, 0.6, 0.64),
        (30, 30.0, 1.0, -2.031510496945e-24),
    ],
    "gelu": [
        (-8, -3.107782937501e-21, -4.714784504107e-20, -7.045821396097e-19),
        (0, 0.0, 0.5, 0.7978845608029),
        (8, 8.0, 1.0, -7.045821396097e-19),
    ],
    "exact_gelu": [
        (-10, -7.619853024161e-23, -7.618400096465e-22, -7.540706654172e-21),
        (0, 0.0, 0.5, 0.7978845608029),
        (10, 10.0, 1.0, -7.540706654172e-21),
    ],
    "elu": [(-40, -1.0, 4.248354255292e-18, 4.248354255292e-18), (-1e-20, -1e-20, 1.0, 1.0)],
    "celu": [(-40, -1.0, 4.248354255292e-18, 4.248354255292e-18), (-1e-20, -1e-20, 1.0, 1.0)],
    "soft_sign": [
        (-1000000000.0, -0.999999999, 9.99999998e-19, 1.999999994e-27),
        (1000000000.0, 0.999999999, 9.99999998e-19, -1.999999994e-27),
    ],
    "squareplus": [
        (-1000000000.0, 1e-09, 1e-18, 2e-27),
        (0, 1.0, 0.5, 0.25),
        (1000000000.0, 1000000000.0, 1.0, 2e-27),
    ],
    "log1mexp": [
        (1e-15, -34.53877639491, 1000000000000000.0, -1e30),
        (40, -4.248354255292e-18, 4.248354255292e-18, -4.248354255292e-18),
    ],
}
RAMP = [(-inf, 0, 0, 0), (-1e30, 0, 0, 0), (1e30, 1e30, 1, 0), (inf, inf, 1, 0)]
LIMITS_AND_KINKS = {
    **dict.fromkeys(["softplus", "silu", "mish", "gelu", "exact_gelu", "sparse_plus"], RAMP),
    "relu": [*RAMP, (0, 0, 0, 0)],
    "hard_silu": [*RAMP, (-3, 0, 0, 0), (3, 3, 1, 0)],
    "squareplus": [(-inf, 0, 0, 0), (1e30, 1e30, 1, 0), (inf, inf, 1, 0)],
    "sigmoid": [(-inf, 0, 0, 0), (inf, 1, 0, 0)],
    "log_sigmoid": [(-inf, -inf, 1, 0), (inf, 0, 0, 0)],
    **dict.fromkeys(["elu", "celu"], [(-inf, -1, 0, 0), (1000, 1000, 1, 0), (inf, inf, 1, 0)]),
    "leaky_relu": [(-inf, -inf, 0.01, 0), (0, 0, 0.01, 0), (inf, inf, 1, 0)],
    "soft_sign": [(-inf, -1, 0, 0), (0, 0, 1, 0), (inf, 1, 0, 0)],
    "log1mexp": [(1000, 0, 0, 0), (inf, 0, 0, 0)],
    "relu6": [(-inf, 0, 0, 0), (0, 0, 0, 0), (6, 6, 0, 0), (inf, 6, 0, 0)],
    "hard_tanh": [(-inf, -1, 0, 0), (-1, -1, 0, 0), (1, 1, 0, 0)],
    "hard_sigmoid": [(-3, 0, 0, 0), (3, 1, 0, 0), (inf, 1, 0, 0)],
}


def named(name):
    return (lambda x: at.nn.gelu(x, False)) if name == "exact_gelu" else getattr(at.nn, name)


@pytest.mark.parametrize("mode", at.testing.MODES)
@pytest.mark.parametrize("dtype, tolerance", [("float64", 1e-11), ("float32", 1e-4)])
def test_tails_limits_and_kinks(mode, dtype, tolerance):
    tables = {name: np.array(rows + TAILS.get(name, [])) for name, rows in LIMITS_AND_KINKS.items()}
    points = {name: np.resize(table[:, 0], 8).astype(dtype) for name, table in tables.items()}
    with jax.enable_x64(dtype == "float64"):
        results = at.testing.run_model(
            lambda xs: {name: slopes(named(name), x) for name, x in xs.items()}, [points], mode
        )
    for name, table in tables.items():
        got = np.transpose(results[name])[: len(table)]
        np.testing.assert_allclose(got, table[:, 1:], tolerance, 1e-37, err_msg=name)


@pytest.mark.parametrize("mode", at.testing.MODES)
def test_parameters_have_finite_gradients_at_infinity(mode):
    def model(x, alpha):
        return [
            slopes(lambda a, f=f: f(x, a), alpha)[1]
            for f in (at.nn.elu, at.nn.celu, at.nn.squareplus)
        ]

    results = at.testing.run_model(model, [np.array([-inf, inf]), np.full(2, 0.5)], mode)
    np.testing.assert_array_equal(results, [[-1, 0], [-1, 0], [0, 0]])


@pytest.mark.parametrize("name", LIMITS_AND_KINKS)
def test_nan_is_kept(name):
    assert np.isnan(named(name)(np.float32("nan")).item())


def test_integers_and_lists_are_taken_as_floats():
    np.testing.assert_allclose(at.nn.softplus([0, 1]).numpy(), np.log([2, 1 + np.e]), 1e-6)
    np.testing.assert_allclose(at.nn.leaky_relu([-2, 1], 0.25).numpy(), [-0.5, 1])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: at.nn.softplus(1j), "real"),
        (lambda: at.nn.gelu(1.0, approximate="none"), "True or False"),
        (lambda: at.nn.glu(np.ones(3)), "even"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(at.errors.InvalidArgumentError, match=message):
        call()
