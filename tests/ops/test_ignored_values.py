"""What an op masks or ignores reaches no other result and no derivative, even as inf or NaN.

Each case is run with such values in the ignored places. The expected numbers are finite
differences of a NumPy function, with ordinary values there.
"""

from math import inf, nan

import jax
import numpy as np
import pytest
from scipy import special

import autotape as at
from tests.ops.record import uniform
from tests.ops.records.attention import attention
from tests.ops.records.losses import RECORDS as LOSSES
from tests.ops.records.softmax import dense_loss, softmax
from tests.ops.slopes import slopes

pytestmark = pytest.mark.usefixtures("quick_compiles")
KEEP = np.array([True, True, False, True])
SEES = np.array([[True, False, False], [False, False, False], [True, True, False]])


def attention_case(ignored, used=np.s_[:], heads=2, **options):
    """The input stacks the query, the key and the value."""

    def of(function):
        return lambda x: function(x[0], x[1, :, :heads], x[2, :, :heads], **options)[used]

    return (3, 3, 2, 2), ignored, of(at.nn.dot_product_attention), of(attention)


def loss_case(record):
    """The input stacks the labels and the predictions. Only the first row's loss is used."""
    return (
        (2, 3, 2),
        [np.s_[0, 1], np.s_[1, 2]],
        *[lambda x, f=f: f(x[0], x[1])[0] for f in (record, record.reference)],
    )


def padded_labels(x):
    labels = at.asarray([0, 1, 0]) * -100
    losses = at.nn.sparse_softmax_cross_entropy_with_logits(labels=labels.clip(0), logits=x)
    return at.where(labels >= 0, losses, 0)[:2]


def standardized(x):
    return (x[KEEP] - x[KEEP].mean()) / np.sqrt(x[KEEP].var() + 1e-5)


def kept_ids():
    return at.asarray([0, 0, 5, 1]) + 0


# The input's shape, its ignored places, the function, and its reference
CASES = {
    "mask": attention_case([np.s_[0, 1], np.s_[1:, 2]], mask=SEES),
    "bias": attention_case([np.s_[0, 1], np.s_[1:, 2]], heads=1, bias=np.where(SEES, 0.5, -inf)),
    "causal": attention_case([np.s_[:, 2]], np.s_[:2], is_causal=True),
    "window": attention_case([np.s_[2, 0]], np.s_[2], local_window_size=(1, 0)),
    "lengths": attention_case(
        [np.s_[:, 2]], query_seq_lengths=np.array(2), key_value_seq_lengths=np.array(2)
    ),
    "softmax": (
        (4,),
        [2],
        lambda x: at.nn.softmax(x, where=KEEP),
        lambda x: softmax(x, -1, KEEP),
    ),
    "root of softmax": (
        (4,),
        [2],
        lambda x: at.sqrt(at.nn.softmax(x, where=KEEP))[:2],
        lambda x: np.sqrt(softmax(x, -1, KEEP))[:2],
    ),
    "row of log_softmax": (
        (2, 3),
        [1],
        lambda x: at.nn.log_softmax(x)[0],
        lambda x: special.log_softmax(x[0]),
    ),
    "dense": (
        (2, 3, 2),
        [np.s_[0, 1], np.s_[1, 2]],
        lambda x: at.nn.softmax_cross_entropy_with_logits(labels=x[0], logits=x[1])[0],
        lambda x: dense_loss(x[0, 0], x[1, 0]),
    ),
    "sparse": ((3, 2), [2], padded_labels, lambda x: special.log_softmax(x[0])[0] * np.r_[-1, 0]),
    **{record.name: loss_case(record) for record in LOSSES},
    "huber's delta": (
        (4,),
        [2],
        lambda x: at.nn.huber_loss(labels=2.0, predictions=x, delta=x[3])[:2],
        lambda x: special.huber(x[3], x[:2] - 2),
    ),
    "complex errors": (
        (4,),
        [2],
        lambda x: sum(
            loss(labels=1j, predictions=at.astype(x, at.complex128))[:2]
            for loss in (at.nn.absolute_error, at.nn.squared_error)
        ),
        lambda x: np.abs(x[:2] - 1j) + np.abs(x[:2] - 1j) ** 2,
    ),
    "standardize": (
        (4,),
        [2],
        lambda x: at.nn.standardize(x, where=KEEP)[:2],
        lambda x: standardized(x)[:2],
    ),
    "moments": (
        (4,),
        [2],
        lambda x: at.stack([f(x, where=KEEP) for f in (at.mean, at.var, at.std, at.nanstd)]),
        lambda x: np.stack([f(x[KEEP]) for f in (np.mean, np.var, np.std, np.std)]),
    ),
    "interp": (
        (4,),
        [2],
        lambda x: at.interp([0.5, 1.0, 3.0, 9.0], np.arange(4.0), x),
        lambda x: np.array([(x[0] + x[1]) / 2, x[1], x[3], x[3]]),
    ),
    "segments": (
        (4,),
        [2],
        lambda x: (
            at.segment_mean(x, kept_ids(), 2, mode="drop")
            * at.segment_max(x, kept_ids(), 2, mode="drop")
        ),
        lambda x: np.array([x[:2].mean() * x[:2].max(), x[3] ** 2]),
    ),
}
# Here the user's own `sqrt` has an infinite slope, which only the first reverse pass can drop.
FIRST_REVERSE_ONLY = {"root of softmax"}


