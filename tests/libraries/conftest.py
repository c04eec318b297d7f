import importlib
import itertools
import sys
import textwrap

import pytest

import autotape as at

_numbers = itertools.count()


@pytest.fixture
def write_package(tmp_path, monkeypatch):
    """Writes a package with a new name, which `{name}` stands for in its files, and gives that."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def write(source="", **modules):
        names.append(name := f"library_{next(_numbers)}")
        for module, text in {"__init__": source, **modules}.items():
            path = tmp_path / name / f"{module.replace('___', '/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(textwrap.dedent(text).replace("{name}", name), "utf-8")
        importlib.invalidate_caches()
        return name

    yield write
    for module in list(sys.modules):
        if module.partition(".")[0] in names:
            del sys.modules[module]


@pytest.fixture
def hooked(write_package):
    """Imports a new package under the hook."""

    def load(source="", **modules):
        at.install_import_hook(name := write_package(source, **modules))
        return importlib.import_module(name)

    return load
