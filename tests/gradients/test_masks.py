"""Expected gradients are those of the same function written without its masked elements."""

import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp

X = np.array([-1.0, 0.0, 4.0], np.float32)
LAST = np.array([0.0, 0.0, 1.0], np.float32)
GAPS = np.array([np.nan, np.inf, 3.0], np.float32)
ROWS = np.array([[np.nan, 1.0, 1.0], [np.inf, 1.0, 1.0], [1.0, 2.0, 3.0]], np.float32)


def with_write(x):
    return at.sqrt(x).at[:2].set(1.0).sum()


def in_a_scan(x):
    return at.scan(lambda total, v: (total + at.where(v > 0, at.sqrt(v), 0), None), 0.0, x)[0]


def through_a_convolution(x):
    image = at.asarray([np.nan, 1.0, 2.0, 3.0])[None, :, None]
    return at.nn.conv1d(image, x[:, None, None])[0, 1, 0]


@at.custom_gradient
def root(x):
    y = at.sqrt(x)
    return y, lambda g: g / (2 * y)


MASKED = {
    "where": (lambda x: at.where(x > 0, at.sqrt(x), 0).sum(), LAST / 4),
    "slice": (lambda x: at.sqrt(x)[2:].sum(), LAST / 4),
    "gather": (lambda x: at.log(x)[np.array([2, 2])].sum(), LAST / 2),
    "write": (with_write, LAST / 4),
    "constant": (lambda x: (LAST * at.sqrt(x)).sum(), LAST / 4),
    "number": (lambda x: (x + 0 * at.sqrt(x)).sum(), [1, 1, 1]),
    "constant inside": (lambda x: at.sqrt(LAST * x).sum(), LAST / 4),
    "maximum": (lambda x: at.maximum(at.log(x * x), 0.5).sum(), LAST / 2),
    "relu": (lambda x: at.nn.relu(at.log(x * x) - 1).sum(), LAST / 2),
    "max": (lambda x: at.log(x * x).max(), LAST / 2),
    "median": (lambda x: at.median((x + 1) / at.asarray([1.0, 0.0, 4.0])), LAST / 4),
    "nansum": (lambda x: at.nansum(at.sqrt(x - 3)), LAST / 2),
    "triangle": (lambda x: at.triu(1 / (x - x[:, None]), 2).sum(), [0.04, 0, -0.04]),
    "missing data": (lambda x: at.where(LAST > 0, (x - GAPS) ** 2, 0).sum(), 2 * LAST),
    "shared factor": (lambda x: (x.sum() * GAPS)[2], [3, 3, 3]),
    "product": (lambda x: at.sin(ROWS @ x)[2], np.cos(11) * ROWS[2]),
    "einsum": (lambda x: at.einsum("ij,j->i", ROWS, x)[2], ROWS[2]),
    "convolution": (through_a_convolution, [1, 2, 3]),
    "norm": (lambda x: at.linalg.norm(ROWS * x, axis=1)[2], np.array([-1, 0, 36]) / 145**0.5),
    "two masks": (lambda x: (lambda y: y[2] + y[2:].sum())(at.sqrt(x)), LAST / 2),
    "function inside": (lambda x: at.function(at.sqrt)(x)[2], LAST / 4),
    "function outside": (lambda x: at.function(lambda y: y[2])(at.sqrt(x)), LAST / 4),
    "checkpoint": (lambda x: at.checkpoint(lambda y: at.sqrt(y)[1:])(x)[1], LAST / 4),
    "vmap": (lambda x: at.vmap(at.sqrt)(x)[2], LAST / 4),
    "scan": (in_a_scan, LAST / 4),
    "custom": (lambda x: at.where(False, root(x[0]), x[2]), LAST),
}
# The slope at x[1] is 1, but the chain rule meets 0 times inf, so a finite result would be wrong.
SINGULAR = {
    "no mask": lambda x: (at.sqrt(abs(x) + x) ** 2).sum(),
    "mask after": lambda x: (at.sqrt(x) ** 2)[1],
    "mask between": lambda x: at.sqrt(x)[1] ** 2,
    "selected": lambda x: at.where(x >= 0, at.exp(at.log(x)), 0).sum(),
    "product": lambda x: (lambda y: y @ y)(at.sqrt(x)[1:]),
    "function inside": lambda x: at.function(at.sqrt)(x)[1] ** 2,
    "function outside": lambda x: at.function(lambda y: y[1] ** 2)(at.sqrt(x)),
    "cube": lambda x: at.cbrt(x**3)[1],
}


