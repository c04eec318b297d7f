import threading
import warnings

import jax
import numpy as np
import pytest

import autotape as at
from autotape.backends import recurring
from autotape.ir.caches import Cache
from tests.lines import line


@pytest.fixture(autouse=True)
def not_yet_warned(monkeypatch):
    monkeypatch.setattr(recurring, "warned", threading.Event())
    monkeypatch.setattr(recurring, "_last", Cache("a test's", 8))
    monkeypatch.setattr(recurring, "CHANGES_BEFORE_WARNING", 3)


@pytest.mark.parametrize("mode", ["deferred", "compiled"])
def test_shape_that_keeps_changing_is_named_once_at_the_users_line(mode):
    sort = at.define_op("AlwaysCompiled", lambda x: jax.lax.top_k(x, len(x))[0])
    with at.execution_mode(mode), pytest.warns(RuntimeWarning) as seen:
        for size in range(2, 10):
            sort(np.ones(size, np.float32)).numpy()  # read
    (warning,) = seen
    assert f"{warning.filename}:{warning.lineno}" == line("read")
    assert "input 0 of AlwaysCompiled changed from float32[4] to float32[5]" in str(warning.message)


def test_a_few_shapes_in_turn_give_no_warning():
    with at.execution_mode("compiled"), warnings.catch_warnings(action="error"):
        for step in range(30):
            assert at.sum(at.ones(71 + step % 3) * 2.0).item() == 2 * (71 + step % 3)


def test_run_model_is_expected_to_compile_for_each_shape():
    with warnings.catch_warnings(action="error"):
        for size in range(81, 87):
            assert at.testing.run_model(at.sum, [np.ones(size)], "deferred") == size
