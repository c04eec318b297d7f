import numpy as np
import pytest

import autotape as at

X = np.array([-1.0, 0.0, 4.0], np.float32)


def derivative(f, x, nan_safe=True, method="gradient"):
    with at.Tape(nan_safe=nan_safe) as tape:
        tape.watch(x)
        y = f(x)
    return getattr(tape, method)(y, x)


def masked_root(x):
    return at.where(x > 0, at.sqrt(x), 0.0)


@pytest.mark.parametrize("wrap", [lambda f: f, at.vmap, at.checkpoint])
def test_where_masks_work(check, wrap):
    check(lambda x: derivative(wrap(masked_root), x), [X], np.array([0, 0, 0.25]))


def test_off_by_default(check):
    check(at.grad(lambda x: at.sum(masked_root(x))), [X], np.array([np.nan, np.nan, 0.25]))


def test_applies_to_jacobians(check):
    check(lambda x: derivative(masked_root, x, method="jacobian"), [X], np.diag([0, 0, 0.25]))


def test_higher_orders_are_unchanged(check):
    check(lambda x: derivative(lambda y: derivative(lambda z: at.sin(z) ** 2, y), x), [0.0], 2.0)


def test_hides_a_true_singularity_but_not_a_reached_one(check):
    def model(x):
        return derivative(lambda y: at.sqrt(y) ** 2, x), derivative(at.sqrt, x)

    check(model, [0.0], (0.0, np.inf))
