import numpy as np
import pytest

import autotape as at
from autotape.errors import InvalidArgumentError

A = np.arange(1, 7, dtype=np.float32).reshape(2, 3) / 5
X = np.array([0.3, -0.7, 1.2], np.float32)


def test_a_nested_grad_gives_its_argument_a_fresh_identity(check):
    check(at.grad(lambda x: at.grad(lambda y: x * y * y)(x)), [1.0], 4.0)


def test_argnums_aux_and_zeros_for_unconnected_inputs(check):
    f = at.value_and_grad(lambda a, b, c: (a * b * b, {"c": c}), (-1, 1, 0), has_aux=True)
    check(lambda x: f(x, x, X), [2.0], ((8.0, {"c": X}), (np.zeros(3), 8.0, 4.0)))


def test_a_variable_as_an_argument_is_apart_from_its_other_reads(check):
    v = at.Variable(X)
    check(lambda s: at.grad(lambda x: at.sum(x * v) * s)(v), [2.0], 2 * X * check.components)


def test_a_pullback_can_be_reused_mapped_and_differentiated(check):
    def model(x):
        _, pullback = at.vjp(at.sin, x)
        return pullback(x), at.vmap(pullback)(A), at.jvp(pullback, (x,), (2 * x,))[1]

    check(model, [X], ((X * np.cos(X),), (A * np.cos(X),), (2 * X * np.cos(X),)))


@pytest.mark.parametrize("matrix", [A, A.T], ids=["reverse", "forward"])
def test_jacobian_is_the_same_either_way(check, matrix):
    x = X[: matrix.shape[1]]
    f = at.jacobian(lambda p: {"y": at.sin(matrix @ p[0]), "constant": 1.0})
    expected = {"y": [np.cos(matrix @ x)[:, None] * matrix], "constant": [np.zeros_like(x)]}
    check(f, [[x]], expected)


def test_a_tall_jacobian_pulls_back_only_once(execution, monkeypatch):
    monkeypatch.setattr("autotape.gradients.jacobian.MAX_CHUNK_BYTES", 1)
    calls = []
    counted = at.custom_gradient(lambda x: (x, lambda g: calls.append(1) or g))
    np.testing.assert_allclose(at.jacobian(lambda s: counted(s * X))(1.0).numpy(), X)
    assert len(calls) == 1


def test_hessian_and_hvp(check):
    def f(x, s):
        return s * at.sum(x**3)

    def model(x, s):
        return at.hessian(f, (0, 1))(x, s), at.hvp(f, (x, s), (x, 1.0))

    hessian = (np.diag(12 * X), 3 * X**2), (3 * X**2, 0.0)
    check(model, [X, 2.0], (hessian, (15 * X**2, np.sum(3 * X**3))))


def test_empty_jacobians(execution):
    assert at.jacobian(lambda x: at.sum(x) * X)(X[:0]).shape == (3, 0)
    assert at.hessian(lambda x: at.sum(x**3))(X[:0]).shape == (0, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: at.grad(at.sin)(1), "float or complex"),
        (lambda: at.grad(at.sin)(X), "scalar"),
        (lambda: at.grad(at.sin)(1j), "real"),
        (lambda: at.grad(at.sin, 1)(1.0), "argnums"),
        (lambda: at.grad(at.sin, has_aux=True)(1.0), r"\(value, aux\)"),
        (lambda: at.jvp(at.sin, (X,), X), "match"),
        (lambda: at.vjp(at.sin, X)[1](A), "shape"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InvalidArgumentError, match=message):
        call()


def test_every_transform_takes_a_registry():
    registry = at.GradientRegistry(at.default_registry)
    registry.register("Sin", lambda op: lambda g: g * op.inputs[0] ** 2)
    options = {"registry": registry}
    assert at.grad(at.sin, **options)(3.0) == at.value_and_grad(at.sin, **options)(3.0)[1] == 9
    assert at.vjp(at.sin, 3.0, **options)[1](1.0)[0] == at.jacobian(at.sin, **options)(3.0) == 9
    assert at.jvp(at.sin, 3.0, 1.0, **options)[1] == 9
    assert at.hessian(at.sin, **options)(3.0) == at.hvp(at.sin, 3.0, 1.0, **options) == 6
    with pytest.raises(at.errors.InvalidArgumentError, match="GradientRegistry"):
        at.jvp(at.sin, 3.0, 1.0, registry="guided")


def test_every_transform_takes_nan_safe(execution):
    def last(x):
        return at.sqrt(x)[1]

    x, v, safe = at.asarray([0.0, 4.0]), at.asarray([0.0, 1.0]), {"nan_safe": True}
    assert at.grad(last, **safe)(x).tolist() == [0, 0.25]
    assert at.vjp(at.sqrt, x, **safe)[1](v)[0].tolist() == [0, 0.25]
    assert at.jvp(at.sqrt, x, v, **safe)[1].tolist() == [0, 0.25]
    assert np.isnan(at.grad(lambda x: (at.sqrt(x) ** 2).sum())(x)[0].item())
    assert at.grad(lambda x: (at.sqrt(x) ** 2).sum(), **safe)(x).tolist() == [0, 1]
    assert at.jacobian(at.sqrt, **safe)(x).tolist() == [[np.inf, 0], [0, 0.25]]
    tall = at.jacobian(lambda x: at.tile(at.sqrt(x), 2), **safe)(x)
    assert tall.tolist() == [[np.inf, 0], [0, 0.25]] * 2
    assert at.hessian(last, **safe)(x).tolist() == [[0, 0], [0, -1 / 32]]
    assert at.hvp(last, x, v, **safe).tolist() == [0, -1 / 32]
