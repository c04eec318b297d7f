import numpy as np
import pytest
import scipy.special

from benchmarks.gradbench.functions import python_branch
from benchmarks.gradbench.steps import PROBLEMS, make_step
from benchmarks.measure import check_agreement

TINY = {
    "gmm": {"dimensions": 3, "components": 2, "points": 4},
    "lstm": {"layers": 2, "characters": 3, "bits": 2},
    "ba": {"cameras": 2, "points": 1, "observations": 2},
    "ht": {"vertices": 4, "points": 2, "fingers": 1},
    "kmeans": {"clusters": 2, "points": 6, "dimensions": 2},
    "lse": {"size": 4},
    "llsq": {"points": 5, "terms": 3},
    "ode": {"size": 4, "steps": 2},
}
STEP = 1e-4


class FiniteDifferences:
    """The problems' functions in NumPy, with central differences for derivatives."""

    sigmoid = staticmethod(scipy.special.expit)
    logsumexp = staticmethod(scipy.special.logsumexp)
    detached_copy = staticmethod(np.copy)
    branch = staticmethod(python_branch)

    def __getattr__(self, name):
        return getattr(np, name)

    def set_item(self, x, index, value):
        x[index] = value
        return x

    def value_and_jacobian(self, f, *sources):
        columns = []
        for i, x in enumerate(sources):
            for nudge in STEP * np.eye(x.size).reshape(x.size, *x.shape):
                up, down = (f(*sources[:i], x + d, *sources[i + 1 :]) for d in (nudge, -nudge))
                columns.append((up - down) / (2 * STEP))
        return f(*sources), np.stack(columns, -1)

    def value_and_grad(self, f, *sources):
        value, flat = self.value_and_jacobian(f, *sources)
        parts = np.split(flat, np.cumsum([x.size for x in sources[:-1]], dtype=int))
        return value, [part.reshape(x.shape) for part, x in zip(parts, sources, strict=True)]

    def hvp(self, f, x, v):
        up, down = (self.value_and_grad(f, x + d * v)[1][0] for d in (STEP, -STEP))
        return (up - down) / (2 * STEP)


def check(name, engine):
    problem = PROBLEMS[name](**TINY[name])
    expected = problem.derive(FiniteDifferences(), *problem.inputs)
    got = make_step(name, engine, **TINY[name])(0)
    assert got.keys() == expected.keys()
    assert all(np.any(value) and value.dtype == np.float64 for value in got.values())
    check_agreement(engine, got, expected, tolerance=1e-6)


@pytest.mark.parametrize("name", PROBLEMS)
def test_autotape_matches_finite_differences(name):
    check(name, "autotape")


@pytest.mark.parametrize("name", ["ba", "kmeans"])  # Between them, every kind of derivative
def test_jit_matches_finite_differences(name):
    check(name, "jax.jit")
