"""Gradients of large tables, kept as the rows that were read, and writes to those rows alone.

Such a gradient is an ordinary tensor that is pending in a `RowLog` of its own. So whatever needs
its whole value finds it as it finds any pending value, and only an update asks for the rows.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse

from autotape import core
from autotape.backends.failure import Failure
from autotape.backends.platforms import can_interpret
from autotape.backends.xla.meshes import Meshes
from autotape.ir.call import Call
from autotape.ir.forms.families import custom
from autotape.ir.forms.recipes import moving
from autotape.ir.forms.rules import FLOAT32, created
from autotape.ir.op import Form, Op
from autotape.ir.resolve import resolve
from autotape.ir.settings import current_settings
from autotape.ir.spec import Spec, make_spec
from autotape.runtime.log import Log
from autotape.runtime.state import local, only_tapes_listen, unobserved
from autotape.runtime.tensor import Operand, Tensor, new_tensor
from autotape.runtime.trace import outside_own_traces
from autotape.support.contexts import overriding
from autotape.support.jax_trace import is_jax_tracing, outside_traces

# A smaller table is rewritten in the time that it takes to find its rows.
MIN_TABLE_BYTES = 2**21
_ROWS_PER_READ = 4  # A table has at least this many rows for each one that is read.
_MAX_DEPTH = 8  # Of ops on rows that wait. A longer chain would keep every step's rows alive.

# By the id of its array: the value of each Variable whose last update was by rows
_written: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


class Rows(NamedTuple):
    ids: np.ndarray  # Distinct, and not negative
    values: np.ndarray  # A row for each, and then one that stands for all the other rows


def reads_few_rows(table: Spec, count: int) -> bool:
    """Whether it is a table whose gradient is worth keeping as `count` rows."""
    return (
        table.nbytes >= MIN_TABLE_BYTES
        and 0 < count * _ROWS_PER_READ <= table.shape[0] < 2**31
        and table is make_spec(table.shape, FLOAT32)
    )


def _runs_on_host() -> bool:
    state = local.state
    if not only_tapes_listen() or state.open_axes or Meshes.in_use or is_jax_tracing():
        return False
    if state.log.settings is current_settings():
        return state.log.interprets or state.log.expects_program  # The same answer, sooner
    return state.mode != "compiled" and can_interpret()


def can_keep_rows() -> bool:
    """Whether ops on rows may stand for ops on tables: nothing would see the difference."""
    state = local.state
    is_heard = state.recorders or state.earlier_values or state.recorders_elsewhere()
    return not is_heard and _runs_on_host()


def on_host(array: np.ndarray) -> Tensor:
    """A tensor of an array that nothing will write to."""
    return new_tensor(make_spec(array.shape, array.dtype), array)


class _SideLog(Log):
    """Never a program, which would copy a table, and be compiled for each count of rows."""

    def run_by_policy(self) -> Failure | None:
        return self.run()


def _aside(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """The function's result, pending outside this thread's log."""
    state, log = local.state, _SideLog()
    log.start(current_settings(), state.mode)
    state.general_calls += 1
    with overriding(state, log=log):
        return function(*arguments)


# It only gives a `RowLog`'s step its spec.
_TABLE = Op(
    "RowGradient",
    lambda *, shape: jnp.zeros(shape, FLOAT32),
    Form(lambda *, shape: created(shape, FLOAT32)),
)


class RowLog(Log):
    """Has one step, which it never runs. A subclass says what that step's value is."""

    depth = 0
    _rows: Rows | None = None
    _dense: Tensor | None = None

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec, self.steps_settings = spec, current_settings()

    def tensor(self) -> Tensor:
        call = resolve(_TABLE, (), {"shape": self.spec.shape}, self.steps_settings)
        return self.append(call, ())[0]  # type: ignore[index]

    def rows(self) -> Rows | None:
        """Computed now. None if only the whole value is left."""
        raise NotImplementedError

    def _logged(self) -> Tensor:
        raise NotImplementedError

    def dense(self) -> Tensor:
        """The value, by the ops that would have given it. They join this thread's log."""
        if self._dense is None:
            with outside_own_traces(), unobserved(), outside_traces():
                with self.steps_settings.applied():
                    self._dense = self._logged()
        return self._dense

    def run_by_policy(self) -> Failure | None:
        value = self.dense()._stored()
        return self.deliver(self.export()[-1], [value])


class Gathered(RowLog):
    """The sum of `terms`, each of which is some indices and a row for each. `whole` logs it."""

    def __init__(
        self, spec: Spec, terms: Sequence[tuple[Tensor, Tensor]], whole: Callable[[], Tensor]
    ) -> None:
        super().__init__(spec)
        self.terms, self._whole = terms, whole

    def _logged(self) -> Tensor:
        return self._whole()

    def rows(self) -> Rows:
        if self._rows is None:
            size, *row = self.spec.shape
            ids = _joined([indices for indices, _ in self.terms], ()).astype(np.intp)
            values = _joined([values for _, values in self.terms], (math.prod(row),))
            if not (is_valid := (ids >= -size) & (ids < size)).all():  # Such a read gave NaN.
                ids, values = ids[is_valid], values[is_valid]
            ids, places = np.unique(ids % size, return_inverse=True)
            ones = np.ones(len(places), FLOAT32), places, np.arange(len(places) + 1)
            sums = scipy.sparse.csc_array(ones, (len(ids) + 1, len(places))) @ values
            self._rows = Rows(ids, sums.reshape(-1, *row))
        return self._rows