def derivatives(function, x, direction, tangent):
    def loss(x):
        return at.sum(function(x) ** 2)

    value, gradient, product = slopes(loss, x, direction)
    return {
        "value": value,
        "gradient": gradient,
        "tangent": at.jvp(loss, [x], [tangent])[1],
        "reverse over reverse": product,
        "forward over reverse": at.jvp(at.grad(loss), [x], [direction])[1],
        "reverse over forward": at.grad(lambda x: at.jvp(loss, [x], [direction])[1])(x),
    }


def differences(reference, x, direction, step=1e-4):
    def loss(x):
        return np.sum(reference(x) ** 2)

    def slope(f, x, way):
        return (f(x + step * way) - f(x - step * way)) / (2 * step)

    def gradient(x):
        return np.reshape(
            [slope(loss, x, e) for e in np.eye(x.size).reshape(-1, *x.shape)], x.shape
        )

    first = {"value": loss(x), "gradient": gradient(x), "tangent": slope(loss, x, direction)}
    return first, slope(gradient, x, direction)


@pytest.mark.parametrize("mode", ["interpreted", "deferred"])
@pytest.mark.parametrize("name", CASES)
def test_ignored_values_reach_nothing(name, mode):
    shape, places, function, reference = CASES[name]
    clean, direction = uniform(*shape, low=0.2, high=0.9), uniform(*shape, seed=1)
    first, second = differences(reference, clean, direction)
    for bad in (nan, inf, -inf):
        x, tangent = clean.copy(), direction.copy()
        for place in places:
            x[place] = tangent[place] = bad
        with jax.enable_x64(True):
            results = at.testing.run_model(
                lambda *xs: derivatives(function, *xs), [x, direction, tangent], mode
            )
        for kind, got in results.items():
            if name not in FIRST_REVERSE_ONLY or kind in ("value", "gradient"):
                want = first.get(kind, second)
                np.testing.assert_allclose(got, want, 1e-4, 1e-5, err_msg=f"{kind} at {bad}")


@pytest.mark.parametrize("name", ["dense", *(record.name for record in LOSSES)])
def test_a_nan_in_a_loss_that_is_used_shows(name):
    shape, _, function, _ = CASES[name]
    x = uniform(*shape, low=0.2, high=0.9)
    x[1, 0] = nan
    x, direction = at.asarray(x), at.asarray(uniform(*shape))
    value, gradient = at.value_and_grad(lambda x: at.sum(function(x)))(x)
    assert np.isnan(value.item()) and np.isnan(gradient.numpy()[:, 0]).any()
    assert np.isnan(at.jvp(function, [x], [direction])[1].numpy()).all()


def test_attention_shows_what_is_not_masked(check):
    def model(value, bias):
        zeros = at.zeros((4, 1, 1))
        return at.nn.dot_product_attention(zeros, zeros, value, bias, is_causal=True)[:, 0]

    value = np.array([[1, 1, 1, 1], [inf, -inf, 3, 3], [1, inf, nan, 5], [nan, 1, 1, nan]])
    bias = np.array([0, 0, 0, -1e9])  # A weight that underflows is not a mask.
    want = [[1, 1, 1, 1], [inf, -inf, 2, 2], [inf, nan, nan, 3], [nan, nan, nan, nan]]
    check(model, [value[:, None], bias], np.array(want))


def test_a_nan_that_is_seen_stays_out_of_the_gradient_of_what_is_masked(check):
    def model(x):
        def attend(x):
            return at.sum(at.nn.dot_product_attention(x[0, :1], x[1], x[2], mask=[True, False]))

        return at.grad(attend)(x)[:, :, 0, 0]

    x = np.array([[1, 1], [nan, 1], [1, 1]]).reshape(3, 2, 1, 1)
    check(model, [x], np.array([[nan, 0]] * 3))


def test_masked_attention_under_vmap(check):
    def attend(x):
        return at.nn.dot_product_attention(x, x, x, is_causal=True)[0, 0, 0]

    x = np.array([[2.0, nan], [3.0, 1.0]]).reshape(2, 2, 1, 1)
    want = np.array([2, 3]), np.array([[1, 0], [1, 0]]).reshape(x.shape)
    check(at.vmap(at.value_and_grad(attend)), [x], want)


def test_quantiles_beside_an_infinity(check):
    def model(x, q):
        def first_row(x, q):
            return at.quantile(x, q, axis=1)[0]

        return at.median(x, 1), at.grad(first_row, (0, 1))(x, q)

    x = np.array([[1, 3, inf], [-inf, 0, inf], [2, inf, inf]])
    slope = np.array([[0.5, 0.5, 0], [0, 0, 0], [0, 0, 0]])
    check(model, [x, np.array(0.25)], (np.array([3, 0, inf]), (slope, 4)))


def test_interp_from_an_infinite_knot(check):
    knots, values = np.array([-inf, 0, 1, inf]), np.array([1.0, 2, 4, 8])
    points = np.array([-3, 0.5, 7])
    check(at.interp, [points, knots, values], np.interp(points, knots, values))


def test_a_dropped_element_stays_out_of_the_gradient_of_the_rate():
    def loss(rate):
        return at.sum(at.sqrt(at.nn.dropout(at.ones(16), rate, at.random.default_rng(0))))

    # Each kept element is (1 - rate) ** -0.5, which at 0.5 equals its own slope.
    value, slope = at.value_and_grad(loss)(0.5)
    np.testing.assert_allclose(slope.item(), value.item(), 1e-6)
