"""A tape's memory limit: when its thread needs a history, and when no history is enough."""

import numbers
from collections.abc import Hashable
from typing import Any

import jax

from autotape.backends.platforms import device_memory
from autotape.core import Node
from autotape.errors import InvalidArgumentError, ResourceExhaustedError
from autotape.runtime.history import History, Member, min_cell_bytes
from autotape.runtime.state import restart_log, run_pending, thread_history
from autotape.runtime.tensor import (
    Tensor,
    exchange_value,
    is_pending,
    is_traced,
    spec_of,
    storage_key,
)

# Looking the default up can start JAX's backends, so it waits until a tape has saved this much.
_BEFORE_THE_DEFAULT = 64 * 2**20
# What was saved before the history began cannot be dropped, so it begins at this share of a limit.
_START = 1 / 4
# A limit that cannot be met is passed by this much, in the hope of naming all that the tape needs.
_MIN_OVERRUN = 256 * 2**20


def first_review(limit: Any) -> float:
    """How many bytes a tape may save before it needs a `Budget`."""
    if limit is None:
        return _BEFORE_THE_DEFAULT
    if isinstance(limit, bool) or not isinstance(limit, numbers.Real) or not float(limit) >= 0:
        raise InvalidArgumentError(
            f"memory_limit is {limit!r}. Give a number of bytes, such as 2 * 2**30, or math.inf."
        )
    return _START * float(limit)


def tensors_in(saved: Any) -> list[Tensor]:
    """Those that can be seen in what a node holds. A gradient function's closure cannot."""
    parts = [*saved, *getattr(saved, "residuals", ())] if isinstance(saved, tuple) else []
    return [x for x in jax.tree.leaves(parts) if isinstance(x, Tensor)]


class Budget:
    """The core counts a value each time that it is saved. Now and then, this counts it once."""

    def __init__(self, limit: float | None) -> None:
        self._is_default = limit is None
        self.limit = device_memory() / 4 if limit is None else float(limit)
        self.history: History | None = None
        self._member: Member | None = None
        self._sizes: dict[Hashable, int] = {}
        self._total = self._largest = 0
        self._counted = 0  # The index of the first node that is not

    def review(self, tape: Any) -> None:
        start = _START * self.limit
        if tape.saved_bytes <= start:
            tape.review_at = start
            return
        self._count(tape)
        if self.history is None and self._total > start:
            self._sizes, self._total, self._counted = {}, 0, 0  # Some may have been freed since.
            computed = self._count(tape)
            if self._total > start / 2:
                self.history = thread_history()
                self._member = self.history.join(tape, self.limit, computed)
        if self.history is None:
            tape.review_at = tape.saved_bytes + max(start - self._total, start / 8)
            return
        self._sizes, tape.review_at = {}, tape.saved_bytes + self.history.block_bytes / 2
        run_pending()
        overrun = 2 * self.limit if self._is_default else max(self.limit, _MIN_OVERRUN)
        if self._member is not None and self._member.given_bytes > self.limit + overrun:
            raise self._error(" so far")

    def _count(self, tape: Any) -> dict[Hashable, int]:
        """Adds the new nodes' values, and gives the sizes of those that have been computed."""
        computed, smallest = {}, min_cell_bytes(self.limit)
        for node in tape.nodes_from(self._counted):
            for key, size, is_computed in self._values_of(node, smallest):
                if size >= smallest:
                    self._total += size - self._sizes.get(key, 0)
                    self._sizes[key] = size
                    if is_computed:
                        computed[key] = size
                    else:
                        self._largest = max(self._largest, size)
        self._counted = tape.count
        return computed

    def _values_of(self, node: Node, smallest: float) -> list[tuple[Hashable, int, bool]]:
        """The key and the size of each, and whether it has been computed. A history adopts them."""
        saved, plan = node.saved, node.plan
        if plan is not None and not isinstance(saved, tuple):  # A closure likely holds the results.
            return [((node.index, at), y.nbytes, False) for at, y in enumerate(plan.outputs)]
        tensors = [
            x for x in tensors_in(saved) if spec_of(x).nbytes >= smallest and not is_traced(x)
        ]
        if self.history is not None:
            for x in tensors:
                exchange_value(x, self.history.adopt)
        return [(storage_key(x), spec_of(x).nbytes, not is_pending(x)) for x in tensors]

    def before_pass(self, tape: Any) -> None:
        """The default is there to avoid running out of memory, which this tape has not."""
        if self.history is not None:
            self._count(tape)
            restart_log()
            self.history.recount()
            if not self._is_default and sum(self._needs()) > self.limit:
                raise self._error("")

    def release(self, tape: Any) -> None:
        if self.history is not None:
            self.history.leave(tape)

    def _needs(self) -> tuple[int, int]:
        """For what cannot be computed again, and to compute the rest."""
        if self.history is None or self._member is None:
            return 0, 0
        return self._member.given_bytes, self._largest + self.history.room_for_anchors(self._member)

    def _error(self, when: str) -> Exception:
        given, working = self._needs()
        return ResourceExhaustedError(
            f"This tape cannot keep within {int(self.limit):,} bytes. It needs memory_limit="
            f"{given + working} or more{when}. Of that, {working / 2**20:,.1f} MiB is for a few "
            "copies of the arrays that the loop carries from step to step, and "
            f"{given / 2**20:,.1f} MiB for what cannot be computed again: the results of host ops "
            "and SciPy, and NumPy's data, which includes draws, computed indices, and whatever "
            "autotape.numpy computes from unrecorded arrays. Raise the limit, carry less, or make "
            "such data with the ops of Tensors, such as at.sin and at.random."
        )
