"""Which of the two cores runs, and that they have one interface."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import autotape as at
from autotape import core
from autotape.core import reference

NATIVE_ONLY = pytest.mark.skipif(not core.IS_NATIVE, reason="The core is not compiled.")
PROGRAM = """
import autotape as at, autotape.core
print(at.stats().native, autotape.core.sweep.__module__, at.grad(lambda x: x * x)(3.0).item())
"""
BY_THE_REFERENCE = ["0", "autotape.core.reference.reverse", "6.0"]


def output(folder, **environment):
    command, environment = [sys.executable, "-c", PROGRAM], os.environ | environment
    environment.pop("PYTHONPATH", None)
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).split()


def test_the_reference_runs_when_it_is_asked_for():
    assert output(Path(at.__file__).parents[1], AUTOTAPE_NATIVE="0") == BY_THE_REFERENCE


@NATIVE_ONLY
def test_an_edited_source_is_not_hidden_by_its_old_build(tmp_path):
    shutil.copytree(Path(at.__file__).parent, tmp_path / "autotape")
    assert output(tmp_path) == ["1", "autotape.core._native", "6.0"]
    with open(tmp_path / "autotape/core/native/steps.pxi", "a") as source:
        source.write("# An edit\n")
    assert output(tmp_path) == BY_THE_REFERENCE


@NATIVE_ONLY
def test_both_cores_export_the_same_names():
    assert sorted(reference.__all__) == sorted(core._native.__all__)


@NATIVE_ONLY
def test_the_reference_documents_every_hook():
    hooks = {name for name in dir(core.hooks) if not name.startswith("_")}
    assert hooks == inspect.get_annotations(reference.Hooks).keys()
