"""Lets einops work on tensors, Variables and mutable arrays, without importing it.

einops finds a library's backend among the subclasses of its own, and has no other way to register
one. So the subclass is defined as soon as both packages are imported, in either order.
"""

import sys
from typing import Any

import numpy as np

from autotape.ir.caches import memoized
from autotape.runtime.tensor import Operand


@memoized("the einops backend", 1)  # This also keeps the class alive, which its base does not.
def _backend(numpy_backend: Any) -> type:
    class AutotapeBackend(numpy_backend):
        """NumPy's functions record on these operands, through its dispatch protocols."""

        framework_name = "autotape"

        def is_appropriate_type(self, tensor: Any) -> bool:
            return isinstance(tensor, Operand)

        def to_numpy(self, x: Operand) -> np.ndarray:
            return x.numpy()

    return AutotapeBackend


def _register() -> None:
    if base := getattr(sys.modules.get("einops._backends"), "NumpyBackend", None):
        _backend(base)


class _Listener:
    """A finder that finds nothing. einops imports more of its modules after its backends."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name.startswith("einops."):
            _register()


def install() -> None:
    _register()
    sys.meta_path.insert(0, _Listener())
