"""A strided box of a tensor, and how kernels read and write it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax


class Box(NamedTuple):
    """The static part of a basic index."""

    corner: tuple[int | None, ...]  # The lowest index on each axis; None if given at run time
    counts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: tuple[int, ...]  # Of the result: without indexed axes, and with new ones

    @property
    def extents(self) -> list[int]:
        return [
            n and (n - 1) * abs(step) + 1 for n, step in zip(self.counts, self.steps, strict=True)
        ]

    def start(self, offsets: Sequence[Any]) -> list[Any]:
        given = iter(offsets)
        return [jnp.int32(next(given) if low is None else low) for low in self.corner]

    def read(self, x: Any, offsets: Sequence[Any]) -> Any:
        """The box with its gaps."""
        return lax.dynamic_slice(x, self.start(offsets), self.extents, allow_negative_indices=False)

    def write(self, x: Any, block: Any, offsets: Sequence[Any]) -> Any:
        return lax.dynamic_update_slice(x, block, self.start(offsets), allow_negative_indices=False)

    def flipped(self, block: Any) -> Any:
        return lax.rev(block, [axis for axis, step in enumerate(self.steps) if step < 0])

    def with_gaps(self, values: Any) -> Any:
        block = self.flipped(values.reshape(self.counts))
        gaps = [(0, 0, abs(step) - 1) for step in self.steps]
        return lax.pad(block, jnp.zeros((), block.dtype), gaps) if self.has_gaps else block

    @property
    def has_gaps(self) -> bool:
        return any(abs(step) > 1 for step in self.steps)