def _joined(tensors: Sequence[Tensor], row: tuple[int, ...]) -> np.ndarray:
    arrays = [np.asarray(x._stored()).reshape(-1, *row) for x in tensors]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


class _Mapped(RowLog):
    """An elementwise op on such gradients and on scalars."""

    def __init__(self, call: Call, operands: Sequence[RowLog | Tensor]) -> None:
        super().__init__(call.outputs[0])
        self._call, self._operands = call, operands
        self.depth = 1 + max([x.depth for x in operands if isinstance(x, RowLog)])

    def _logged(self) -> Tensor:
        if operands := self._operands:
            inputs = [x.dense() if isinstance(x, RowLog) else x for x in operands]
            self._dense = core.apply(self._call.op, inputs, self._call.attrs)
            self._operands = ()  # Or a program would have to give each of them as a result.
        elif self._rows is not None:
            array = np.full(self.spec.shape, self._rows.values[-1])
            array[self._rows.ids] = self._rows.values[:-1]
            return on_host(array)
        return self._dense  # type: ignore[return-value]

    def rows(self) -> Rows | None:
        operands = self._operands
        found: dict[Any, Any] = {x: x.rows() for x in operands if isinstance(x, RowLog)}
        if found and all(found.values()):
            first, *others = [rows.ids for rows in found.values()]
            ids = np.unique(np.concatenate([first, *others])) if others else first
            inputs = [_spread(found[x], ids) if isinstance(x, RowLog) else x for x in operands]
            with self.steps_settings.applied():
                values = _aside(core.apply, self._call.op, inputs, self._call.attrs)._stored()
            self._rows, self._operands, self.depth = Rows(ids, np.asarray(values)), (), 0
        return self._rows


def _spread(rows: Rows, ids: np.ndarray) -> Tensor:
    """Its values for `ids`, which include its own."""
    if len(ids) == len(rows.ids):
        return on_host(rows.values)
    places = np.full(len(ids) + 1, -1)
    places[np.searchsorted(ids, rows.ids)] = np.arange(len(rows.ids))
    return on_host(rows.values[places])


def row_log(x: Any) -> RowLog | None:
    """The log of a gradient that is kept as rows, or None for anything else."""
    return x._log if type(x) is Tensor and isinstance(x._log, RowLog) else None


def mapped_over_rows(call: Call, inputs: Sequence[Tensor]) -> Tensor | None:
    """The call's result, if that too can be kept as rows."""
    if not call.op.traits.elementwise or call.multiple or call.op.form.numpy is None:
        return None
    operands = [row_log(x) or x for x in inputs]
    logs = [x for x in operands if isinstance(x, RowLog)]
    if not logs or any([x.spec is not call.outputs[0] for x in logs]) or not can_keep_rows():
        return None
    if any([x.ndim or x._failure or x._is_tracer for x in operands if isinstance(x, Tensor)]):
        return None
    if any([x._log is not None and x._log.is_trace for x in inputs]):
        return None
    log = _Mapped(call, operands)
    return None if log.depth > _MAX_DEPTH and log.rows() is None else log.tensor()


def read_rows(gather: Callable[..., Tensor], table: Operand, indices: Tensor) -> Tensor:
    """`gather(table, indices)`, for a read of which `reads_few_rows` holds."""
    for recorder in local.state.recorders:
        recorder.tables |= {table._spec}
    held = table._held()
    known = None if held is None else _written.get(id(held._value))
    if known is None or known._value is not held._value or not _runs_on_host():  # type: ignore[union-attr]
        return gather(table, indices)
    # A program that took the table would keep a copy of it, or a hold on its buffer.
    rows = _aside(gather, table, indices)
    rows._started()
    return rows


def _set_rows(table: Any, rows: Any, ids: Any) -> Any:
    table[ids] = rows
    return table


_ASSIGN_ROWS = Op(
    "AssignRows",
    lambda table, rows, ids: table.at[ids].set(rows),
    custom(
        lambda table, rows, ids: table,
        _set_rows,
        passes=0,
        in_place=True,
        native=moving("scatter_set", data=slice(2)),  # No interrupt can land inside it.
    ),
)


def rows_of(table: Any, ids: np.ndarray) -> np.ndarray:
    """A copy of these rows of a Variable."""
    return np.asarray(table._kept()._stored()).take(ids, 0)


def write_rows(table: Any, ids: np.ndarray, rows: np.ndarray) -> None:
    """Assigns them to a Variable. The core writes into its buffer if nothing else can see that."""
    log = local.state.log
    log.flush()  # A step that waits may still need the old value.
    log.ends_before_a_tape = True
    with table._lock:
        operands = on_host(rows), on_host(ids.astype(np.int32))
        table._hold(new := _aside(core.apply, _ASSIGN_ROWS, (table._kept(), *operands)))
        _written[id(new._stored())] = new
