import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape import core
from autotape.gradients import backward

X = np.float32([[0.3, -0.7, 1.2], [0.5, 0.1, -0.4]])
cube = at.define_op("StretchCube")(lambda x: x**3)
at.default_registry.register("StretchCube", lambda op: lambda g: 3 * op.inputs[0] ** 2 * g)


@at.custom_gradient
def custom_cube(x):
    return x**3, lambda g: 3 * x * x * g


@at.custom_gradient
def reading_cube(x):
    return x**3, lambda g: 3 * x * x * at.asarray(g.numpy())


def model(xp, cubed, x, w, unused):
    h, rows = x[0] * 1.0, []
    for t in range(6):
        values, _ = xp.linalg.eigh(xp.diag(h) + xp.diag(xp.arange(3.0)) * 9)
        h = xp.sin(cubed(h * w + x[t % 2]) + xp.floor(h)) * w + values / 50
        rows.append(h * xp.cos(xp.sin(unused)).sum())
    return xp.sum(xp.stack(rows) ** 2), rows[2]


@pytest.fixture(autouse=True)
def deferred():
    with at.execution_mode("deferred"):
        yield


@pytest.mark.parametrize("cubed", [cube, custom_cube, reading_cube, at.function(cube)])
def test_gradients_match_jax_on_every_repeat(cubed):
    expected = jax.grad(lambda x, w: model(jnp, lambda v: v**3, x, w, X)[0], (0, 1))(X, X[1])
    x, w, unused = at.Variable(X), at.Variable(X[1]), at.Variable(X)
    for _ in range(3):
        with at.Tape(persistent=True) as tape:
            loss, row = model(at, cubed, x, w, unused)
        *gradients, of_row = tape.gradient(loss, [x, w, row])
        for got, want in zip(gradients, expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(of_row, 2 * row.numpy(), rtol=1e-5)
        assert tape.gradient(row, at.Variable(1.0)) is None


def test_half_precision_sums_stay_wide_across_a_users_rule():
    w = at.Variable(at.ones((), at.bfloat16))
    with at.Tape() as tape:
        total = at.zeros((), at.bfloat16)
        for _ in range(512):
            total = at.custom_gradient(lambda x: (x, lambda g: g))((total + w) * 1 * 1)
    assert tape.gradient(total, w).item() == 512


@pytest.mark.skipif(not at.stats().native, reason="The reference has no templates.")
def test_only_the_users_rule_runs_in_python(monkeypatch):
    ran, differentiate = [], backward.differentiate
    monkeypatch.setattr(
        backward,
        "differentiate",
        lambda plan, *rest: ran.append(plan.name) or differentiate(plan, *rest),
    )

    def f(x):
        for trip in range(100):
            x = cube(x) if trip == 50 else x * 1.0
        return x

    for _ in range(core.hooks.runs_before_tracing + 1):
        at.grad(f)(2.0)
    ran.clear()
    assert at.grad(f)(2.0).item() == 12 and ran == ["StretchCube"]
