"""A tape's rules apply inside the function that a solver calls."""

import math

import pytest

import autotape as at
import autotape.numpy as np
import autotape.scipy as sp


def straight_through():
    registry = at.GradientRegistry(parent=at.default_registry)
    registry.register("Floor", lambda op: lambda g: g)
    return registry


def integral(p):
    return sp.integrate.quad(lambda t: t * np.floor(p) ** 2, 0, 2)[0]


def decayed(p):
    return sp.integrate.solve_ivp(lambda t, y: -np.floor(p) * y, (0, 1), [1.0], rtol=1e-6).y[0, -1]


def root(p):
    return sp.optimize.brentq(lambda x: x + np.floor(x) - p, 0.1, 1.9)


@pytest.mark.parametrize(
    "f, p, slope", [(integral, 1.5, 4), (decayed, 1.5, -math.exp(-1)), (root, 2.5, 0.5)]
)
def test_first_derivatives(f, p, slope):
    registry, p = straight_through(), np.float64(p)
    assert at.grad(f, registry=registry)(p).item() == pytest.approx(slope, rel=1e-4)
    with at.ForwardAccumulator(p, np.float64(1), registry=registry) as accumulator:
        y = f(p)
    assert accumulator.jvp(y).item() == pytest.approx(slope, rel=1e-4)


def test_each_order_has_its_own_registry():
    slope = at.grad(integral, registry=straight_through())
    assert at.grad(slope, registry=straight_through())(1.5).item() == pytest.approx(4)
    assert at.grad(slope)(1.5).item() == 0
    with pytest.raises(at.errors.FailedPreconditionError, match="different registries"):
        at.grad(at.grad(root, registry=straight_through()))(2.5)
