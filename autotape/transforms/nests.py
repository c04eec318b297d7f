"""Separates the tensors in a function's results from everything else."""

from collections.abc import Sequence
from typing import Any

import jax

from autotape.ops.casts import asarray
from autotape.runtime.tensor import Operand, Tensor


class Template:
    """A nest with its tensors taken out. A Variable in it is read."""

    def __init__(self) -> None:
        self._structure: Any = None
        self._leaves: list[Any] = []
        self._positions: list[int] = []

    def extract(self, nest: Any) -> list[Tensor]:
        self._leaves, self._structure = jax.tree.flatten(nest)
        self._positions = [i for i, leaf in enumerate(self._leaves) if isinstance(leaf, Operand)]
        tensors = [asarray(self._leaves[position]) for position in self._positions]
        for position in self._positions:
            self._leaves[position] = None
        return tensors

    def fill(self, values: Sequence[Any]) -> Any:
        leaves = list(self._leaves)
        for position, value in zip(self._positions, values, strict=True):
            leaves[position] = value
        return self._structure.unflatten(leaves)
