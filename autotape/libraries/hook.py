"""The import hook.

A hooked module keeps NumPy, SciPy and `math` themselves in its globals, and its functions keep
their bodies. Each only gains a first statement (`entries.py`), which asks whether something is
recording or an argument is one of autotape's arrays. If so, the function's *twin* runs in its
place. That is the same function, rewritten (`rewriting.py`) so that its calls and writes go through
`support.py`.
"""

import importlib.machinery
import sys
import threading
from collections.abc import Sequence
from types import CodeType, ModuleType
from typing import Any

from autotape.errors import FailedPreconditionError, InvalidArgumentError

_MIRRORED = frozenset({"autotape", "jax", "jaxlib", "numpy", "scipy"})
_lock = threading.Lock()


def install_import_hook(*packages: str) -> None:
    """Makes these libraries differentiable as they are. Call it before they are imported.

    While something is recording, their Python code gets autotape's `numpy`, `scipy`, `math` and
    `cmath`, and a `float`, `complex` and `isinstance` that know recorded values. At other times it
    runs as usual. No other module, no file and no bytecode cache is changed.

    Args:
        *packages: The names by which they are imported. A name covers its submodules.

    Raises:
        FailedPreconditionError: One of them has been imported without the hook.

    >>> at.install_import_hook("a_library", "another.part")
    """
    for name in packages:
        _check_name(name)
    with _lock:
        new = tuple(f"{name}." for name in packages if not _finder.covers(name))
        if imported := sorted(name for name in sys.modules.copy() if f"{name}.".startswith(new)):
            raise FailedPreconditionError(
                f"{imported[0]} has already been imported, so the hook cannot reach it. Call "
                "install_import_hook before anything imports it. In a notebook, restart the kernel."
            )
        _finder.prefixes += new
        if _finder not in sys.meta_path:
            sys.meta_path.insert(0, _finder)


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
        raise InvalidArgumentError(
            f"{name!r} is not the name of a module. Give each package as a string, spelled as in "
            'its import: install_import_hook("pvlib", "numpy_financial").'
        )
    if name.partition(".")[0] in _MIRRORED:
        raise InvalidArgumentError(
            f"{name} cannot be hooked. Give the libraries that call it, and they will get "
            "autotape.numpy and autotape.scipy."
        )


class _Finder:
    prefixes: tuple[str, ...] = ()  # Each package's name and a dot

    def covers(self, name: str) -> bool:
        return f"{name}.".startswith(self.prefixes)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        for finder in sys.meta_path.copy() if self.covers(name) else ():
            if finder is not self and (spec := finder.find_spec(name, path, target)) is not None:
                if type(spec.loader) is importlib.machinery.SourceFileLoader:
                    spec.loader = _Loader(spec.loader.name, spec.loader.path)
                return spec
        return None


class _Loader(importlib.machinery.SourceFileLoader):
    """Its methods import the rest of this room, which `import autotape` need not wait for."""

    def get_code(self, fullname: str) -> CodeType:
        from autotape.libraries.entries import compile_module

        return compile_module(self.get_source(fullname) or "", self.path)

    def exec_module(self, module: ModuleType) -> None:
        from autotape.libraries.support import run_module

        run_module(self.get_code(module.__name__), vars(module))


_finder = _Finder()
