"""Jacobians from a tape's records: one backward pass for a whole batch of basis vectors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape.errors import AutotapeError, InvalidArgumentError
from autotape.gradients.backward import gradients_of
from autotape.gradients.batching import open_batch
from autotape.gradients.conform import with_dtype_of
from autotape.gradients.core_ops import CONCAT, broadcast_to, gradient_dtype, with_shape, zeros_for
from autotape.gradients.declare import op
from autotape.gradients.plan import PassOptions
from autotape.gradients.recording import Recording
from autotape.gradients.transpose import Transposed
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.spec import Spec
from autotape.runtime.dispatch import apply
from autotape.runtime.state import run_pending
from autotape.runtime.tensor import Operand, Tensor, spec_of

# A chunk of rows is sized so that all its intermediate gradients would fit in this.
MAX_CHUNK_BYTES = 256 * 2**20


def _basis_spec(first: Spec, *, count: int, shape: tuple[int, ...], dtype: np.dtype) -> Spec:
    rules.require(first.dtype.kind == "i")
    return rules.created((count, *shape), dtype)


@op(
    "Basis",
    form=families.custom(_basis_spec),
)
def _basis(first: Any, *, count: int, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    xp = namespace(first)
    rows = first + xp.arange(count)[:, None] == xp.arange(math.prod(shape))
    return rows.astype(dtype).reshape(count, *shape)


def check_jacobian_arguments(
    targets: Sequence[Tensor], sources: Sequence[Operand], shared_axes: int
) -> None:
    for y in targets:
        for x in sources:
            if spec_of(y).is_complex and spec_of(x).is_complex:
                raise InvalidArgumentError(
                    "A complex function of a complex input has a Jacobian only if it is "
                    "holomorphic. Take the Jacobians of at.real(y) and at.imag(y)."
                )
            if shared_axes and (not y.shape or y.shape[:1] != x.shape[:1]):
                raise InvalidArgumentError(
                    f"batch_jacobian got a target of shape {y.shape} and a source of shape "
                    f"{x.shape}. Give both the same first axis."
                )


def reverse_jacobian(
    recording: Recording,
    target: Tensor,
    sources: Sequence[Any],
    options: PassOptions,
    shared_axes: int,
) -> list[Tensor | None]:
    """One block, or None, for each source. The first `shared_axes` axes are a batch in both."""
    if recording.node_of(target) is None:
        return [None] * len(sources)
    blocks = _Rows(recording, target, sources, options, shared_axes).all(1)
    if spec_of(target).is_complex:
        imaginary = _Rows(recording, target, sources, options, shared_axes).all(1j)
        pairs = zip(blocks, imaginary, strict=True)
        blocks = [None if re is None or im is None else re + 1j * im for re, im in pairs]
    return [
        None
        if block is None
        else with_shape(
            block.swapaxes(0, 1) if shared_axes else block, target.shape + x.shape[shared_axes:]
        )
        for block, x in zip(blocks, sources, strict=True)
    ]


def forward_jacobian(
    recording: Recording, targets: Sequence[Tensor], sources: Sequence[Tensor], options: PassOptions
) -> list[list[Tensor]]:
    """For each real target, its block for each real source, from the whole tape's transpose."""
    transposed = Transposed(
        lambda seeds, linear: gradients_of(recording, targets, seeds, sources, linear),
        [spec_of(y) for y in targets],
        options,
    )
    rows: list[list[Tensor]] = [[] for _ in targets]
    for x, pulled in zip(sources, transposed.results, strict=True):
        column: Sequence[Tensor | None] = [None] * len(targets)
        if pulled is not None:
            stand_ins = transposed.stand_ins
            column = reverse_jacobian(
                transposed.recording, pulled, stand_ins, transposed.options, 0
            )
        for row, y, block in zip(rows, targets, column, strict=True):
            spec = spec_of(x).replace(shape=y.shape + x.shape)
            if block is None:
                row.append(zeros_for(spec))
            else:
                order = (*range(x.ndim, block.ndim), *range(x.ndim))
                row.append(with_dtype_of(spec, block.transpose(order)))
    return rows


class _Rows:
    def __init__(
        self,
        recording: Recording,
        target: Tensor,
        sources: Sequence[Any],
        options: PassOptions,
        shared_axes: int,
    ) -> None:
        self._pull = lambda seed: gradients_of(recording, [target], [seed], sources, options)
        self._target = spec_of(target)
        self._shape = target.shape[shared_axes:]
        plans = [key[0] for key in recording.skeleton().keys()]
        row_bytes = sum(spec.nbytes for plan in plans for spec in plan.outputs)
        self._chunk = max(1, MAX_CHUNK_BYTES // max(1, row_bytes))
        self._batchable = True

    def all(self, unit: complex) -> list[Tensor | None]:
        """For each source, the gradients of the target's elements, along a new first axis."""
        total = math.prod(self._shape)
        chunks = []
        for first in range(0, max(total, 1), self._chunk):
            if first:
                run_pending()  # Or XLA might hold all chunks' intermediates at once
            count, dtype = min(self._chunk, total - first), gradient_dtype(self._target)
            seeds = _basis(first, count=count, shape=self._shape, dtype=dtype)
            chunks += self._rows(seeds if unit == 1 else seeds * unit)
        return [_joined(parts) for parts in zip(*chunks, strict=True)]

    def _rows(self, seeds: Tensor) -> list[list[Tensor | None]]:
        if self._batchable:
            try:
                with open_batch(len(seeds), reuse_levels=False) as axis:
                    rows = self._pull(self._seed(axis.enter(seeds)))
                    return [[None if row is None else axis.leave(row) for row in rows]]
            except AutotapeError:  # A rule read or stored a value; other causes come up again.
                self._batchable = False
        pulled = (self._pull(self._seed(seed)) for seed in seeds)
        return [[None if row is None else row[None] for row in rows] for rows in pulled]

    def _seed(self, seed: Tensor) -> Tensor:
        return seed if seed.shape == self._target.shape else broadcast_to(seed, self._target.shape)


def _joined(parts: Sequence[Tensor | None]) -> Tensor | None:
    """A rule that reads values may give None for some rows only."""
    present = [part for part in parts if part is not None]
    if len(parts) == 1 or not present:
        return parts[0]
    zeros = zeros_for(spec_of(present[0]))
    return apply(CONCAT, [zeros if part is None else part for part in parts])
