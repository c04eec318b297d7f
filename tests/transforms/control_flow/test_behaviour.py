"""State, rules, identities and errors in control flow."""

import numpy as np
import pytest

import autotape as at
from autotape import errors

X = np.array([1.0, 2.0, 3.0], np.float32)


@pytest.fixture(params=at.testing.MODES)
def run(request):
    return lambda model, *inputs: at.testing.run_model(model, inputs, request.param)


@pytest.mark.parametrize("run", ["eager", "deferred", "traced"], indirect=True)
def test_variables_are_assigned_in_order_and_every_read_contributes(run):
    v, taken = at.Variable(1.0), at.Variable(0)

    def step(total, x):
        v.assign_add(1.0)
        at.cond(x > 1, lambda: taken.assign_add(1), lambda: taken)
        return total + v * v * x, None

    def model(xs):
        with at.Tape() as tape:
            total, _ = at.scan(step, 0.0, xs)
        return total, tape.gradient(total, v), v.read(), taken.read()

    assert run(model, X) == (4 + 18 + 48, 4 + 12 + 24, 4, 2)


def test_draws_in_a_loop_follow_the_stream(run):
    rng, twin = at.random.default_rng(0), at.random.default_rng(0)
    draws = run(lambda: at.scan(lambda c, _: (c, rng.normal(size=())), None, length=3)[1])
    np.testing.assert_allclose(draws, [twin.normal(size=()).item() for _ in range(3)], 1e-6)


def test_bodies_use_the_tapes_registry(run):
    registry = at.GradientRegistry(at.default_registry)
    registry.register("Neg", lambda op: lambda g: 3.0 * g)

    def model(x):
        with at.Tape(registry=registry) as tape:
            tape.watch(x)
            y = at.cond(x > 0, at.negative, at.sin, x)
            y = at.scan(lambda c, _: (-c, None), y, length=2)[0]
            y = at.while_loop(lambda c: c < 0, at.negative, y, max_steps=4)
        return tape.gradient(y, x)

    assert run(model, 1.0) == 3**4


def test_carried_value_is_not_the_tensor_that_it_started_as(run):
    def model(x):
        def slope(carry):
            with at.Tape() as tape:
                tape.watch(carry)
                y = carry * x
            return tape.gradient(y, carry)

        scanned = at.scan(lambda c, _: (slope(c), None), x, length=1)[0]
        return scanned, at.while_loop(lambda c: c > 0, slope, x, max_steps=1, throw=False)

    assert run(model, 3.0) == (3, 3)


@pytest.mark.parametrize(
    "xs, expected", [([-1, 4], -1 + 1), ([-1, -2], -3), ([[-1, 4], [-2, -3]], -6 + 1)]
)
def test_branch_that_an_element_skips_gives_a_shared_input_no_nan(run, xs, expected):
    def model(xs, w):
        def f(x, w):
            return at.cond(x > 0, lambda: at.sqrt(x * w), lambda: x * w)

        for _ in range(xs.ndim):
            f = at.vmap(f, (0, None))
        return at.grad(lambda w: at.sum(f(xs, w)))(w)

    assert run(model, np.float32(xs), 1.0) == expected


def test_skipped_pairs_of_two_batches_give_no_nan(run):
    def total(xs, ys):
        def row(x):
            return at.vmap(lambda y: at.cond(x > y, lambda: at.log(x - y), lambda: x * 0))(ys)

        return at.sum(at.vmap(row)(xs))

    def model(xs, ys):
        return at.grad(total, (0, 1))(xs, ys), at.hessian(total)(xs, ys)

    first, second = run(model, np.float32([1, 3]), np.float32([3, -1]))
    np.testing.assert_allclose(first, [[1 / 2, 1 / 4], [0, -3 / 4]])
    np.testing.assert_allclose(second, np.diag([-1 / 4, -1 / 16]))


