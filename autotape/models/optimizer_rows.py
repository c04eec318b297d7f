"""Runs an optimiser's step on the rows of a table that have a gradient, where that changes nothing.

The step's own jaxpr decides. It must treat each element of the table, and of the state that goes
with it, on its own, and only add to each a term that is 0 wherever the gradient is. The same jaxpr
then runs on the rows. Some made-up rows with no gradient go with them, and show whether those terms
are 0 at this step's learning rate.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autotape.backends.interpreter.jaxprs import CALLS
from autotape.backends.interpreter.primitives import Unsupported, elementwise_action
from autotape.gradients.lift import lift
from autotape.ir.spec import Spec
from autotape.runtime.rows import Rows, on_host, row_log, rows_of, write_rows
from autotape.runtime.tensor import Tensor
from autotape.runtime.trace import ClosedTrace
from autotape.runtime.variable import Variable, assign_all, current_values
from autotape.support.jax_trace import Literal

# What the made-up rows hold, in the table and in its state
_PROBES = np.array([0, np.finfo(np.float32).tiny, 1, np.finfo(np.float32).max], np.float32)


class _Node(NamedTuple):
    equation: Any
    inputs: list[int]
    outputs: list[int]


class _Listing:
    """A jaxpr with its inner calls spliced in. Its values are numbered, from its inputs on."""

    def __init__(self, closed: Any) -> None:
        self.shapes = [aval.shape for aval in closed.in_avals]
        self.input_count = len(self.shapes)
        self.constants: dict[int, Any] = {}
        self.nodes: list[_Node] = []
        self.outputs = self._splice(closed, range(self.input_count))

    def _new(self, variable: Any, constant: Any = None) -> int:
        self.shapes.append(getattr(variable.aval, "shape", ()))
        if constant is not None:
            self.constants[len(self.shapes) - 1] = constant
        return len(self.shapes) - 1

    def _splice(self, closed: Any, arguments: Sequence[int]) -> list[int]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, constant in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            known[variable] = self._new(variable, constant)

        def read(x: Any) -> int:
            return self._new(x, x.val) if isinstance(x, Literal) else known[x]

        for equation in jaxpr.eqns:
            name, inputs = equation.primitive.name, list(map(read, equation.invars))
            if name in CALLS:
                outputs = self._splice(equation.params[CALLS[name]], inputs)
            elif name == "copy" or _only_changes_weakness(equation):
                outputs = inputs
            else:
                outputs = list(map(self._new, equation.outvars))
                self.nodes.append(_Node(equation, inputs, outputs))
            known.update(zip(equation.outvars, outputs, strict=True))
        return list(map(read, jaxpr.outvars))

    def is_elementwise(self, node: _Node) -> bool:
        shapes = {self.shapes[x] for x in node.inputs + node.outputs} - {()}
        if node.equation.primitive.name == "broadcast_in_dim":
            return not self.shapes[node.inputs[0]]
        try:
            return len(shapes) == 1 and bool(elementwise_action(node.equation))
        except Unsupported:
            return False


def _only_changes_weakness(equation: Any) -> bool:
    if equation.primitive.name != "convert_element_type":
        return False
    old, new = equation.invars[0].aval, equation.outvars[0].aval
    return bool(old.shape) and old.dtype == new.dtype


class _Table(NamedTuple):
    members: set[int]  # The values that have a row for each of its rows
    updated: list[int]  # Its position among the updated Variables, and those of its state
    zeros: set[int]  # The members that must be 0 in a row with no gradient


def _members(listing: _Listing, seeds: list[int]) -> set[int]:
    """The values that elementwise primitives connect to these."""
    shape = listing.shapes[seeds[0]]
    neighbours: dict[int, list[int]] = collections.defaultdict(list)
    for node in listing.nodes:
        values = [x for x in node.inputs + node.outputs if listing.shapes[x] == shape]
        if values and listing.is_elementwise(node):
            for x in values:
                neighbours[x] += values
    members, unvisited = set(seeds), list(seeds)
    while unvisited:
        unvisited += (found := set(neighbours[unvisited.pop()]) - members)
        members |= found
    return members


def _table(listing: _Listing, number: int, count: int) -> _Table | None:
    """None unless the step leaves a row with no gradient as it is, given the table's `zeros`.

    The step takes `count` gradients, and then the old values of its results.
    """
    members = _members(listing, [number, count + number])
    held = sorted(x for x in members if x < listing.input_count and x != number)
    if held[0] != count + number or any(x < 2 * count for x in held[1:]):
        return None
    if not members.isdisjoint(listing.constants):
        return None
    # All three speak of the rows with no gradient.
    uniform = {number}  # These are the same in each of them.
    zero_if = {number: {number}}  # These are 0 in each, if some values are in the made-up rows.
    same = {x: x for x in held}  # These are an input, unchanged.
    zeros: set[int] = set()
    for node in listing.nodes:
        name, rows = node.equation.primitive.name, [x for x in node.inputs if x in members]
        if members.isdisjoint(node.inputs + node.outputs):
            continue
        if len(node.outputs) != 1:
            return None
        (out,) = node.outputs
        if name == "reduce_sum" and not listing.shapes[out] and rows[0] in uniform:
            zeros.add(rows[0])  # As in a norm of the gradient
        elif not listing.is_elementwise(node):
            return None
        elif uniform.issuperset(rows):
            uniform.add(out)
            zero_if[out] = {out}
        elif name in ("mul", "div", "neg"):
            factors = [x for x in node.inputs[: 2 if name == "mul" else 1] if x in zero_if]
            if factors:
                zero_if[out] = zero_if[min(factors, key=uniform.__contains__)] | {out}
        elif name in ("add", "sub", "select_n"):
            terms = node.inputs[1:] if name == "select_n" else node.inputs
            if all(x in zero_if for x in terms):
                zero_if[out] = {out}.union(*[zero_if[x] for x in terms])
            elif name == "select_n":
                if terms[0] in same and len({same.get(x) for x in terms}) == 1:
                    same[out] = same[terms[0]]
            else:
                kept, term = terms[::-1] if name == "add" and terms[1] in same else terms
                if kept in same and term in zero_if:
                    same[out] = same[kept]
                    zeros |= zero_if[term]
    for old, new in enumerate(listing.outputs, count):
        if same.get(new) != old if old in members else new in members:
            return None
    return _Table(members, [x - count for x in held], zeros)


def _on_rows(listing: _Listing, tables: dict[int, _Table], *arrays: Any) -> tuple[list[Any], Any]:
    """The step's results, and whether it has left the rows with no gradient alone."""
    values = dict(enumerate(arrays)) | listing.constants
    shapes = {x: arrays[number].shape for number, table in tables.items() for x in table.members}
    for equation, inputs, outputs in listing.nodes:
        primitive, operands = equation.primitive, [values[x] for x in inputs]
        if primitive.name == "broadcast_in_dim" and outputs[0] in shapes:
            results = jax.lax.broadcast(operands[0], shapes[outputs[0]])
        else:
            results = primitive.bind(*operands, **equation.params)
        values.update(
            zip(outputs, results if primitive.multiple_results else [results], strict=True)
        )
    probes = [values[x][-len(_PROBES) :].ravel() for t in tables.values() for x in sorted(t.zeros)]
    is_idle = jnp.all(jnp.concatenate(probes) == 0) if probes else jnp.asarray(True)
    return [values[x] for x in listing.outputs], is_idle


