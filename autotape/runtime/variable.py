"""A mutable holder of a tensor."""

import functools
import itertools
import operator
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autotape import core
from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.ir.engine_ops import IDENTITY
from autotape.ir.forms.families import CAST, arithmetic
from autotape.ir.op import Op
from autotape.ir.settings import current_settings, wide_enough
from autotape.ir.spec import Spec, make_spec
from autotape.runtime.convert import checked_dtype, from_data, holds_tensors
from autotape.runtime.dispatch import apply, as_function, note_elsewhere, to_tensor
from autotape.runtime.mutable import Mutable
from autotape.runtime.replacement import Replacement
from autotape.runtime.rows import RowLog, can_keep_rows, rows_of, write_rows
from autotape.runtime.state import local
from autotape.runtime.tensor import Operand, Tensor, new_tensor, spec_of, specs_of
from autotape.runtime.widths import is_wide, narrowed
from autotape.support.clock import tick
from autotape.support.contexts import context
from autotape.support.jax_trace import (
    current_jax_trace,
    is_jax_staging,
    is_jax_tracing,
    outside_traces,
)

_identities = itertools.count()
_MANY_VIEWS = 32
_identity = as_function(IDENTITY)
# These run on untracked values only, so they need no rules.
_STRENGTHEN = Op("Assign", lambda x, *, dtype: jax.lax.convert_element_type(x, dtype), CAST)
_add = as_function(Op("AssignAdd", lambda x, y: jnp.add(x, y), arithmetic(operator.add)))
_subtract = as_function(Op("AssignSub", lambda x, y: jnp.subtract(x, y), arithmetic(operator.sub)))


def _refused(symbol: str, remedy: str) -> Any:
    """An augmented assignment, which may mean an update (`w -= step`) or not (`h = b; h += x`)."""

    def method(variable: "Variable", other: Any) -> Any:
        raise InvalidArgumentError(
            f"`v {symbol} x` would leave {variable._label()} as it is, and bind the name to a new "
            f"tensor. To update the Variable, call v.{remedy}. If a new tensor is meant, write "
            f"`v = v {symbol[:-1]} x`."
        )

    return method


def _with_own_buffer(tensor: Tensor) -> Tensor:
    """The owner of a JAX array may donate it to `jax.jit`, or delete it."""
    if not isinstance(tensor._value, jax.Array) or tensor._is_tracer or tensor._spec.axes:
        return tensor
    with outside_traces(), wide_enough([tensor._spec]):
        array = tensor._stored()
        if tensor._spec.weak:  # A program that got a weak array would compile again for the next.
            array = jax.lax.convert_element_type(array, tensor.dtype)
        return new_tensor(tensor._spec, jax.device_put(array, may_alias=False))


class Link(NamedTuple):
    """While a Variable holds `stored`, the gradient of a read goes on to `source`."""

    stored: Tensor
    source: Tensor


