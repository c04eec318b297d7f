"""Takes a traced function's arguments and results apart, and puts them back as they were."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autotape.runtime.mutable import Mutable, lowered
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, spec_of


class Structure(NamedTuple):
    """A nest's structure, with the order of each dict's keys, which JAX would sort."""

    tree: Any
    orders: tuple[tuple, ...]

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        nest = self.tree.unflatten(leaves)
        if self.orders:
            orders, given = iter(self.orders), set(map(id, leaves))

            def reorder(node: Any) -> bool:
                if type(node) is dict and len(node) > 1 and id(node) not in given:
                    for key in next(orders, ()):
                        if key in node:
                            node[key] = node.pop(key)
                return id(node) in given

            jax.tree.flatten(nest, reorder)
        return nest


def flatten_in_order(nest: Any) -> tuple[list[Any], Structure]:
    orders = []

    def note_order(node: Any) -> bool:
        if type(node) is dict and len(node) > 1:
            orders.append(tuple(node))
        return False

    leaves, tree = jax.tree.flatten(nest, note_order)
    return leaves, Structure(tree, tuple(orders))


def _remade(model: Any, views_an_argument: bool, tensor: Tensor) -> Any:
    array = model._like(tensor)._in_order(model._axis_order)
    if views_an_argument and array.ndim:  # A write would not reach the caller's array.
        array.setflags(write=False)
    return array


class Template:
    """A nest with the current trace's tensors taken out.

    Gradients follow identities, so those are kept: an argument, a tensor from outside or a Variable
    comes back as itself, and a repeated result as one tensor.
    """

    def __init__(self) -> None:
        self._structure: Any = None
        self._leaves: list[Any] = []
        self._arrays: list[int] = []  # Positions of constants that a caller could change
        self._sources: dict[int, int] = {}  # A leaf's position -> its place in arguments + values
        self._mutables: dict[int, Callable[[Tensor], Any]] = {}  # By position: what makes one anew
        self._repeats: dict[int, int] = {}  # A mutable array's later positions -> its first

    def extract(self, nest: Any, parameters: Sequence[Any] = ()) -> list[Tensor]:
        """`parameters` are tensors, or the mutable arrays that stand for arguments."""
        self._leaves, self._structure = flatten_in_order(nest)
        if all(list(keys) == sorted(keys) for keys in self._structure.orders):
            self._structure = self._structure.tree  # Faster, and the same
        self._arrays = [i for i, x in enumerate(self._leaves) if issubclass(type(x), np.ndarray)]
        places = {id(x): place for place, x in enumerate(parameters) if not spec_of(x).host_scalar}
        given = [x._storage for x in parameters if isinstance(x, Mutable)]
        tensors: list[Tensor] = []
        firsts: dict[int, int] = {}
        for position, leaf in enumerate(list(self._leaves)):
            if isinstance(leaf, Mutable) and id(leaf) in places:
                self._sources[position] = places[id(leaf)]
            elif isinstance(leaf, Mutable) and leaf._storage.is_local:
                if (first := firsts.setdefault(id(leaf), position)) != position:
                    self._repeats[position] = first
                    continue
                if leaf._storage.tensor is None:
                    self._arrays.append(position)
                    continue
                self._mutables[position] = functools.partial(_remade, leaf, leaf._storage in given)
                leaf = self._leaves[position] = lowered(leaf)
            if type(leaf) is Tensor and current_trace().owns(leaf):
                if id(leaf) not in places:
                    places[id(leaf)] = len(parameters) + len(tensors)
                    tensors.append(leaf)
                self._sources[position] = places[id(leaf)]
        for position in self._sources:
            self._leaves[position] = None
        return tensors

    def fill(self, values: Sequence[Any], arguments: Sequence[Any] = ()) -> Any:
        leaves, supply = list(self._leaves), [*arguments, *values]
        for position, place in self._sources.items():
            leaves[position] = supply[place]
        for position in self._arrays:
            leaves[position] = leaves[position].copy("K")
        for position, make in self._mutables.items():
            leaves[position] = make(leaves[position])
        for position, first in self._repeats.items():
            leaves[position] = leaves[first]
        return self._structure.unflatten(leaves)
