import numpy as np
import pytest

import autotape as at

X = np.float32([0.3, -0.7, 1.2])
runs = []
counted = at.define_host_op("CountedSine", lambda x: runs.append(1) or np.sin(x), lambda x: x)
at.default_registry.register("CountedSine", lambda op: lambda g: g * at.cos(op.inputs[0]))


@pytest.mark.parametrize("reads_between", [False, True])
def test_a_tape_around_a_function_runs_its_forward_pass_once(execution, reads_between):
    w, f = at.Variable(X), at.function(lambda x: at.sum(counted(x) ** 2))
    for _ in range(2):
        runs.clear()
        with at.Tape() as tape:
            y = f(w * 1.0)
        if reads_between:
            y.item()
        np.testing.assert_allclose(tape.gradient(y, w), np.sin(2 * X), rtol=1e-5)
        assert len(runs) == 1


def test_it_runs_no_more_ops_than_a_plain_tape():
    def deep(x):
        for _ in range(50):
            x = at.sin(x)
        return at.sum(x)

    counts = []
    for f in (deep, at.function(deep)):
        before = at.stats().interpreted_ops
        at.testing.run_model(at.value_and_grad(f), [X], "interpreted")
        counts.append(at.stats().interpreted_ops - before)
    assert 150 <= counts[1] <= counts[0] + 5


def test_a_second_derivative_goes_through_what_was_kept(execution):
    x, f = at.Variable(X), at.function(lambda x: at.sum(at.exp(at.sin(x))))
    with at.Tape(persistent=True) as tape:
        y = f(x)
        slope = tape.gradient(y, x)
    curvature = np.exp(np.sin(X)) * (np.cos(X) ** 2 - np.sin(X))
    np.testing.assert_allclose(tape.gradient(slope, x), curvature, rtol=1e-5)
