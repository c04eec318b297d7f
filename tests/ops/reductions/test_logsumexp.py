"""Weights, masks and infinities in `logsumexp`, and masks in the reductions."""

import numpy as np

import autotape as at

NAN, INF = np.nan, np.inf


def weighted(**options):
    return at.value_and_grad(lambda a, b: at.nn.logsumexp(a, b=b, **options), (0, 1))


def test_infinite_terms_share_the_gradient_by_weight(check):
    a, b = np.float32([INF, 1000, INF, INF]), np.float32([1, 5, 3, 0])
    check(weighted(), [a, b], (INF, ([0.25, 0, 0.75, 0], [0.25, 0, 0.25, 0])))


def test_infinite_terms_that_cancel_give_nan(check):
    a, b = np.float32([INF, INF, 1]), np.float32([2, -1, 0])
    check(weighted(), [a, b], (NAN, ([NAN, NAN, 0], [NAN, NAN, 0])))


def test_weights_whose_sum_overflows(check):
    a, b = np.float32([0, 0]), np.float32([3e38, 3e38])
    check(lambda a: at.value_and_grad(at.nn.logsumexp)(a, b=b), [a], (np.log(6e38), [0.5, 0.5]))


def test_masked_terms_reach_nothing(check):
    a, b = np.float32([1, NAN, INF, 1, NAN]), np.float32([2, 0, 0, NAN, INF])
    expected = 1 + np.log(2), ([1, 0, 0, 0, 0], [0.5, 0, 0, 0, 0])
    check(weighted(where=np.arange(5) < 3), [a, b], expected)


def test_half_precision_is_rounded_once(check):
    x = np.zeros(70_000, np.float16)
    check(lambda x: at.special.logsumexp(x, b=1e-8), [x], np.log(7e-4), rtol=1e-3)
    check(lambda x: at.nn.logmeanexp(x + 0.001), [x], 0.001, rtol=5e-3)


def test_masked_entries_of_reductions_reach_nothing(check):
    def model(x):
        mask = np.arange(3) == 0
        plain = [at.value_and_grad(f)(x, where=mask) for f in (at.sum, at.mean, at.prod)]
        return plain, [at.grad(f)(x, where=mask, initial=2) for f in (at.max, at.min)]

    check(model, [np.float32([2, NAN, INF])], ([(2, [1, 0, 0])] * 3, [[0.5, 0, 0]] * 2))
