"""What a custom gradient's body computes from `numpy()` is a constant in its `backward` too."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autotape.ir.surroundings import BUFFERS, Walk
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.mutable import Mutable
from autotape.runtime.tensor import Tensor, spec_of
from autotape.support.bytecode import Names


def may_hold_constants(backward: Callable[..., Any], arguments: Sequence[Tensor]) -> bool:
    """Whether it can see floats other than the body's arguments and Variables.

    Nothing follows a value through NumPy, so any of those may have come from one that was read.
    """
    given = set(map(id, arguments))

    def is_suspect(item: Any) -> bool:
        if isinstance(item, Tensor | Mutable):
            return spec_of(item).inexact and id(to_tensor(item)) not in given
        if isinstance(item, np.ndarray | jax.Array):
            return item.dtype.kind not in "biu"
        return isinstance(item, (float, complex, np.inexact, *BUFFERS))

    walk = Walk(backward, _read)
    return any(
        any(map(is_suspect, parts.values())) or (not parts and _is_opaque(item, is_suspect))
        for item, parts in walk
    )


def _is_opaque(item: Any, is_suspect: Callable[[Any], bool]) -> bool:
    """For what the walk does not open: a nest such as JAX's pullback, or a SciPy factorisation."""
    if callable(item) or not type(item).__module__.startswith("scipy"):
        return any(map(is_suspect, jax.tree.leaves(item)))
    return True


def _read(names: Names) -> frozenset[str]:
    return names.read
