"""Decides whether the hot path runs compiled or from its source. `setup.py` compiles it.

A module's `.pxd` file, if it has one, gives C types to its classes and variables. Compiled
functions get no RecursionError, so one that recurses on a user's data must count its depth.
"""

import importlib.util
import os
import sys
import zlib
from pathlib import Path
from typing import Any

_BY_ROOM = {
    "numpy._arrays": "array buffer conversion items ufuncs windows",
    "backends": "policy",
    "backends.interpreter": "backend instructions",
    "gradients": "assembly backward conform differentiate plan reach recording rule stretches sums",
    "ir": "caches call graph resolve settings spec",
    "ir.forms": "conversion families rules",
    "interface": "operators",
    "ops": "arguments",
    "ops.indexing": "index_parsing slice_forms slices subscripts",
    "ops.shaping": "joining",
    "transforms.tracing": "journal",
    "runtime": "convert dispatch hot_path log state tensor trace variable",
}
MODULES = [f"autotape.{room}.{name}" for room, names in _BY_ROOM.items() for name in names.split()]
STAMP = "native.stamp"  # Holds the `fingerprint` of what was compiled
_PACKAGE = Path(__file__).parent.parent


def _source(module: str) -> Path:
    return _PACKAGE.parent / f"{module.replace('.', '/')}.py"


def fingerprint() -> str:
    """Changes with the sources, so that an edit in a checkout is never hidden by an old build."""
    checksum = zlib.crc32(str(sys.implementation.cache_tag).encode())
    for source in map(_source, MODULES):
        for path in filter(Path.exists, [source, source.with_suffix(".pxd")]):
            checksum = zlib.crc32(path.read_bytes(), checksum)
    return str(checksum)


def _is_built() -> bool:
    return (_PACKAGE / STAMP).exists() and (_PACKAGE / STAMP).read_text() == fingerprint()


class _SourceFinder:
    """Python itself prefers an extension to the source beside it."""

    def find_spec(self, name: str, *_: Any) -> Any:
        if name in MODULES:
            return importlib.util.spec_from_file_location(name, _source(name))
        return None


IS_NATIVE = os.environ.get("AUTOTAPE_NATIVE") != "0" and _is_built()
if not IS_NATIVE and __name__ != "setup":
    sys.meta_path.insert(0, _SourceFinder())
