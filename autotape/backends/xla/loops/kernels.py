"""The calls that a rolled graph is made of.

A table holds one value for each trip, along a new first axis. On a CPU it has spare rows, and the
number of trips is a run-time value, so that loops of different lengths share a program.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from autotape.backends.xla.loops.products import TRIPS_PER_PRODUCT, Product, without_products
from autotape.backends.xla.range_flag import checks_range
from autotape.ir.call import NO_EFFECTS, Call, Effects, interned_call
from autotape.ir.graph import Graph
from autotape.ir.op import Op
from autotape.ir.settings import Settings
from autotape.ir.spec import Spec, make_spec
from autotape.ir.weak_types import strongly_typed, typed_as


def table_spec(row: Spec, rows: int) -> Spec:
    return make_spec((rows, *row.stored_shape), row.dtype, device=row.device)


class Loop(NamedTuple):
    """A loop's operands are its trip count, `constants`, the first values of what it carries, its
    tables, its index vectors, and the trip of each pick. A pick is a value that is needed after the
    loop from one trip only, and so fills no table.

    The body's inputs are the constants, the carried values and a row for each of `columns`. Its
    outputs are the new carried values, a row for each table that it fills, and the picks. The
    loop's outputs are those tables and picks.
    """

    body: Graph
    constants: int
    lags: tuple[int, ...]  # For each carried value, how many trips later it is read
    tables: int
    columns: tuple[tuple[int, int | None, Spec], ...]  # Table, index vector (None: the trip), spec
    filled: tuple[Spec, ...]
    picks: tuple[tuple[Spec, bool], ...]  # With whether it is from the last trip
    fixed_trips: int | None  # The trip count, where XLA must see it as a constant

    def run(self, trips: Any, *operands: Any) -> list[Any]:
        supply = iter(operands)
        constants = [next(supply) for _ in range(self.constants)]
        queues = [[strongly_typed(next(supply)) for _ in range(lag)] for lag in self.lags]
        tables = [next(supply) for _ in range(self.tables)]
        rest = list(supply)
        indices, pick_trips = (
            rest[: len(rest) - len(self.picks)],
            rest[len(rest) - len(self.picks) :],
        )

        # The stretches between products are loops whose bounds vary.
        body, products = (self.body, []) if self.fixed_trips else self._without_products()
        apply = _with_invariants_done(body, constants, len(self.lags) + len(self.columns))
        # A pick of a carried value from the last trip is already kept, so it needs no second copy.
        carried = {slot: i for i, slot in enumerate(self.body.outputs[: len(self.lags)])}
        pick_slots = self.body.outputs[len(self.lags) + len(self.filled) :]
        queue_of = [
            carried.get(slot) if last else None
            for slot, (_, last) in zip(pick_slots, self.picks, strict=True)
        ]

        def trip(number: Any, state: Any) -> Any:
            queues, filled, picks, factors = state
            positions = [_row(vector, number) for vector in indices]
            rows = [
                _typed_row(tables[table], number if index is None else positions[index], spec)
                for table, index, spec in self.columns
            ]
            row = lax.rem(number, jnp.int32(TRIPS_PER_PRODUCT))
            inputs = [*constants, *(queue[0] for queue in queues), *rows]
            outputs = map(strongly_typed, body.evaluate(inputs, apply()))
            return (
                [[*queue[1:], next(outputs)] for queue in queues],
                [_with_row(table, number, next(outputs)) for table in filled],
                [
                    _picked(old, next(outputs), last or number == wanted)
                    for old, wanted, (_, last) in zip(picks, pick_trips, self.picks, strict=True)
                ],
                [
                    [_with_row(left, row, next(outputs).T), _with_row(right, row, next(outputs))]
                    for left, right in factors
                ],
            )

        filled = [lax.empty(spec.shape, spec.dtype) for spec in self.filled]
        picks = [
            jnp.zeros(spec.stored_shape, spec.dtype) if queue is None else None
            for (spec, _), queue in zip(self.picks, queue_of, strict=True)
        ]
        state = queues, filled, picks
        if self.fixed_trips:
            queues, filled, picks, _ = lax.fori_loop(
                0, self.fixed_trips, lambda i, s: trip(jnp.int32(i), s), (*state, [])
            )
        else:
            queues, filled, picks = _run_trips(trips.astype(jnp.int32), trip, state, products)
        picks = [x if i is None else queues[i][-1] for x, i in zip(picks, queue_of, strict=True)]
        return [*filled, *picks]

    def _without_products(self) -> tuple[Graph, list[Product]]:
        inputs = {i: ~(self.constants + i) for i, lag in enumerate(self.lags) if lag == 1}
        first_pick = len(self.lags) + len(self.filled)
        early_picks = [i for i, (_, last) in enumerate(self.picks, first_pick) if not last]
        return without_products(self.body, inputs, [*range(first_pick), *early_picks])


def _run_trips(trips: Any, trip: Callable[..., Any], state: Any, products: list[Product]) -> Any:
    """Runs the loop, and after each stretch of it adds the products that its body leaves out."""
    if not products:
        return lax.fori_loop(jnp.int32(0), trips, trip, (*state, []))[:-1]

    def stretch(number: Any, state: Any) -> Any:
        start = number * TRIPS_PER_PRODUCT
        stop = jnp.minimum(start + TRIPS_PER_PRODUCT, trips)
        empty = [product.empty_tables() for product in products]
        queues, filled, picks, factors = lax.fori_loop(start, stop, trip, (*state, empty))
        for product, tables in zip(products, factors, strict=True):
            queues[product.carried][0] += product.total(tables)
        return queues, filled, picks

    return lax.fori_loop(jnp.int32(0), -(-trips // TRIPS_PER_PRODUCT), stretch, state)


def _with_invariants_done(body: Graph, constants: Sequence[Any], others: int) -> Callable[[], Any]:
    """Computes what is the same on every trip, and gives a maker of `apply` for `body.evaluate`.

    XLA's CPU backend does not hoist. A product with a weight's transpose would repack the weight
    on every trip, which takes 4x as long as the product.
    """
    known: list[Sequence[Any] | None] = []

    def compute(call: Call, *operands: Any) -> Sequence[Any]:
        grows = sum(s.nbytes for s in call.outputs) > sum(s.nbytes for s in call.inputs)
        varies = grows or call.op.traits.forbids_merging or any(x is None for x in operands)
        known.append(None if varies else call.emit(*operands))
        return known[-1] or [None] * len(call.outputs)

    body.evaluate([*constants, *[None] * others], compute)

    def new_apply() -> Callable[..., Sequence[Any]]:
        results = iter(known)
        return lambda call, *operands: next(results) or call.emit(*operands)

    return new_apply


def _picked(old: Any, new: Any, is_wanted: Any) -> Any:
    if old is None:
        return None
    return new if is_wanted is True else jnp.where(is_wanted, new, old)


def _row(table: Any, index: Any) -> Any:
    return lax.dynamic_index_in_dim(table, index, 0, False, allow_negative_indices=False)


def _with_row(table: Any, index: Any, row: Any) -> Any:
    return lax.dynamic_update_index_in_dim(table, row, index, 0, allow_negative_indices=False)


def _typed_row(table: Any, index: Any, spec: Spec) -> Any:
    row = _row(table, index)
    return row if row.ndim else typed_as(spec, row)


def _call(
    name: str,
    key: Hashable,
    kernel: Callable[..., Sequence[Any]],
    inputs: Sequence[Spec],
    outputs: Sequence[Spec],
    settings: Settings,
    steps: int = 1,
    effects: Effects = NO_EFFECTS,
) -> Call:
    device = next((spec.device for spec in outputs if spec.device), None)

    def make() -> Call:
        op = Op(name, kernel)
        return Call(
            op,
            {},
            tuple(inputs),
            tuple(outputs),
            True,
            settings,
            device,
            weight=steps,
            effects=effects,
        )

    return interned_call((name, key, *inputs, *outputs, settings), make)


def loop_call(loop: Loop, inputs: Sequence[Spec], settings: Settings) -> Call:
    outputs = [*loop.filled, *(spec for spec, _ in loop.picks)]
    effects = Effects(checks_range=checks_range(loop.body))
    return _call("Loop", loop, loop.run, inputs, outputs, settings, len(loop.body.steps), effects)


def row_call(table: Spec, index: Spec, row: Spec, settings: Settings) -> Call:
    return _call("Row", row, lambda t, i: [_typed_row(t, i, row)], [table, index], [row], settings)


def table_call(tables: Sequence[Spec], row: Spec, singles: int, settings: Settings) -> Call:
    """Joins whole tables, and then single rows, into one."""

    def kernel(*parts: Any) -> list[Any]:
        rows = [jnp.stack(parts[len(tables) :])] if singles else []
        return [jnp.concatenate([*parts[: len(tables)], *rows])]

    joined = table_spec(row, sum(table.shape[0] for table in tables) + singles)
    return _call("Table", len(tables), kernel, [*tables, *[row] * singles], [joined], settings)


def stack_call(table: Spec, index: Spec, stack: Call) -> Call:
    """What `stack` gives for the table's rows at `index`, without one operand for each."""
    axis = len(stack.outputs[0].axes) + stack.attrs["axis"]

    def kernel(table: Any, index: Any) -> list[Any]:
        return [jnp.moveaxis(table.at[index].get(mode="promise_in_bounds"), 0, axis)]

    return _call("StackRows", axis, kernel, [table, index], stack.outputs, stack.settings)
