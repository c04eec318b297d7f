"""Lays a tensor out as another is, if that is sharded over a mesh."""

import weakref
from collections.abc import Callable
from typing import Any

import jax

from autotape.backends.xla.meshes import Meshes, automatic, is_on_mesh
from autotape.gradients.lift import lift
from autotape.ir.caches import memoized
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, held_value, spec_of
from autotape.support.jax_trace import is_jax_tracing

_originals: dict[int, Any] = {}  # By the id of a copy, the sharded array that it was made from


def note_copy(copy: Tensor, original: Tensor) -> Tensor:
    """Lets `copy` be a model for `sharded_as` while it is pending, and so has no layout yet."""
    if Meshes.in_use and is_on_mesh(value := _array_of(original)):
        _originals[id(copy)] = value
        weakref.finalize(copy, _originals.pop, id(copy))
    return copy


def sharded_as(model: Any, tensor: Tensor) -> Tensor:
    """XLA alone would not do it: the gradient of a sum, for one, does not read its source."""
    if not Meshes.in_use or current_trace() is not None or is_jax_tracing():
        return tensor
    value = _array_of(model)
    if not is_on_mesh(value) or spec_of(tensor).axes or spec_of(tensor).device:
        return tensor
    sharding = value.sharding.update(mesh=automatic(value.sharding.mesh))
    return _constraint(sharding)(tensor, value)


def _array_of(operand: Any) -> Any:
    return _originals[id(operand)] if id(operand) in _originals else held_value(operand)


@memoized("sharding constraints", 256)
def _constraint(sharding: Any) -> Callable[..., Tensor]:
    def sharded(array: Any, model: Any) -> Any:
        """`model` is an operand so that the program runs on its mesh."""
        with jax.sharding.use_abstract_mesh(sharding.mesh.abstract_mesh):
            return jax.lax.with_sharding_constraint(array, sharding)

    return lift(sharded)
