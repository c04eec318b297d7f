"""A JAX random key whose data is traced or batched, and so cannot be given to JAX yet."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax

from autotape.gradients.keys import key_kind, with_key, without_key
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, spec_of


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False)
class TracedKey:
    """A lifted function or model gets JAX's key for it, as in `at.lift(jax.random.split)(key)`.

    It is a nest of its data. Rebuilt from data that JAX can have, it becomes JAX's key again.
    """

    data: Any
    kind: Any

    def tree_flatten(self) -> tuple[tuple[Any], Any]:
        return (self.data,), self.kind

    @classmethod
    def tree_unflatten(cls, kind: Any, leaves: Any) -> Any:
        return as_key(leaves[0], kind)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape[:-1]

    def __getitem__(self, index: Any) -> Any:
        return as_key(
            self.data[(*(index if type(index) is tuple else (index,)), slice(None))], self.kind
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(
                "This is a single random key. Split it: at.lift(jax.random.split)(key)."
            )
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def as_key(data: Any, kind: Any) -> Any:
    """JAX's key if the data has a single value now, and otherwise a `TracedKey`."""
    if type(data) is Tensor and not spec_of(data).axes and current_trace() is None:
        data = data.jax()
    return with_key(data, kind) if isinstance(data, jax.Array) else TracedKey(data, kind)


def as_nest(x: Any) -> Any:
    """One of JAX's keys as a nest of a tensor. Anything else stays as it is."""
    return x if (kind := key_kind(x)) is None else TracedKey(to_tensor(without_key(x)), kind)