class Variable(core.Operators, Operand):
    """A value of fixed shape and dtype that can be replaced. Use it wherever a tensor goes.

    Tapes watch a trainable Variable when it is read. No gradient flows through an assignment.

    Args:
        value: The first value, which fixes the shape and the dtype.
        trainable: If False, a tape tracks it only when told to `watch` it.
        name: Shown in errors and in the debugging tools.

    >>> w = at.Variable([1.0, 2.0])
    >>> _ = w.assign_sub(0.5 * w)
    >>> w.read()
    Tensor([0.5, 1. ], shape=(2,), dtype=float32)
    """

    __slots__ = (
        "trainable", "name", "_spec", "_tensor", "_identity", "_destroyed", "_last_read",
        "_assigned_at", "_rewritten_at", "_lock", "_views", "_jax_trace", "_link", "__weakref__",
    )  # fmt: skip
    # The thread's epoch, `trainable`, and the read that ops share while those two stay the same
    _last_read: tuple[object, bool, Tensor] | None
    _link: Link | None  # Outside any trace
    _is_state = False  # Whether traced code takes and gives its value as an argument and a result

    def __init__(self, value: Any, trainable: bool = True, name: str | None = None) -> None:
        given = to_tensor(value)
        tensor = _with_own_buffer(given)._alias()
        if tensor._spec.weak or tensor._spec.host_scalar:
            tensor = apply(_STRENGTHEN, [tensor], {"dtype": tensor.dtype})
        self._declare(tensor.shape, tensor.dtype, trainable, name)
        state = local.state
        for recorder in state.recorders:
            recorder.note_assign(self, given, initial=True)
        trace = state.trace
        self._keep(tensor if trace is None else trace.initial_value(tensor))

    @classmethod
    def uninitialized(
        cls, shape: Any, dtype: Any, trainable: bool = True, name: str | None = None
    ) -> "Variable":
        """A Variable that cannot be read until it is assigned."""
        variable = cls.__new__(cls)
        variable._declare(np.broadcast_shapes(shape), checked_dtype(dtype), trainable, name)
        return variable

    def _declare(self, shape: tuple, dtype: np.dtype, trainable: bool, name: str | None) -> None:
        self.trainable = trainable
        self.name = name
        self._spec = make_spec(shape, dtype)
        self._identity = next(_identities)
        self._jax_trace = current_jax_trace()  # That it was made in, and so begins anew with
        self._destroyed = False
        self._lock = threading.RLock()  # Held from the read of an update to its write
        self._views: list[weakref.ref] = []
        self._rewritten_at: int | None = None  # See `note_rewritten`.
        self._hold(None)

    def read(self) -> Tensor:
        """The current value, which later assignments do not change."""
        if (replacement := self._replacement()) is not None:
            return replacement.read()
        if (source := self._source()) is not None:
            value = _identity(source)
            for recorder in local.state.recorders:
                if not recorder.tracks(source):
                    recorder.read_variable(self, value)
            return value
        value = self._current()._alias()
        for recorder in local.state.recorders:
            recorder.read_variable(self, value)
        note_elsewhere(None, [self], [value])
        return value

    def assign(self, value: Any) -> "Variable":
        """Replaces the value with one of the same shape and dtype."""
        self._store(self._conforming(value, "assign"))
        return self

    def assign_add(self, delta: Any) -> "Variable":
        """Adds a value of the same shape and dtype, atomically."""
        return self._update(_add, delta, "assign_add")

    def assign_sub(self, delta: Any) -> "Variable":
        """Subtracts a value of the same shape and dtype, atomically."""
        return self._update(_subtract, delta, "assign_sub")

    def _update(self, function: Any, delta: Any, method: str) -> "Variable":
        with self._lock:
            if type(delta) is Tensor and isinstance(delta._log, RowLog):
                if self._update_rows(function, delta._log):
                    return self
            if core.update_variable(self, function.op, delta):
                return self
        delta = self._conforming(delta, method)
        self._end_earlier_value()
        with wide_enough([self._spec]), self._lock:
            self._store(function(self._current()._alias(), delta))
        return self

    def _update_rows(self, function: Any, delta: RowLog) -> bool:
        """False if the update is not one of a few rows alone."""
        if delta.spec is not self._spec or self._tensor is None or not can_keep_rows():
            return False
        if (rows := delta.rows()) is None or rows.values[-1].any():
            return False
        values = rows_of(self, rows.ids)
        with np.errstate(all="ignore"):
            (np.add if function is _add else np.subtract)(values, rows.values[:-1], out=values)
        write_rows(self, rows.ids, values)
        return True

    __iadd__ = _refused("+=", "assign_add(x)")
    __isub__ = _refused("-=", "assign_sub(x)")
    __imul__ = _refused("*=", "assign(v * x)")
    __itruediv__ = _refused("/=", "assign(v / x)")
    __ifloordiv__ = _refused("//=", "assign(v // x)")
    __imod__ = _refused("%=", "assign(v % x)")
    __ipow__ = _refused("**=", "assign(v ** x)")
    __imatmul__ = _refused("@=", "assign(v @ x)")
    __iand__ = _refused("&=", "assign(v & x)")
    __ior__ = _refused("|=", "assign(v | x)")
    __ixor__ = _refused("^=", "assign(v ^ x)")
    __ilshift__ = _refused("<<=", "assign(v << x)")
    __irshift__ = _refused(">>=", "assign(v >> x)")

    def destroy(self) -> None:
        """Frees the value for good. Tensors that were read from it stay valid."""
        self._destroyed = True
        self._hold(None)

    def __getstate__(self) -> tuple:
        """Leaves out the identity: a copy that shared it would also share its gradient."""
        declaration = self.shape, self.dtype, self.trainable, self.name
        return declaration, self._tensor, self._destroyed, getattr(self, "__dict__", {})

    def __setstate__(self, state: tuple) -> None:
        declaration, tensor, destroyed, subclass_attributes = state
        self._declare(*declaration)
        self._destroyed = destroyed
        if tensor is not None:
            self._store(tensor._alias())
        if subclass_attributes:
            vars(self).update(subclass_attributes)

    def _label(self) -> str:
        return f"Variable {self.name!r}" if self.name else f"Variable {self._spec}"

    def _current(self) -> Tensor:
        state = local.state
        if state.earlier_values and self._identity in state.earlier_values:
            earlier = state.earlier_values[self._identity]
            if type(earlier) is not Replacement:
                return earlier
            if earlier.applies():
                return earlier.value
        if state.trace is not None:
            return state.trace.use_of(self).current
        is_from_outside = is_jax_staging() and self._jax_trace != current_jax_trace()
        if is_from_outside and not any([r.guards_kernel for r in state.recorders]):
            raise FailedPreconditionError(
                f"{self._label()} was used inside jax.jit or another JAX function that traces its "
                "Python once, which would keep the present value for good. Pass the value in as an "
                "argument, or use at.function, which reads and assigns Variables on every call."
            )
        return self._kept()

    def _replacement(self) -> Replacement | None:
        earlier = local.state.earlier_values.get(self._identity)
        return earlier if type(earlier) is Replacement and earlier.applies() else None

    def _source(self) -> Tensor | None:
        """The recorded or traced tensor that a read stands for, if there is one."""
        state = local.state
        link = self._link if state.trace is None else state.trace.use_of(self).link
        if link is None or link.stored is not self._current():
            return None
        if state.trace is not None or any([r.tracks(link.source) for r in state.recorders]):
            return link.source
        is_tracked = any([r.tracks(link.source) for r in state.recorders_elsewhere()])
        return link.source if is_tracked else None

    def _link_to(self, source: Tensor) -> None:
        """Lets gradients pass through the last assignment, which was of `source`."""
        state = local.state
        if state.trace is not None:
            state.trace.use_of(self).link = Link(self._current(), source)
        elif state.recorders and self._spec.inexact:
            self._link = Link(self._current(), source)

    def _commit(self, result: Tensor) -> None:
        """Takes the value that traced code left it with."""
        self._store(result._alias())
        if self._is_state:
            self._link_to(result)

    def _pinned(self) -> Tensor | Replacement:
        """What `read_as` needs for later reads to be like the present ones."""
        return self._replacement() or self._current()._alias()

    def _end_earlier_value(self) -> None:
        values = local.state.earlier_values
        if values and type(values.get(self._identity)) is Replacement:
            raise FailedPreconditionError(
                f"{self._label()} is replaced by functional_call, so what is assigned to it would "
                "be lost. Leave it out of the values, or return its new value."
            )
        values.pop(self._identity, None)

    def _as_recorded(self) -> Operand:
        """What the recorders know it as."""
        return self.read() if self._replacement() or self._source() is not None else self

    @property
    def dtype(self) -> np.dtype:
        return (r.value if (r := self._replacement()) else self)._spec.dtype

    def _read(self) -> Any:
        return Operand._read(self._as_recorded())

    def _refuse_if_tracked(self, conversion: str) -> None:
        Operand._refuse_if_tracked(self._as_recorded(), conversion)

    def _refuse_plain_use(self, message: str) -> None:
        Operand._refuse_plain_use(self._as_recorded(), message)

    def _held(self) -> Tensor | None:
        return self._tensor

    def _kept(self) -> Tensor:
        """The value outside any trace."""
        tensor = self._tensor
        if tensor is None:
            self._refuse_if_destroyed()
            raise FailedPreconditionError(f"{self._label()} is uninitialised. Assign to it first.")
        return tensor

    def _refuse_if_destroyed(self) -> None:
        if self._destroyed:
            raise FailedPreconditionError(f"{self._label()} was destroyed. Make a new Variable.")

    def _read_as_operand(self) -> Tensor:
        state = local.state
        if not state.recorders:
            return self.read() if state.recorders_elsewhere() else self._current()
        last = self._last_read
        if last is None or last[0] is not state.epoch or last[1] is not self.trainable:
            last = self._last_read = (state.epoch, self.trainable, self.read())
        return last[2]

    def _forget_read(self) -> None:
        """Makes the next op read it anew, so that the recorders hear of it."""
        self._last_read = None

    def _note_view(self, view: Tensor) -> Tensor:
        """In NumPy and PyTorch it would follow the Variable, so a Module refuses to hold it."""
        views = self._views
        views.append(weakref.ref(view))
        if (count := len(views)) >= _MANY_VIEWS and count.bit_count() == 1:
            # Halving at least keeps the cost for each view constant.
            if 2 * len(live := [each for each in views if each() is not None]) <= count:
                self._views = live
        return view

    def _live_views(self) -> list[Tensor]:
        return [view for each in self._views if (view := each()) is not None]

    def _conforming(self, value: Any, method: str) -> Tensor:
        """`value` as an untracked tensor of this Variable's shape and dtype."""
        self._refuse_if_destroyed()
        if value is None:
            raise InvalidArgumentError(
                f"{self._label()}: {method} got None. If that is a gradient, the target does not "
                "depend on this Variable."
            )
        if self._spec.needs_x64 and not current_settings().x64:
            with wide_enough([self._spec]):
                return self._conforming(self._widened(value), method)
        if isinstance(value, Mutable) and spec_of(value).needs_x64 and not self._spec.needs_x64:
            dtype = jax.dtypes.canonicalize_dtype(value.dtype)  # As for NumPy's own arrays
            value = value.astype(dtype)
        untyped = type(value) in (bool, int, float, complex) or (
            isinstance(value, list | tuple) and not holds_tensors(value)
        )
        tensor = to_tensor(value)
        for recorder in local.state.recorders:
            recorder.note_assign(self, tensor)
        if is_wide(tensor._spec) and not current_settings().x64:
            tensor = narrowed(tensor)
        if type(value) is not Tensor and isinstance(value, jax.Array):
            tensor = _with_own_buffer(tensor)
        tensor = tensor._alias()
        spec, own = tensor._spec, self._spec
        if (untyped or spec.weak) and jnp.result_type(spec.dtype.type(0).item(), own.dtype) == (
            own.dtype
        ):
            tensor = (
                from_data(value, own.dtype)
                if untyped
                else apply(_STRENGTHEN, [tensor], {"dtype": own.dtype})
            )
            spec = tensor._spec
        if spec.shape != own.shape or spec.dtype != own.dtype:
            raise InvalidArgumentError(
                f"{self._label()} has shape {own.shape} and dtype {own.dtype}, but {method} got "
                f"shape {spec.shape} and dtype {spec.dtype}. Reshape or cast the value."
            )
        # A parallel Variable stays parallel, or its gradients would turn into their sum.
        return tensor if own.across is None else own.across.spread(tensor)

    def _widened(self, value: Any) -> Any:
        """With x64 off, whatever is computed from a 64-bit Variable has 32 bits, and must do."""
        dtype = getattr(value, "dtype", None)
        if dtype is None or dtype.kind != self.dtype.kind or 2 * dtype.itemsize != self.itemsize:
            return value
        tensor = to_tensor(value)
        for recorder in local.state.recorders:
            recorder.note_assign(self, tensor)
        return apply(_STRENGTHEN, [tensor._alias()], {"dtype": self.dtype})

    def _store(self, tensor: Tensor) -> None:
        self._end_earlier_value()
        trace = local.state.trace
        if trace is None:
            with self._lock:
                self._keep(tensor)
        else:
            trace.assign(self, tensor)
            self._last_read = None

    def _keep(self, tensor: Tensor) -> None:
        log, axes = tensor._log, tensor._spec.axes
        if axes and not all(axis.across_devices for axis in axes):
            raise InvalidArgumentError(
                f"{self._label()} cannot take a different value for each element of a vmap batch. "
                "Return the values, and assign outside."
            )
        if tensor._is_tracer:
            raise FailedPreconditionError(
                f"{self._label()} cannot keep a value that a JAX transformation is tracing. "
                "Return the value, and assign it outside."
            )
        if log is None:
            tensor._is_given = False
        elif self._tensor is None:
            log.ends_before_a_tape = True  # See `Activation.begin_step`.
        else:
            # It goes back to this value if the log fails to compute the new one.
            log.replaced.setdefault(self._identity, (self, self._tensor))
        self._hold(tensor)

    def _hold(self, tensor: Tensor | None) -> None:
        self._last_read = self._link = None
        self._tensor, self._assigned_at = tensor, tick()
        if tensor is not None:
            self._spec = tensor._spec

    def __repr__(self) -> str:
        label = f", name={self.name!r}" if self.name else ""
        if self._tensor is None:
            status = "destroyed" if self._destroyed else "uninitialised"
            return f"Variable(<{status}>, shape={self.shape}, dtype={self.dtype.name}{label})"
        with outside_traces():
            return f"Variable({self._describe()}{label})"