def _padded(rows: np.ndarray, filling: np.ndarray) -> Tensor:
    """With the made-up rows, and up to one of few lengths, since each length is traced."""
    needed = len(rows) + len(_PROBES)
    unit = 1 << max(5, needed.bit_length() - 3)
    padded = np.empty((-(-needed // unit) * unit, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    padded[len(rows) :] = filling.take(np.arange(len(padded) - len(rows)), 0, mode="wrap")
    return on_host(padded)


class RowStep:
    """A lifted `step` from gradients and old values to new ones, for the tables at `numbers`."""

    def __init__(
        self,
        step: Callable[[list[Tensor]], Any],
        specs: Sequence[Spec],
        numbers: Sequence[int],
        count: int,
    ) -> None:
        trace = ClosedTrace()
        with trace.active():
            step(list(map(trace.placeholder, specs)))
        closed = trace.steps()[0][0].jaxpr  # Of the one call, which the dense path makes too
        listing = _Listing(closed)
        found = {number: _table(listing, number, count) for number in numbers}
        self._tables = {n: table for n, table in found.items() if table and not closed.effects}
        self.refused = found.keys() - self._tables.keys()
        self._run = lift(functools.partial(_on_rows, listing, self._tables))

    def apply(self, gradients: list[Tensor], updated: list[Variable]) -> bool:
        """False if it has changed nothing, and the whole step must run."""
        found: dict[int, Rows] = {}
        for number in self._tables:
            if (log := row_log(gradients[number])) is None or (rows := log.rows()) is None:
                return False
            found[number] = rows
        if not found:
            return False
        ids = {at: found[n].ids for n, table in self._tables.items() for at in table.updated}
        others = [at for at in range(len(updated)) if at not in ids]
        old = dict(zip(others, current_values([updated[at] for at in others]), strict=True))
        for at, own in ids.items():
            probes = _PROBES.reshape(-1, *[1] * (updated[at].ndim - 1))
            old[at] = _padded(rows_of(updated[at], own), probes)
        gradients = gradients.copy()
        for number, rows in found.items():
            gradients[number] = _padded(rows.values[:-1], rows.values[-1:])
        new, is_idle = self._run(*gradients, *[old[at] for at in range(len(updated))])
        if not is_idle.item():
            return False
        written = {at: new[at].numpy()[: len(own)] for at, own in ids.items()}
        assign_all([updated[at] for at in others], [new[at] for at in others])
        for at, values in written.items():
            write_rows(updated[at], ids[at], values)
        return True
