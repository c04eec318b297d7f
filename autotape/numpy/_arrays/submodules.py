"""Makes the mirrors of NumPy's and SciPy's public modules that have no file, on import."""

import importlib
import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from autotape.numpy._arrays import namespace

Fill = Callable[[types.ModuleType, dict[str, Any]], None]
_fills: dict[str, Fill] = {}
_PUBLIC_NAMES = {"numpy.emath": "numpy.lib.scimath"}


def mirror_on_import(packages: Iterable[str], fill: Fill) -> None:
    """`fill` gets each public module in these packages, and the globals of its mirror."""
    _fills.update(dict.fromkeys(packages, fill))


def _fill_for(name: str) -> Fill | None:
    if any(part[:1] == "_" or part in ("tests", "conftest") for part in name.split(".")):
        return None
    return next((fill for top, fill in _fills.items() if f"{name}.".startswith(f"{top}.")), None)


def is_mirrored(name: str) -> bool:
    return _fill_for(name) is not None


def _real_name(mirror: str) -> str:
    name = mirror.removeprefix("autotape.")
    return _PUBLIC_NAMES.get(name, name)


class _Mirrors:
    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name.startswith("autotape.") and is_mirrored(real := _real_name(name)):
            if (spec := importlib.util.find_spec(real)) is not None:
                is_package = spec.submodule_search_locations is not None
                return importlib.machinery.ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        real = importlib.import_module(_real_name(module.__name__))
        module.__doc__ = real.__doc__
        fill: Any = _fill_for(real.__name__)
        fill(real, vars(module))


def _mirror_of(value: Any) -> Any:
    if isinstance(value, types.ModuleType) and is_mirrored(value.__name__):
        return importlib.import_module(f"autotape.{value.__name__}")
    return None


sys.meta_path.append(_Mirrors())
namespace.providers.append(_mirror_of)
mirror_on_import(["numpy.lib", "numpy.ma", "numpy.polynomial", "numpy.testing"], namespace.mirror)