class StateVariable(Variable):
    """A float that a model carries from call to call. Gradients do pass through its assignments.

    The core's shortcuts, which know nothing of links, apply only to `Variable` itself.
    """

    __slots__ = ()
    _is_state = True

    def assign(self, value: Any) -> Variable:
        if not (local.state.recorders and (isinstance(value, Operand) or holds_tensors([value]))):
            return super().assign(value)
        source = to_tensor(value)
        super().assign(source)
        if source.dtype == self.dtype and spec_of(source).axes == spec_of(self._current()).axes:
            self._link_to(source)
        else:
            source._refuse_plain_use(
                f"{self._label()} converts the value that it is assigned, which would cut its "
                f"gradient. Assign a {self.dtype} value that is on the same devices."
            )
        return self

    def _update(self, function: Any, delta: Any, method: str) -> Variable:
        if not local.state.recorders:
            return super()._update(function, delta, method)
        self._conforming(delta, method)
        with self._lock:
            return self.assign(self + delta if function is _add else self - delta)


core.hooks.variable_type, core.hooks.tick = Variable, tick


def _is_plain_use() -> bool:
    """Whether nothing listens to this thread's reads and assignments, or redirects them."""
    state = local.state
    return not (state.recorders or state.earlier_values or is_jax_tracing()) and state.trace is None