@pytest.mark.parametrize("run", ["eager", "deferred", "traced"], indirect=True)
def test_skipped_branch_gives_a_weakly_typed_input_no_nan(run):
    def model(xs):
        with at.Tape() as tape:
            tape.watch(w := at.multiply(-1.0, 1.0))
            y = at.vmap(lambda x: at.cond(x > 5, lambda: at.sqrt(w) * x, lambda: w * x))(xs)
        return tape.gradient(y, w)

    assert run(model, X) == 6


def test_loop_lengths(run):
    def doubled(x, **bound):
        return at.while_loop(lambda v: v < 10, lambda v: v * 2, x, **bound)

    def model(x, xs):
        empty = at.grad(lambda x: at.scan(lambda c, y: (c * y, y), x, xs[:0])[0])(x)
        return (
            doubled(x),
            doubled(x, max_steps=2, throw=False),
            doubled(20 * x),
            empty,
            at.vmap(doubled)(xs),
        )

    np.testing.assert_equal(run(model, 1.0, X), (16, 4, 20, 1, [16, 16, 12]))


def test_traced_while_loop_asks_for_a_bound_only_when_differentiated():
    doubled = at.function(lambda x: at.while_loop(lambda v: v < 10, lambda v: v * 2, x))
    assert at.grad(lambda x: x * at.stop_gradient(doubled(x)))(1.0).item() == 16
    with pytest.raises(errors.UnimplementedError, match="max_steps"):
        at.grad(doubled)(1.0)


@pytest.mark.parametrize(
    "model, message",
    [
        (lambda x: at.cond(x > 0, at.sin, at.cos, x), "scalar predicate"),
        (lambda x: at.scan(lambda c, y: (x, y), 0.0, x), "same structure, shapes and dtypes"),
        (lambda x: at.scan(lambda c, y: c, 0.0, x), "must return a pair"),
        (lambda x: at.scan(lambda c, y: (c, y), 0.0, (x, x[:2])), "one first size"),
        (lambda x: at.while_loop(lambda v: v[0] < 2, lambda v: v[1:], x), "same structure"),
    ],
)
def test_misuse(run, model, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        run(model, X)


def test_traced_branches_must_agree():
    with pytest.raises(errors.InvalidArgumentError, match="cond's branches"):
        at.function(lambda x: at.cond(x[0] > 0, lambda: x, lambda: x[:2]))(X)


def test_each_result_of_a_loop_is_a_tensor_of_its_own(run):
    def model(x):
        with at.Tape() as tape:
            tape.watch(x)
            last, ys = at.scan(lambda c, _: (c * x,) * 2, x, length=2)
            unchanged = at.while_loop(lambda v: v < 0, at.sin, x, max_steps=1)
            y = last + at.sum(ys) + unchanged * x
        return tape.gradient(y, [x, last, unchanged])

    assert run(model, 2.0) == [12 + 16 + 4, 1, 2]


@pytest.mark.parametrize("wrap", [lambda f: f, at.function, lambda f: at.function(at.grad(f))])
def test_an_unfinished_while_loop_is_an_error(wrap):
    f = wrap(lambda x: at.while_loop(lambda v: v < 10, lambda v: 2 * v, x, max_steps=4))
    assert f(1.0) == 16  # It ends on the last step.
    with pytest.raises(errors.FailedPreconditionError, match="throw=False"):
        f(0.125).item()


def test_a_loop_in_a_branch_that_no_element_takes_need_not_finish():
    def f(x):
        grow = lambda: at.while_loop(lambda v: v < 4, lambda v: 2 * v, x, max_steps=3)  # noqa: E731
        return at.cond(x > 0, grow, lambda: x)

    f = at.function(at.vmap(f))
    assert [f(at.asarray([x, -2.0])).tolist() for x in (1.0, -1.0)] == [[4, -2], [-1, -2]]


def test_a_huge_bound_costs_nothing_unless_it_is_differentiated():
    f = at.function(lambda x: at.while_loop(lambda v: v < 9, lambda v: 2 * v, x, max_steps=10**9))
    assert f(1.0) == 16
    with pytest.raises(errors.InvalidArgumentError, match="Lower max_steps"):
        at.grad(f)(1.0)
