"""Inside `vmap`, each element has its own gradient by a source that the batch shares."""

import numpy as np
import pytest

import autotape as at

RATES = np.array([2.0, 3.5], np.float32)
WRAPPERS = [lambda f: f, at.function]


def scanned(x, rate):
    return at.scan(lambda v, _: (v * rate, None), x, length=2)[0]


def looped(x, rate):
    return at.while_loop(lambda v: v < 10, lambda v: v * rate, x, max_steps=6)


def reset(x, rate):
    return at.scan(lambda v, _: (x, v * rate), rate, length=2)[1][1]


def branched(x, rate):
    return rate * at.cond(x > 0, lambda: x, lambda: x * rate)


@at.custom_gradient
def with_a_shared_result(x, rate):
    return (x * 1.0, rate * 1.0), lambda g, h: (g, h)


def custom(x, rate):
    return with_a_shared_result(x, rate)[0] * rate


@pytest.mark.parametrize("wrap", WRAPPERS, ids=["plain", "traced"])
@pytest.mark.parametrize(
    ("f", "slopes"),
    [
        (scanned, RATES**2),
        (looped, RATES ** [4, 2]),
        (reset, RATES),
        (branched, RATES),
        (custom, RATES),
    ],
)
def test_a_shared_source(f, slopes, wrap):
    """Each `f` is `slopes * x`."""
    x, axes = at.asarray(1.0), (None, 0)
    np.testing.assert_allclose(wrap(at.vmap(at.grad(f), axes))(x, RATES), slopes)
    squared = at.grad(at.grad(lambda x, rate: f(x, rate) ** 2))
    np.testing.assert_allclose(at.vmap(wrap(squared), axes)(x, RATES), 2 * slopes**2)
    total = at.grad(lambda x: at.sum(at.vmap(f, axes)(x, RATES)))
    np.testing.assert_allclose(wrap(total)(x), slopes.sum())


@pytest.mark.parametrize("wrap", WRAPPERS, ids=["plain", "traced"])
def test_a_branch_that_no_element_takes_is_no_anomaly(wrap):
    slopes = wrap(at.vmap(at.grad(lambda x: at.cond(x > 0, at.log, at.sin, x))))
    with at.detect_anomalies():
        np.testing.assert_allclose(slopes(at.asarray([-1.0, -2.0])), np.cos([1, 2]), rtol=1e-5)
        np.testing.assert_allclose(slopes(at.asarray([4.0, -2.0])), [0.25, np.cos(2)], rtol=1e-5)


def test_steps_after_every_element_is_done_are_no_anomaly():
    def shrink(x):
        return at.while_loop(lambda v: v > -0.5, lambda v: at.sqrt(v) - 1, x, max_steps=4)

    slopes = at.function(at.vmap(at.grad(shrink)))
    with at.detect_anomalies():
        np.testing.assert_allclose(slopes(at.asarray([0.04, 0.16])), [2.5, 1.25], rtol=1e-5)
        with pytest.raises(at.errors.NumericsError, match="Sqrt"):
            slopes(at.asarray([0.04, 0.81]))