def note_rewritten(variable: Variable) -> None:
    """Says that its last update was of a kind that changes every row, as the next will be."""
    variable._rewritten_at = variable._assigned_at


def wants_rows(source: Any, tables: frozenset[Spec]) -> bool:
    """Whether it is a Variable like one of these, whose gradient is worth keeping as rows."""
    if not isinstance(source, Variable) or source._spec not in tables:
        return False
    return source._rewritten_at != source._assigned_at


def current_values(variables: Sequence[Variable]) -> list[Tensor]:
    """What they hold, as untracked tensors."""
    value_of = Variable._kept if _is_plain_use() else Variable._current
    return [value_of(variable)._alias() for variable in variables]


def assign_all(variables: Sequence[Variable], values: Sequence[Any]) -> None:
    """Checks every value before it assigns any."""
    if (
        _is_plain_use()
        and {Tensor}.issuperset(map(type, values))
        and specs_of(values) == specs_of(variables)
        and not any([variable._destroyed for variable in variables])
    ):
        for variable, value in zip(variables, values, strict=True):
            with variable._lock:
                variable._keep(value._alias())
        return
    checked = [v._conforming(x, "assign") for v, x in zip(variables, values, strict=True)]
    for variable, value in zip(variables, checked, strict=True):
        variable._store(value)


@context
def read_as(values: Sequence[tuple[Variable, Tensor | Replacement]]) -> Iterator[Any]:
    """A context in which this thread reads these values from the Variables, until it assigns."""
    state = local.state

    def use(earlier: dict[int, Any]) -> None:
        state.earlier_values = earlier
        for variable, _ in values:
            variable._forget_read()

    yield functools.partial(use, state.earlier_values)
    given = {v._identity: x.renewed() if type(x) is Replacement else x for v, x in values}
    use(state.earlier_values | given)
