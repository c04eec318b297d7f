import numpy as np
import pytest
import scipy.linalg

import autotape as at
from autotape.gradients.jacobian import forward_jacobian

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


def test_applies_to_jacobians(check):
    check(lambda x: derivative(masked_root, x, method="jacobian"), [X], np.diag([0, 0, 0.25]))


def test_higher_orders_are_unchanged(check):
    check(lambda x: derivative(lambda y: derivative(lambda z: at.sin(z) ** 2, y), x), [0.0], 2.0)


def test_hides_a_true_singularity_but_not_a_reached_one(check):
    def model(x):
        return derivative(lambda y: at.sqrt(y) ** 2, x), derivative(at.sqrt, x)

    check(model, [0.0], (0.0, np.inf))


DATA = np.array([[2.0, 1.0], [np.nan, np.inf]], np.float32)
ONES = np.ones(2, np.float32)
PRODUCTS = [
    lambda data, w: data @ w,
    lambda data, w: w @ data.T,
    lambda data, w: (data[:, None] @ w[:, None])[:, 0, 0],
    lambda data, w: at.einsum("ij,j->i", data, w),
    lambda data, w: at.vmap(lambda row: at.dot(row, w))(data),
    lambda data, w: at.nn.conv1d(data[..., None], w[:, None, None])[:, 0, 0],
    lambda data, w: at.nn.conv_transpose1d(data[:, None], w[None, None])[:, 0, 0],
    lambda data, w: at.correlate(data.ravel(), w)[::2],
]


def forward_mode(f, x):
    with at.Tape(nan_safe=True) as tape:
        tape.watch(x)
        y = f(x)
    return forward_jacobian(tape._recording, [y], [x], tape._options)[0][0]


def test_unreached_row_of_a_product(check):
    def model(data, w):
        return [derivative(lambda w, f=f: f(data, w)[0], w) for f in PRODUCTS]

    check(model, [DATA, ONES], [DATA[0]] * len(PRODUCTS))


def test_only_reached_elements_of_a_product_are_not_finite(check):
    def model(data, w):
        return derivative(lambda w: at.trace(data @ w), w)

    check(model, [DATA, np.ones((2, 2), np.float32)], DATA.T)


def test_jacobian_of_a_product_in_both_directions(check):
    def model(data, w):
        def product(w):
            return data @ w

        return derivative(product, w, method="jacobian"), forward_mode(product, w)

    data = np.array([[2.0, np.inf], [np.nan, 3.0]], np.float32)
    check(model, [data, ONES], (data, data))


def test_zero_tangent_stays_zero(check):
    check(lambda x: forward_mode(at.sqrt, x), [X[1:]], np.diag([np.inf, 0.25]))


def test_second_derivative_of_a_product(check):
    def model(data, w):
        def slope(w):
            return derivative(lambda v: (data @ v)[0] ** 2, w)

        return derivative(slope, w, method="jacobian"), forward_mode(slope, w)

    # At zero the incoming gradient of the good row is 0 too.
    check(model, [DATA, 0 * ONES], (2 * np.outer(DATA[0], DATA[0]),) * 2)


GOOD = np.array([[2.0, 1.0], [1.0, 3.0]])
OF_MATRICES = [
    lambda xp, a: xp.linalg.cholesky(a),
    lambda xp, a: xp.linalg.inv(a),
    lambda xp, a: xp.linalg.solve(a, ONES),
    lambda xp, a: xp.linalg.det(a),
    lambda xp, a: xp.linalg.slogdet(a)[1],
    lambda xp, a: xp.linalg.pinv(a),
    lambda xp, a: xp.linalg.eigvalsh(a),
    lambda xp, a: xp.linalg.eigh(a)[1] ** 2 * xp.linalg.svd(a)[1][..., None],
    lambda xp, a: xp.abs(xp.linalg.eigvals(a)),
    lambda xp, a: xp.linalg.qr(a[..., :1], "complete")[1] ** 2,
    lambda xp, a: xp.linalg.matrix_norm(a),
    lambda xp, a: (scipy if xp is np else at).linalg.expm(a / 8),
    lambda xp, a: (scipy if xp is np else at).linalg.solve_triangular(a, ONES),
]


@pytest.mark.parametrize(
    ("wrap", "count"), [(lambda f: f, None), (at.vmap, 3)], ids=["stack", "vmap"]
)
def test_unreached_matrix_that_shares_a_parameter(check, wrap, count):
    def model(stack, x):
        return [
            derivative(lambda x, f=f: wrap(lambda a: f(at, a + x * GOOD))(stack)[0].sum(), x)
            for f in OF_MATRICES[:count]
        ]

    expected = [
        (f(np, GOOD * 1.0001) - f(np, GOOD * 0.9999)).sum() / 2e-4 for f in OF_MATRICES[:count]
    ]
    check(model, [np.stack([GOOD, GOOD * np.nan]).astype(np.float32), 0.0], expected, rtol=1e-4)


def test_reached_bad_matrix_and_unreached_right_hand_side(check):
    def model(data, x):
        return (
            derivative(lambda x: at.linalg.cholesky(-x * GOOD)[0, 0], x),
            derivative(lambda x: at.linalg.solve(x * GOOD, data.T)[0, 0], x),
        )

    check(model, [DATA, 1.0], (np.nan, -np.linalg.solve(GOOD, DATA[0])[0]))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: at.nn.softmax(x, axis=-1),
        lambda x: at.nn.log_softmax(x, axis=-1),
        lambda x: at.special.logsumexp(x, axis=-1),
        lambda x: at.nn.standardize(x, axis=-1),
        lambda x: at.prod(x, axis=-1),
        lambda x: at.cumprod(x, axis=-1),
        lambda x: at.var(x, axis=-1),
        lambda x: at.std(x, axis=-1),
    ],
)
def test_unreached_row_of_an_op_along_an_axis(f):
    rows = np.array([[1.0, 2.0, 4.0], [np.nan, 1.0, np.inf]], np.float32)
    first_row = lambda x: at.sum(f(x)[0] ** 3)  # noqa: E731
    gradient = at.grad(first_row, nan_safe=True)(rows)
    np.testing.assert_array_equal(gradient[1], 0)
    np.testing.assert_allclose(gradient[0], at.grad(first_row)(rows[:1])[0], rtol=1e-5)
