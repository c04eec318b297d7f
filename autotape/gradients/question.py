"""The targets and sources of one `gradient` or `jacobian` call, and the nests of its answer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from autotape.backends.xla.meshes import Meshes
from autotape.gradients.conform import on_device_of
from autotape.gradients.core_ops import zeros_for
from autotape.gradients.sharding import sharded_as
from autotape.runtime.mutable import like
from autotape.runtime.tensor import Tensor, spec_of


class Question(NamedTuple):
    targets: list[Tensor]
    target_structure: Any
    sources: list[Any]
    source_structure: Any
    unconnected: str  # What a source that a target does not depend on gets
    given_sources: list[Any]  # A mutable array among them gets its gradient as one.

    def gradient_nest(self, gradients: Sequence[Tensor | None]) -> Any:
        return self._nest(gradients, (), 0)

    def jacobian_nest(self, rows: Sequence[Sequence[Tensor | None]], shared_axes: int) -> Any:
        pairs = zip(rows, self.targets, strict=True)
        return self.target_structure.unflatten(
            self._nest(r, y.shape, shared_axes) for r, y in pairs
        )

    def _nest(self, blocks: Sequence[Tensor | None], leading: tuple, shared_axes: int) -> Any:
        if self.unconnected == "zero":
            blocks = [
                _zeros(x, leading + x.shape[shared_axes:]) if block is None else block
                for block, x in zip(blocks, self.sources, strict=True)
            ]
        if Meshes.in_use and not (leading or shared_axes):
            pairs = zip(self.sources, blocks, strict=True)
            blocks = [None if block is None else sharded_as(x, block) for x, block in pairs]
        return self.source_structure.unflatten(map(like, self.given_sources, blocks))


def _zeros(source: Any, shape: tuple[int, ...]) -> Tensor:
    spec = spec_of(source).replace(shape=shape)
    return on_device_of(spec, zeros_for(spec))