def forward(f):
    return lambda x: at.stack(
        [at.jvp(f, (x,), (direction,))[1] for direction in np.eye(3, dtype="f")]
    )


WAYS = {"tape": at.grad, "traced": lambda f: at.function(at.grad(f)), "forward": forward}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", MASKED)
def test_a_masked_element_passes_zero(name, way):
    f, expected = MASKED[name]
    np.testing.assert_allclose(WAYS[way](f)(at.asarray(X)).numpy(), expected, 1e-5, 1e-30)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", SINGULAR)
def test_a_zero_slope_does_not_hide_a_singularity(name, way):
    slope = WAYS[way](SINGULAR[name])(at.asarray(X))[1].item()
    assert not np.isfinite(slope)


def running_norm(v):
    return at.scan(lambda r, v: (at.sqrt(r**2 + v), r), at.zeros(()), v)[1][2]


def running_norm_in_a_while_loop(v):
    def step(state):
        return state[0] + 1, at.sqrt(state[1] ** 2 + v[state[0]])

    start = at.asarray(0), at.zeros(())
    return at.while_loop(lambda state: state[0] < 2, step, start, max_steps=3)[1][None][0]


@pytest.mark.parametrize("f", [running_norm, running_norm_in_a_while_loop])
def test_a_zero_slope_in_a_traced_loops_carry_is_no_mask(f):
    v = at.asarray([0.0, 4.0, 1.0])
    slopes = at.vjp(at.function(f), v)[1](at.asarray(0.5) * 2)[0].numpy()
    assert not np.isfinite(slopes[0])  # It is 1/4, but the chain rule meets 0 times inf.
    np.testing.assert_allclose(slopes[1:], [0.25, 0], 1e-5)


def test_nor_is_it_in_forward_mode():
    def identity(k):
        start = at.ones(()), at.zeros(())
        return at.scan(lambda s, _: ((k**3, at.cbrt(s[0])), None), start, length=2)[0][1]

    zero = at.zeros(())
    assert not np.isfinite(at.jvp(at.function(identity), (zero,), (zero + 1,))[1].item())


def test_a_mask_holds_over_the_steps_of_a_traced_loop():
    @at.function
    def root(x):
        return at.scan(lambda y, _: (at.sqrt(y), None), x, length=2)[0][2]

    np.testing.assert_allclose(at.grad(root)(at.asarray(X)).numpy(), LAST / 4**1.75, 1e-5)


def test_in_every_mode(check):
    f, expected = MASKED["missing data"]
    check(at.grad(lambda x: f(x) + with_write(x)), [X], expected + LAST / 4)


def test_templates_give_the_same_as_rules():
    for name in "where", "write", "product", "constant inside":
        for _ in range(10):
            f, expected = MASKED[name]
            np.testing.assert_allclose(at.grad(f)(at.asarray(X)).numpy(), expected, 1e-5)
    for _ in range(10):
        assert np.isnan(at.grad(SINGULAR["mask between"])(at.asarray(X))[1].item())


def test_the_zeros_of_a_seed_are_masks():
    x = at.asarray([0.0, 4.0])
    assert at.vjp(at.sqrt, x)[1](at.asarray([0.0, 1.0]))[0].tolist() == [0, 0.25]
    assert at.jvp(at.sqrt, (x,), (at.asarray([0.0, 1.0]),))[1].tolist() == [0, 0.25]
    assert at.jacobian(at.sqrt)(x).tolist() == [[np.inf, 0], [0, 0.25]]


