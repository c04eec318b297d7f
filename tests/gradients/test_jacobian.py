import numpy as np
import pytest

import autotape as at
from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.gradients import jacobian

A = np.arange(1, 7, dtype=np.float32).reshape(2, 3) / 5
X = np.array([0.3, -0.7, 1.2], np.float32)


def taped(method, f, sources, **options):
    with at.Tape(**options) as tape:
        tape.watch(sources)
        target = f(sources)
    return getattr(tape, method)(target, sources)


def with_rule(rule):
    return at.custom_gradient(lambda x: (x, rule))


def test_nests_on_both_sides(check):
    def f(p):
        return {"product": p[0] @ p[1], "sum": at.sum(p[1])}

    by_matrix = np.einsum("ij,k->ijk", np.eye(2), X)
    expected = {"product": [by_matrix, A], "sum": [None, np.ones(3)]}
    check(lambda a, x: taped("jacobian", f, [a, x]), [A, X], expected)


def test_batch_jacobian(check):
    expected = np.stack([np.diag(np.cos(row)) for row in A])
    check(lambda a: taped("batch_jacobian", at.sin, a), [A], expected)


def test_per_example_gradient(check):
    w = at.Variable(X)
    expected = 2 * (A @ X)[:, None] * A * check.components
    check(lambda a: taped("per_example_gradient", lambda w: (a @ w) ** 2, w), [A], expected)


def test_empty_targets_and_sources(execution):
    assert taped("jacobian", lambda x: x[:0], at.asarray(X)).shape == (0, 3)
    assert taped("jacobian", lambda x: at.sum(x) * A, at.zeros(0)).shape == (2, 3, 0)
    assert taped("batch_jacobian", at.sin, at.zeros((0, 2))).shape == (0, 2, 2)


def test_complex_target_of_a_real_source(check):
    expected = np.diag(1j * np.exp(1j * X))
    check(lambda x: taped("jacobian", lambda x: at.exp(1j * x), x), [X], expected)


@pytest.mark.parametrize(("budget", "passes"), [(2**20, 1), (3 * 28, 3), (1, 7)])
def test_rows_go_in_chunks_that_fit(untraced, monkeypatch, budget, passes):
    monkeypatch.setattr(jacobian, "MAX_CHUNK_BYTES", budget)
    calls, scale = [], np.arange(7, dtype=np.float32)
    f = with_rule(lambda g: calls.append(1) or g * scale)
    np.testing.assert_array_equal(taped("jacobian", f, at.ones(7)).numpy(), np.diag(scale))
    assert len(calls) == passes


@pytest.mark.parametrize("wrap", [lambda f: f, at.checkpoint], ids=["plain", "checkpoint"])
@pytest.mark.parametrize("kind", ["reads", "branches", "stores", "host"])
def test_a_rule_that_cannot_be_batched_is_looped(execution, kind, wrap):
    last = at.Variable(X)
    triple = at.define_host_op("Triple", lambda g: 3 * g, lambda g: g)
    rule = {
        "reads": lambda g: 3 * g.numpy(),
        "branches": lambda g: 3 * g if at.any(g != 0) else None,
        "stores": lambda g: (last.assign(g), 3 * g)[1],
        "host": triple,
    }[kind]
    matrix = np.vstack([A, np.zeros((1, 3), np.float32)])
    result = taped("jacobian", lambda x: matrix @ wrap(with_rule(rule))(x), at.asarray(X))
    np.testing.assert_allclose(result.numpy(), 3 * matrix, rtol=1e-6)


def test_refusals_leave_the_tape_usable_once():
    x, z = at.asarray(A), at.asarray(1j)
    with at.Tape() as tape:
        tape.watch([x, z])
        y, w = at.sum(x, axis=0), z * z
    with pytest.raises(InvalidArgumentError, match="same first axis"):
        tape.batch_jacobian(y, x)
    with pytest.raises(InvalidArgumentError, match="one loss for each example"):
        tape.per_example_gradient(x, x)
    with pytest.raises(InvalidArgumentError, match="holomorphic"):
        tape.jacobian(w, z)
    assert tape.jacobian(y, x).shape == (3, 2, 3)
    with pytest.raises(FailedPreconditionError, match="persistent"):
        tape.jacobian(y, x)


@pytest.mark.parametrize("method", ["gradient", "jacobian"])
@pytest.mark.parametrize(
    ("result", "message"),
    [(lambda g: (g, g), "2 gradients"), (lambda g: g[:2], "shape"), (lambda g: "g", "a str")],
)
def test_a_wrong_rule_is_named_with_its_place(execution, method, result, message):
    registry = at.GradientRegistry(at.default_registry)
    registry.register("Sin", lambda op: result)
    pattern = rf"Sin \(registered at .*test_jacobian.py:\d+\) returned {message}"
    x = at.asarray(X)
    with pytest.raises(InvalidArgumentError, match=pattern):
        taped(method, at.sin, x, registry=registry)
    with pytest.raises(InvalidArgumentError, match=pattern):
        with at.ForwardAccumulator(x, X, registry=registry):
            at.sin(x)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x - at.mean(x, axis=0),
        lambda x: at.nn.softmax(x, axis=0),
        lambda x: x.at[5].add(1e-3 * x[2]),
    ],
)
def test_batch_jacobian_refuses_rows_that_mix(f):
    with pytest.raises(at.errors.InvalidArgumentError, match="rows mix"):
        taped("batch_jacobian", f, at.linspace(0, 1, 14).reshape(7, 2))


def test_batch_jacobian_takes_rows_that_meet_and_cancel():
    def softmax(x):
        powers = at.exp(x - at.max(x))
        return powers / at.sum(powers, 1, keepdims=True)

    x = at.linspace(0, 1, 14).reshape(7, 2)
    expected = [np.diag(p) - np.outer(p, p) for p in softmax(x).numpy()]
    np.testing.assert_allclose(taped("batch_jacobian", softmax, x), expected, atol=1e-6)


@pytest.mark.parametrize(
    "dense",
    [
        at.jacobian(at.sin),
        at.jacobian(lambda x: at.concat([x, x])),
        at.hessian(lambda x: at.sum(x**3)),
    ],
)
def test_a_dense_jacobian_that_cannot_fit_is_refused(dense):
    with pytest.raises(at.errors.ResourceExhaustedError, match="sparse_jacobian"):
        dense(at.ones(2 * 10**6))
