"""Lays a gradient out as its source is, if that is sharded over a mesh."""

from collections.abc import Callable
from typing import Any

import jax

from autotape.backends.xla.meshes import automatic, is_on_mesh
from autotape.gradients.lift import lift
from autotape.ir.caches import memoized
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, held_value, is_traced_by_jax, spec_of


def sharded_as(source: Any, gradient: Tensor | None) -> Tensor | None:
    """XLA alone would not do it: the gradient of a sum, for one, does not read its source."""
    if gradient is None or current_trace() is not None or is_traced_by_jax(gradient):
        return gradient
    value = held_value(source)
    if not is_on_mesh(value) or spec_of(gradient).axes or spec_of(gradient).device:
        return gradient
    sharding = value.sharding.update(mesh=automatic(value.sharding.mesh))
    return _constraint(sharding)(gradient, value)


@memoized("sharding constraints", 256)
def _constraint(sharding: Any) -> Callable[..., Tensor]:
    def sharded(gradient: Any, source: Any) -> Any:
        """`source` is an operand so that the program runs on its mesh."""
        with jax.sharding.use_abstract_mesh(sharding.mesh.abstract_mesh):
            return jax.lax.with_sharding_constraint(gradient, sharding)

    return lift(sharded)
