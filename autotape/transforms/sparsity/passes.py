"""Runs one pass for each colour, in batches, and picks the Jacobian's entries out of them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from autotape.core import Node
from autotape.errors import AutotapeError
from autotape.gradients import jacobian
from autotape.gradients.backward import BackwardPass, Gradients, gradients_of
from autotape.gradients.batching import open_batch
from autotape.gradients.core_ops import CONCAT, cast, gradient_dtype, with_shape, zeros
from autotape.gradients.plan import Guards, PassOptions, Plan
from autotape.gradients.recording import Recording
from autotape.gradients.transpose import Transposed
from autotape.ir.spec import Spec
from autotape.ops.shaping.ranges import iota
from autotape.runtime.convert import from_data
from autotape.runtime.dispatch import STACK, apply
from autotape.runtime.nan_check import may_hold_nan
from autotape.runtime.state import ops_are_unseen
from autotape.runtime.tensor import Tensor, specs_of
from autotape.runtime.trace import NeedsValues
from autotape.runtime.trace_cache import Replay, TraceCache
from autotape.transforms.sparsity.colouring import Colouring
from autotape.transforms.sparsity.structure import Structure

# From the gradients of the targets that the tape tracks to those of the sources
Pullback = Callable[[Sequence[Tensor], PassOptions], Gradients]


class _OnPlaceholders(BackwardPass):
    """A pass whose rules get placeholders in place of the values that the tape saved."""

    def __init__(self, recording: Recording, options: PassOptions, saved: dict[int, Any]) -> None:
        super().__init__(recording, options)
        self._saved = saved

    def terms(self, node: Node, plan: Plan, saved: Any, *rest: Any) -> Any:
        return super().terms(node, plan, self._saved[node.index], *rest)


class Passes:
    """Those of one colouring, for any tape with this structure."""

    def __init__(
        self, structure: Structure, pattern: csr_array, colouring: Colouring, dtype: np.dtype
    ) -> None:
        self._structure, self._dtype, self.forward = structure, dtype, colouring.forward
        self._replays: TraceCache[Replay] = TraceCache("passes of sparse Jacobians", 4)
        self._is_traceable = structure.is_pure
        self._colours = from_data(colouring.colours)
        ends = [spec for _, spec in structure.targets + structure.sources]
        specs = [*ends, *(spec for key in structure.keys for spec in key[0].outputs)]
        most = max(1, jacobian.MAX_CHUNK_BYTES // sum(spec.nbytes for spec in specs))
        chunks = -(-colouring.passes // most)
        self._count = -(-colouring.passes // chunks)  # Equal chunks share one program.

        rows = np.repeat(np.arange(pattern.shape[0], dtype=np.int32), np.diff(pattern.indptr))
        seeded, read = (pattern.indices, rows) if self.forward else (rows, pattern.indices)
        chunk, place = np.divmod(colouring.colours[seeded], self._count)
        places = place.astype(np.intp) * pattern.shape[not self.forward] + read
        # For each chunk: its first colour, which entries it gives, and where in its result they are
        self.chunks: list[tuple[int, Any, np.ndarray]] = [(0, None, places)]
        if chunks > 1 or colouring.entries is not None:
            if colouring.entries is not None:
                chunk[~colouring.entries] = chunks
            order = np.argsort(chunk, kind="stable")
            groups = np.split(order, np.searchsorted(chunk[order], np.arange(chunks) + 1))[:-1]
            self.chunks = [(i * self._count, own, places[own]) for i, own in enumerate(groups)]

    def run(
        self,
        recording: Recording,
        targets: Sequence[Tensor],
        sources: Sequence[Tensor],
        options: PassOptions,
        first: int,
    ) -> Tensor:
        """The flat result of each pass in the chunk that begins with colour `first`."""
        colours = self._colours - first if first else self._colours
        tracked = [y for y in targets if recording.tracks(y)]
        if self._is_traceable and ops_are_unseen() and not recording.batch_levels:
            nodes = recording.nodes_from(0)
            inputs = [colours, *(x for node in nodes for x in node.saved)]
            ends = recording, tracked, sources
            unguarded = options._replace(guards=Guards.OFF)
            traced = functools.partial(self._on_placeholders, *ends, unguarded)
            try:
                replay = self._replays.get(
                    options, lambda: Replay.of("SparseJacobian", traced, specs_of(inputs))
                )
                result: Any = replay(inputs)[0]
                if options.nan_safe or not may_hold_nan([result]):
                    return result
            except NeedsValues:  # A built-in rule read a value, so it must run every time.
                self._is_traceable = False
        return self._compressed(
            lambda seeds, how: gradients_of(recording, tracked, seeds, sources, how),
            colours,
            options,
        )

    def _on_placeholders(
        self,
        recording: Recording,
        targets: Sequence[Tensor],
        sources: Sequence[Tensor],
        options: PassOptions,
        inputs: list[Any],
    ) -> list[Tensor]:
        """Transposing a tape runs every rule twice, so that is traced once and then replayed."""
        supply = iter(inputs[1:])
        saved = {
            node.index: [next(supply) for _ in node.plan.saves] for node in recording.nodes_from(0)
        }

        def pull(seeds: Sequence[Tensor], how: PassOptions) -> Gradients:
            backward = _OnPlaceholders(recording, how, saved)
            return backward.run(recording.skeleton(), targets, seeds, sources)

        return [self._compressed(pull, inputs[0], options)]

    def _compressed(self, pull: Pullback, colours: Tensor, options: PassOptions) -> Tensor:
        targets, sources = self._structure.targets, self._structure.sources
        transposed = None
        if self.forward:
            transposed = Transposed(pull, [spec for index, spec in targets if index >= 0], options)
        seeded, read = (sources, targets) if self.forward else (targets, sources)

        def one_pass(colour: Tensor) -> Tensor:
            seeds = _seeds(colours == colour, seeded)
            results = iter(pull(seeds, options) if transposed is None else transposed.push(seeds))
            parts = [self._flat(next(results) if i >= 0 else None, spec) for i, spec in read]
            return parts[0] if len(parts) == 1 else apply(CONCAT, parts)

        numbers = cast(iota(self._count), colours.dtype)
        try:
            with open_batch(self._count, reuse_levels=False) as axis:
                return axis.leave(one_pass(axis.enter(numbers)))
        except AutotapeError:  # A rule read or stored a value; other causes come up again.
            return apply(STACK, [one_pass(number) for number in numbers])

    def _flat(self, result: Tensor | None, spec: Spec) -> Tensor:
        if result is None:
            return zeros(shape=(spec.size,), dtype=self._dtype)
        flat = with_shape(result, (spec.size,))
        return flat if flat.dtype == self._dtype else cast(flat, self._dtype)


def _seeds(chosen: Tensor, ends: Sequence[tuple[int, Spec]]) -> list[Tensor]:
    """Cuts a flat mask into a seed for each tensor that the tape tracks."""
    seeds, start = [], 0
    for index, spec in ends:
        if index >= 0:
            own = chosen if spec.size == chosen.size else chosen[start : start + spec.size]
            seeds.append(cast(with_shape(own, spec.shape), gradient_dtype(spec)))
        start += spec.size
    return seeds
