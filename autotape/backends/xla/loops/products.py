"""Takes a running sum of matrix products, such as a weight's gradient, out of a loop's body.

The sum of `a[t] @ b[t]` over several trips is one product of the joined factors. When those are
thin, it saves writing and adding a whole matrix on every trip.
"""

import collections
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from autotape.ir.call import Call
from autotape.ir.graph import Graph

TRIPS_PER_PRODUCT = 16
MAX_DEPTH = 64  # A product that sums over more than this is efficient by itself.
MIN_SIZE = 2**15  # In elements. A smaller sum stays in the cache, and gains nothing.


class Product(NamedTuple):
    carried: int  # Which of the loop's carried values it is added to
    call: Call

    def empty_tables(self) -> list[Any]:
        """For the left factor's transpose and the right factor. Rows left at zero add nothing."""
        left, right = self.call.inputs
        shapes = left.shape[::-1], right.shape
        return [jnp.zeros((TRIPS_PER_PRODUCT, *shape), left.dtype) for shape in shapes]

    def total(self, tables: Sequence[Any]) -> Any:
        left, right = (table.reshape(-1, table.shape[-1]) for table in tables)
        return self.call.emit(left.T, right)[0]


def without_products(
    body: Graph, inputs: dict[int, int], kept: Collection[int]
) -> tuple[Graph, list[Product]]:
    """A body that leaves these products out of its sums, and has their factors as last outputs.

    `inputs` gives the input slot of each carried value that the next trip reads, by its position
    among the outputs. `kept` are the positions of outputs that are needed from every trip.
    """
    readers = collections.defaultdict(list)
    for at, step in enumerate(body.steps):
        for slot in step[1:] if step else ():
            readers[slot].append(at)
    steps: Sequence[Any] = body.steps

    def only_reader(slot: int) -> int | None:
        return readers[slot][0] if len(readers[slot]) == 1 and slot not in body.outputs else None

    products, factors = [], []
    skipped: dict[int, int] = {}  # From a sum that is left out to the one before it
    for carried, slot in inputs.items():
        sums = []
        while (reader := only_reader(slot)) is not None and _is_plain_sum(steps[reader][0]):
            sums.append((reader, slot, sum(steps[reader][1:]) - slot))
            slot = reader
        # A partial sum that anything else sees must be complete.
        if readers[slot] or [i for i in kept if body.outputs[i] == slot] != [carried]:
            continue
        for at, before, term in sums:
            if term >= 0 and steps[term] and only_reader(term) and _is_thin(steps[term][0]):
                skipped[at] = skipped.get(before, before)
                products.append(Product(carried, steps[term][0]))
                factors += steps[term][1:]
    if not products:
        return body, []
    rewired = tuple(s and (s[0], *[skipped.get(slot, slot) for slot in s[1:]]) for s in steps)
    outputs = [skipped.get(slot, slot) for slot in body.outputs]
    return Graph(rewired, (*outputs, *factors)).pruned(), products


def _is_plain_sum(call: Call) -> bool:
    return call.op.traits.adds and call.inputs[0] is call.inputs[1]


def _is_thin(call: Call) -> bool:
    if not call.op.traits.multiplies_matrices or call.axes:
        return False
    (left, right), (result,) = call.inputs, call.outputs
    return (
        left.ndim == right.ndim == 2
        and left.dtype == right.dtype
        and left.dtype.itemsize >= 4  # Half precision would round differently.
        and 0 < right.shape[0] <= MAX_DEPTH
        and result.size >= max(MIN_SIZE, left.size + right.size)
    )
