import re

import numpy as np
import pytest
import scipy.optimize

import autotape as at


def test_kepler_matches_the_closed_form(load_example, capsys):
    load_example("fixed_point").main()
    printed = np.array(re.findall(r"= (\S+)", capsys.readouterr().out), float)
    root = scipy.optimize.brentq(lambda anomaly: anomaly - 0.6 * np.sin(anomaly) - 1, 0, np.pi)
    slope = 1 / (1 - 0.6 * np.cos(root))
    np.testing.assert_allclose(printed, [root, slope, slope * np.sin(root)], atol=2e-5)


def test_jacobian_of_a_linear_system_is_its_inverse(load_example):
    fixed_point = load_example("fixed_point").fixed_point
    a = np.array([[0.1, 0.4], [-0.2, 0.3]], np.float32)
    jacobian = at.jacobian(lambda b: fixed_point(lambda z, b: a @ z + b, b, at.zeros(2)))
    np.testing.assert_allclose(jacobian(at.ones(2)), np.linalg.inv(np.eye(2) - a), rtol=1e-4)


def test_second_derivative_of_a_square_root(load_example):
    fixed_point = load_example("fixed_point").fixed_point
    slope = at.grad(lambda a: fixed_point(lambda z, a: z - 0.2 * (z * z - a), a, 1.0))
    np.testing.assert_allclose(at.grad(slope)(4.0), -1 / 32, rtol=1e-4)


def test_divergence_is_reported(load_example):
    with pytest.raises(RuntimeError, match="No fixed point"):
        load_example("fixed_point").fixed_point(lambda z, p: z + p, 1.0, 0.0)
