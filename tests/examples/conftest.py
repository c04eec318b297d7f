import importlib
import pathlib

import pytest


@pytest.fixture
def load_example(monkeypatch):
    """Imports an example by name, with its neighbours in reach, as when it is run."""
    monkeypatch.syspath_prepend(pathlib.Path(__file__).parents[2] / "examples")
    return importlib.import_module
