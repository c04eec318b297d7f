"""Jacobians from a tape's records: one backward pass for a whole batch of basis vectors."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.backends.platforms import device_memory
from autotape.errors import AutotapeError, InvalidArgumentError, ResourceExhaustedError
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
from autotape.runtime.checks import Check, Value, run_check
from autotape.runtime.dispatch import apply, to_tensor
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


def _check_size(targets: Sequence[Tensor], sources: Sequence[Any], shared_axes: int) -> None:
    """Its chunks are small, so one that cannot fit would run until the system ends the process."""
    rows = sum(math.prod(y.shape[shared_axes:]) for y in targets)
    needed = rows * sum(spec_of(x).nbytes for x in sources)
    if needed > MAX_CHUNK_BYTES and needed > device_memory():
        raise ResourceExhaustedError(
            f"A dense Jacobian or Hessian of {rows:,} by {sum(x.size for x in sources):,} needs "
            f"{needed / 2**30:,.0f} GiB, and there are {device_memory() / 2**30:,.0f}. Use "
            "at.sparse_jacobian or at.sparse_hessian, or products: at.jvp, at.vjp or at.hvp."
        )


@dataclasses.dataclass(frozen=True)
class _RowsAreSeparate(Check):
    """Of gradients with shape (probes, batch, rest), and of which rows each probe seeded."""

    def may_fail(self, xp: Any, arrays: Sequence[Any]) -> Any:
        gradients, seeded = arrays
        sizes = xp.where(xp.isfinite(gradients), xp.abs(gradients), 0)
        # Rows may meet and cancel, as where the whole batch's maximum is subtracted in a softmax.
        rounding = min(64 * float(jnp.finfo(gradients.dtype).eps), 0.02)
        return xp.any(xp.where(seeded, 0, sizes) > rounding * sizes.max())

    def error(self, values: Sequence[Value]) -> Exception:
        return InvalidArgumentError(
            "batch_jacobian needs each row of the target to depend on that row of the source "
            "alone, but the rows mix, as in a mean over the batch. Use jacobian, or put "
            "at.stop_gradient around what the rows share."
        )


def _subsets(size: int) -> np.ndarray:
    """About log2(size) masks. For any two rows, one mask has the first and lacks the second."""
    count = 2
    while math.comb(count, count // 2) < size:
        count += 1
    # Of two numbers with equally many bits set, each has a bit that the other lacks.
    numbers = np.arange(2**count)
    chosen = numbers[np.bitwise_count(numbers) == count // 2][:size]
    return np.stack([chosen >> bit & 1 == 1 for bit in range(count)])


def reverse_jacobian(
    recording: Recording,
    target: Tensor,
    sources: Sequence[Any],
    options: PassOptions,
    shared_axes: int,
) -> list[Tensor | None]:
    """One block, or None, for each source. The first `shared_axes` axes are a batch in both."""
    _check_size([target], sources, shared_axes)
    if recording.node_of(target) is None:
        return [None] * len(sources)
    rows = _Rows(recording, target, sources, options, shared_axes)
    if shared_axes and target.size and len(target) > 1:
        rows.check_separate()
    blocks = rows.all(1)
    if spec_of(target).is_complex:
        imaginary = rows.all(1j)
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
    _check_size(targets, sources, 0)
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

    def check_separate(self) -> None:
        """Raises if a gradient for some rows of the target reaches other rows of a source."""
        shape, dtype = self._target.shape, gradient_dtype(self._target)
        # Unequal weights, since equal ones would cancel in a softmax over the batch
        real, imaginary = np.random.default_rng(0).uniform(1, 2, (2, *shape))
        weights = (real + 1j * imaginary if self._target.is_complex else real).astype(dtype)
        subsets, seed = _subsets(shape[0]), to_tensor(weights)
        for first in range(0, len(subsets), self._chunk):
            seeded = to_tensor(subsets[first : first + self._chunk, :, None])
            masks = with_shape(seeded, (len(seeded), shape[0]) + (1,) * len(self._shape))
            for parts in zip(*self._rows(masks * seed), strict=True):
                if (found := _joined(parts)) is not None and found.size:
                    flat = with_shape(found, (*found.shape[:2], math.prod(found.shape[2:])))
                    run_check(_RowsAreSeparate(), [flat, seeded])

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
