"""Separates the tensors that a traced function computed from the rest of its results."""

from collections.abc import Sequence
from typing import Any

import jax

from autotape.runtime.state import local
from autotape.runtime.tensor import Tensor


class Template:
    """A nest with the current trace's tensors taken out.

    Gradients follow identities, so those are kept: an argument, a tensor from outside or a Variable
    comes back as itself, and a repeated result as one tensor.
    """

    def __init__(self) -> None:
        self._structure: Any = None
        self._leaves: list[Any] = []
        self._sources: dict[int, int] = {}  # A leaf's position -> its place in arguments + values

    def extract(self, nest: Any, parameters: Sequence[Tensor] = ()) -> list[Tensor]:
        self._leaves, self._structure = jax.tree.flatten(nest)
        places = {id(x): place for place, x in enumerate(parameters) if not x._spec.host_scalar}
        tensors: list[Tensor] = []
        for position, leaf in enumerate(self._leaves):
            if type(leaf) is Tensor and leaf._log is local.state.trace:
                if id(leaf) not in places:
                    places[id(leaf)] = len(parameters) + len(tensors)
                    tensors.append(leaf)
                self._sources[position] = places[id(leaf)]
        for position in self._sources:
            self._leaves[position] = None
        return tensors

    def fill(self, values: Sequence[Any], arguments: Sequence[Tensor] = ()) -> Any:
        leaves, supply = list(self._leaves), [*arguments, *values]
        for position, place in self._sources.items():
            leaves[position] = supply[place]
        return self._structure.unflatten(leaves)