@pytest.mark.parametrize("copies", [1, 2])  # With more results than arguments, it is forward mode.
def test_jacobians_tell_a_constant_zero_from_a_zero_slope(copies):
    def jacobian(f):
        return at.jacobian(lambda x: at.tile(f(x), copies))(at.asarray(X)).numpy()[:3]

    np.testing.assert_array_equal(jacobian(lambda x: LAST * at.sqrt(x)), np.diag(LAST / 4))
    assert np.isnan(jacobian(lambda x: at.cbrt(x**3))[1, 1])


def test_the_zeros_of_a_constant_matrix_mask_a_singular_slope():
    gradient = at.grad(lambda x: LAST @ at.sqrt(abs(x)))(at.asarray(X))
    assert gradient.tolist() == [0, 0, 0.25]


def pair_potential(x):
    r = anp.sqrt((x[:, None] - x) ** 2)
    r[r > 0] = 1 / r[r > 0]
    return anp.triu(r, 1).sum()


def test_second_derivatives_of_a_pair_potential():
    x = np.array([0.0, 2.0])
    np.testing.assert_allclose(at.grad(pair_potential)(x), [0.25, -0.25])
    np.testing.assert_allclose(at.hessian(pair_potential)(x), [[0.25, -0.25], [-0.25, 0.25]])


def test_a_sparse_jacobian():
    jacobian = at.sparse_jacobian(lambda x: at.where(x > 0, at.sqrt(x), x))(at.asarray(X))
    np.testing.assert_array_equal(jacobian.toarray(), np.diag([1, 1, 0.25]))


def test_a_loop_of_scalars():
    def f(x):
        y = anp.zeros(len(x))
        for i in range(len(x)):
            y[i] = anp.sqrt(x[i])
        return y[1:].sum()

    x = np.arange(30.0)
    np.testing.assert_allclose(at.grad(f)(x), [0, *(0.5 / np.sqrt(x[1:]))])


def test_a_compiled_step_is_repaired_when_a_nan_first_appears():
    w = at.Variable(np.ones(3, np.float32))
    with at.execution_mode("compiled"):
        for data, expected in [(X, 2 * X**2 * LAST), (GAPS, 18 * LAST), (X, 2 * X**2 * LAST)]:
            with at.Tape() as tape:
                loss = ((w * data) ** 2)[2]
            np.testing.assert_allclose(tape.gradient(loss, w).numpy(), expected)


def test_a_pass_with_no_mask_stays_pending():
    x = at.asarray(X)
    at.sync()
    before = at.stats().interpreted_ops
    gradient = at.grad(lambda x: (0.5 * at.nn.relu(at.tanh(x) * x)).sum())(x)
    assert at.stats().interpreted_ops == before
    assert gradient[1].item() == 0


def test_a_trace_has_no_guards_for_slices_that_cover_their_input():
    def count_guards(stop):
        f = at.grad(lambda x: (lambda y: (y[:1] * y[1:stop]).sum())(at.sqrt(x)))
        return at.function(f).trace(X).as_text().count("MaskUnreached")

    assert count_guards(3) == 0 < count_guards(2)


def test_guards_do_not_make_a_users_rule_nonlinear():
    @at.custom_gradient
    def cube(x):
        return x**3, lambda g: 3 * x * x * g

    x, v = at.asarray([1.0, 2.0]), at.asarray([0.0, 1.0])
    assert at.jvp(lambda x: at.jvp(cube, x, v)[1], x, v)[1].tolist() == [0, 12]


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_stand_in_for_a_gradient_is_no_mask(wrap):
    @at.custom_gradient
    def root(x):
        return at.sqrt(x), lambda g: at.vjp(at.sqrt, x)[1](g)[0]

    slopes = wrap(lambda x: at.jvp(root, x, at.ones(2))[1])
    assert slopes(at.asarray([0.0, 4.0])).tolist() == [np.inf, 0.25]
