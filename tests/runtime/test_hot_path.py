"""Holds the hot path to the general path: a program leaves the same log and tapes by either."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from autotape.runtime.hot_path import keys_of
from hypothesis import given, settings, strategies as st

import autotape as at
from autotape.ir.settings import current_settings
from autotape.runtime.state import local

ROW = np.float32([0.5, -1.0, 2.0])
# Each takes two earlier values and a Variable.
STEPS = [
    lambda a, b, w: a + b,
    lambda a, b, w: a * b,
    lambda a, b, w: a * a,
    lambda a, b, w: a / (b * b + 1.0),
    lambda a, b, w: 2.5 - a,
    lambda a, b, w: a * 3,
    lambda a, b, w: 7 * a,
    lambda a, b, w: a * True,
    lambda a, b, w: a + ROW,
    lambda a, b, w: jnp.asarray(ROW) * a,
    lambda a, b, w: a - [1, 2, 3],
    lambda a, b, w: a * w,
    lambda a, b, w: w - b,
    lambda a, b, w: at.tanh(a),
    lambda a, b, w: at.exp(-abs(a)),
    lambda a, b, w: at.floor(a) + b,
    lambda a, b, w: (a > b) * a,
    lambda a, b, w: a[1] * b,
    lambda a, b, w: a[::-1],
    lambda a, b, w: at.sum(a) + b,
    lambda a, b, w: (a @ b) * a,
    lambda a, b, w: a.astype(at.float16).astype(at.float32),
    lambda a, b, w: at.identity_n([a, b])[1] * a,
    lambda a, b, w: at.stop_gradient(a) * b,
    lambda a, b, w: w.assign(a) * b,
]
PROGRAMS = st.lists(
    st.tuples(st.integers(0, len(STEPS) - 1), st.integers(0, 9), st.integers(0, 9)),
    min_size=1,
    max_size=12,
)


@contextlib.contextmanager
def general_path_only():
    """The hot path finds no call in its table, and so hands every op over."""
    at.sync()
    at.asarray(1.0) + 1.0
    with mock.patch.object(local.state.log, "calls", {}):
        yield


@contextlib.contextmanager
def hot_path():
    at.sync()
    at.asarray(1.0) + 1.0
    yield


def described(tensor):
    return tensor._spec, tensor._slot if tensor._value is None else np.ravel(tensor._value).tolist()


def run(program, tapes, path):
    """All that the ops left behind, and how many of them took the general path."""
    x, y, w = at.asarray(jnp.asarray(ROW)), at.asarray(jnp.ones(3)), at.Variable(ROW * 2)
    with path(), contextlib.ExitStack() as stack:
        entered = [stack.enter_context(at.Tape()) for _ in range(tapes)]
        for tape, watched in zip(entered, ([x], [x, y]), strict=False):
            tape.watch(watched)
        values, general = [x, y], local.state.general_calls
        for step, a, b in program:
            values.append(STEPS[step](values[a % len(values)], values[b % len(values)], w))
        log, general = local.state.log, local.state.general_calls - general
        left = {
            "steps": list(log.steps),
            "inputs": [np.ravel(value).tolist() for value in log.inputs],
            "live": sorted(tensor._slot for tensor in log.live_tensors()),
            "results": [(*described(v), [t.should_record(v) for t in entered]) for v in values],
            "nodes": [keys_of(tape._recording.live_nodes()) for tape in entered],
            "saved": [
                [*map(described, node.saved)] for t in entered for node in t._recording.live_nodes()
            ],
        }
    values.clear()  # Nothing needs to be computed.
    w.destroy()
    return left, general


@pytest.fixture(autouse=True)
def deferred():
    with at.execution_mode("deferred"):
        yield


@pytest.mark.parametrize("tapes", [0, 1, 2])
@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(PROGRAMS)
def test_both_paths_leave_the_same_log_and_tapes(tapes, program):
    expected, all_ops = run(program, tapes, general_path_only)
    actual, general_ops = run(program, tapes, hot_path)
    assert actual == expected
    assert general_ops == sum(step[0].op.name == "IdentityN" for step in actual["steps"] if step)
    assert all_ops > general_ops


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.enable_x64(True),
        lambda: jax.default_device(jax.devices()[-1]),
        lambda: jax.default_matmul_precision("highest"),
        lambda: jax.numpy_dtype_promotion("strict"),
        lambda: jax.numpy_rank_promotion("warn"),
    ],
)
def test_hot_path_does_not_reuse_a_call_under_other_settings(setting):
    x = at.ones((2, 2))
    for _ in range(2):
        x @ x
    with setting():
        x @ x
        assert local.state.log.steps[-1][0].settings is current_settings()
