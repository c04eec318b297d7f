"""Holds the compiled core to the reference, which runs the same programs in a child process."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from autotape import core
from autotape.gradients import backward
from tests.core.programs import SEEDS, Run, new_registry, shapes_for

pytestmark = pytest.mark.skipif(not core.IS_NATIVE, reason="The core is not compiled.")


@pytest.fixture(scope="module")
def reference():
    command = [sys.executable, "-m", "tests.core.programs"]
    environment = os.environ | {"AUTOTAPE_NATIVE": "0"}
    root = Path(__file__).parents[2]
    return pickle.loads(subprocess.check_output(command, cwd=root, env=environment))


def assert_same(actual, expected, has_templates):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        if isinstance(wanted, np.ndarray | np.generic):
            # Sums may be added in another order, and float16 may then round the other way.
            scale = max(1e-3, np.abs(wanted).max())
            np.testing.assert_allclose(
                actual[name], wanted, rtol=0, atol=1e-3 * scale, err_msg=name, strict=True
            )
        elif not (has_templates and name.endswith("after rules")):
            assert actual[name] == wanted, name


@pytest.mark.parametrize("seed", SEEDS)
def test_cold_rules_give_what_the_reference_gives(reference, seed, monkeypatch):
    monkeypatch.setattr(core.hooks, "runs_before_tracing", 10**6)
    registry = new_registry()
    for shape in shapes_for(seed):
        assert_same(Run(seed, shape, registry).outcome(), reference[seed, shape], False)


@pytest.mark.parametrize("seed", SEEDS)
def test_rules_that_become_templates_give_what_the_reference_gives(reference, seed, monkeypatch):
    monkeypatch.setattr(core.hooks, "runs_before_tracing", 1)
    registry = new_registry()
    for shape in shapes_for(seed):
        for _ in range(3):  # Each rule is run, then traced, and then only replayed.
            assert_same(Run(seed, shape, registry).outcome(), reference[seed, shape], True)


def test_warm_programs_do_replay_templates(monkeypatch):
    traced, template = [], backward.BackwardPass.template
    monkeypatch.setattr(core.hooks, "runs_before_tracing", 1)
    monkeypatch.setattr(
        backward.BackwardPass,
        "template",
        lambda *args: traced.append(template(*args)) or traced[-1],
    )
    registry, counts = new_registry(), []
    for _ in range(3):
        Run(0, (3, 4), registry).outcome()
        counts.append(len(traced))
    assert counts[0] < counts[1] == counts[2] and all(traced)
