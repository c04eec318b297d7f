"""Imports point one way."""

import ast
import pathlib

import pytest

PACKAGE = pathlib.Path(__file__).parents[1] / "autotape"
LAYERS = ["errors", "runtime", "gradients", "ops", "parallel", "transforms", "testing"]


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_below(layer):
    allowed = [["autotape", name] for name in LAYERS[: LAYERS.index(layer) + 1]]
    paths = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    assert paths
    upward = [
        (str(path), name)
        for path in paths
        for name in imported_by(path)
        if name.split(".")[0] == "autotape" and name.split(".")[:2] not in allowed
    ]
    assert upward == []


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= set(LAYERS)


def test_nothing_imports_from_inside_jax():
    names = {name for path in PACKAGE.rglob("*.py") for name in imported_by(path)}
    assert [name for name in names if name.startswith(("jax._src", "jaxlib"))] == []
