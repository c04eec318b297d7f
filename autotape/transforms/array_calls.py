"""How the transforms pass mutable arrays and proxies to a user's function, and take them back.

Only the arguments decide what a function gets. A Tensor or a JAX array arrives as a Tensor, an
`autotape.numpy` array as an array, and NumPy's own data or a Python float as a proxy.
"""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autotape.ir.settings import current_settings, in_64_bits
from autotape.ops.elementwise.casts import asarray, identity
from autotape.runtime.convert import is_labelled, is_more_than_data, require_bare_data
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.mutable import Mutable, as_operands, axis_order, is_array, is_proxy, lowered
from autotape.runtime.state import active_recorders
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.widths import is_wide
from autotape.transforms.tracing.open_trace import OpenTrace

Function = Callable[..., Any]
HOST_DATA = (np.ndarray, np.generic, float, complex)


def as_argument(leaf: Any, keeps_class: bool = False) -> Any:
    """A proxy of NumPy's own data or of a Python float. Anything else stays as it is.

    Without `keeps_class`, an instance of a subclass of ndarray gives its bare data, or raises.
    """
    if isinstance(leaf, Operand):
        return leaf._as_data() if isinstance(leaf, Mutable) and not keeps_class else leaf
    if type(leaf) is not np.ndarray and isinstance(leaf, np.ndarray) and is_more_than_data(leaf):
        stand_in = Mutable._stand_in_for(leaf)
        return stand_in if keeps_class else Mutable._proxy_of(copied(stand_in._as_data()))
    if not isinstance(leaf, HOST_DATA):
        if not is_labelled(leaf):
            return leaf
        if active_recorders():
            require_bare_data(leaf)
        leaf = np.asarray(leaf)
    array = Mutable._of(in_64_bits(to_tensor, leaf), is_scalar=not isinstance(leaf, np.ndarray))
    if isinstance(leaf, np.ndarray) and leaf.ndim > 1:
        array = array._in_order(axis_order(leaf))
    return Mutable._proxy_of(array)


def of_same_kind(model: Mutable, tensor: Tensor) -> Any:
    """A new array or proxy, as `model` is. It is a scalar if the tensor has no axes."""
    array = Mutable._of(tensor)
    return Mutable._proxy_of(array) if model._as_data()._is_proxy else array


def copied(array: Mutable) -> Any:
    """A new array, under a new identity."""
    return array._like(in_64_bits(identity, lowered(array)))._in_order(array._axis_order)


def settled(leaf: Any) -> Any:
    """A result as a tensor, or as a mutable array that no later write can change."""
    if not isinstance(leaf, Mutable):
        return asarray(leaf)
    return leaf._like(lowered(leaf))._in_order(leaf._axis_order)


class Kind(enum.IntEnum):
    """What some values are. When two kinds meet in an op, the result is of the greater."""

    NEITHER = 0
    PROXY = 1
    TENSOR = 2
    ARRAY = 3


_WIDE_KINDS = (Kind.PROXY, Kind.ARRAY)


def kind_of(nest: Any) -> Kind:
    return max(map(_kind_of_leaf, jax.tree.leaves(nest)), default=Kind.NEITHER)


def _kind_of_leaf(leaf: Any) -> Kind:
    if isinstance(leaf, Mutable):
        return Kind.PROXY if leaf._is_proxy else Kind.ARRAY
    return Kind.TENSOR if isinstance(leaf, Operand | jax.Array) else Kind.NEITHER


def as_derivatives(derivatives: Any, sources: Any, result: Any) -> Any:
    """Each is of its source's kind. A Python float has no dtype, so there the result decides."""
    if not any(map(_is_number, jax.tree.leaves(sources))):
        return derivatives
    kind = kind_of(result)

    def converted(source: Any, derivative: Any) -> Any:
        if not _is_number(source) or kind <= Kind.PROXY:
            return derivative
        return derivative._array if kind is Kind.ARRAY else to_tensor(derivative)

    return jax.tree.map(converted, sources, derivatives)


def _is_number(leaf: Any) -> bool:
    return type(leaf) in (float, complex) or (is_proxy(leaf) and spec_of(leaf).weak)


class OuterWrites:
    """Lets traced code write into arrays from outside: their new values become further results."""

    def __init__(self, trace: OpenTrace) -> None:
        self._trace = trace
        self._storages: list[Any] = []
        self.happened = False  # Those that NumPy made are done, and so the trace cannot be reused.

    def results_of(self, body: Callable[[], list[Tensor]]) -> list[Tensor]:
        before = self._trace.written = {}
        try:
            results = body()
            self._storages = [s for s, old in before.items() if s.tensor is not old]
            return [*results, *(storage.tensor for storage in self._storages)]
        finally:
            self.happened, self._trace.written = bool(before), None
            for storage, old in before.items():
                storage.tensor = old

    def commit(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Writes the new values. Gives the other results."""
        count = len(outputs) - len(self._storages)
        for storage, value in zip(self._storages, outputs[count:], strict=True):
            storage.replace(value)
        return outputs[:count]


def write_back(argument: Any, value: Tensor) -> None:
    """Repeats on a caller's array what a function did to the copy that it was given."""
    if isinstance(argument, Mutable):
        argument._overwrite(value)
    elif isinstance(argument, np.ndarray):
        argument[...] = value


class Bridge:
    """Lets a construct that runs on tensors, such as `scan`, take and give the other kinds.

    As for an op, all its operands and results are of one kind, the greatest among them. A body can
    raise the kind by what it returns, since it may close over a Variable or an array. For arrays
    and proxies the construct runs with 64-bit types, and its bodies under the caller's settings.
    Beside Tensors, NumPy's 64-bit floats become 64-bit Tensors, since they have met none yet.
    """

    def __init__(self, operands: Any) -> None:
        self._settings = current_settings()
        given = jax.tree.leaves(operands)
        leaves = [as_argument(leaf) for leaf in given]
        self.kind = kind_of(leaves)
        self._is_wide, self._has_proxies = False, any(map(is_proxy, leaves))
        # As in NumPy, a Python float takes the precision of the arrays beside it.
        floats = [x for x in leaves if is_proxy(x) and spec_of(x).inexact and not spec_of(x).weak]
        self._narrows_numbers = bool(floats) and not any(spec_of(x).needs_x64 for x in floats)
        pairs = () if self._settings.x64 else zip(given, leaves, strict=True)
        self._wide_data = {id(leaf): proxy for leaf, proxy in pairs if _is_wide_data(proxy)}
        self.has_wide_data = bool(self._wide_data)

    @property
    def may_narrow(self) -> bool:
        """Whether its 64-bit values are NumPy's own, and so give way to narrower tensors."""
        return self.kind is Kind.PROXY or (self.kind is Kind.TENSOR and self.has_wide_data)

    @property
    def has_changed_width(self) -> bool:
        """Whether `run` would now choose other types than it did."""
        return self._is_wide != (self.kind in _WIDE_KINDS)

    def run(self, construct: Function, *args: Any) -> Any:
        self._is_wide = self.kind in _WIDE_KINDS
        if not self._is_wide:
            if data := self._wide_data:
                args = jax.tree.map(lambda x: lowered(data[id(x)]) if id(x) in data else x, args)
            result = construct(*(as_operands(args) if self._has_proxies else args))
            return jax.tree.map(self._result, result) if self.has_changed_width else result
        if self._narrows_numbers and self.kind is Kind.PROXY:
            args = jax.tree.map(lambda x: to_tensor(x) if _is_number(x) else x, args)
        return jax.tree.map(self._result, in_64_bits(lambda: construct(*lowered(args))))

    def body(self, f: Function, writable: int = 0, gives_results: bool = True) -> Function:
        """`f`, on tensors. A write into any but its first `writable` arguments would be lost."""

        @functools.wraps(f, updated=())
        def on_tensors(*args: Any, **kwargs: Any) -> Any:
            with self._settings.applied():
                if self._is_wide or self.kind is Kind.ARRAY:
                    args = (
                        *jax.tree.map(self._result, args[:writable]),
                        *jax.tree.map(self._read_only, args[writable:]),
                    )
                result = f(*args, **kwargs)
                result = jax.tree.map(lambda y: y._as_data() if is_array(y) else y, result)
                kind = kind_of(result)
                if gives_results:
                    self.kind = max(self.kind, kind)
                if self.kind is Kind.TENSOR and self._is_wide:
                    return jax.tree.map(self._as_tensor, result)
                if kind is Kind.NEITHER:
                    return result
                return as_operands(result) if self.kind is Kind.TENSOR else lowered(result)

        return on_tensors

    def _result(self, leaf: Any) -> Any:
        """One of the construct's tensors, as a value of the present kind."""
        if type(leaf) is not Tensor or self.kind is Kind.NEITHER:
            return leaf
        if self.kind is Kind.ARRAY:
            return Mutable._of(leaf)
        if self.kind is Kind.PROXY:
            return Mutable._proxy_of(Mutable._of(leaf))
        return self._as_tensor(Mutable._proxy_of(Mutable._of(leaf))) if self._is_wide else leaf

    def _as_tensor(self, leaf: Any) -> Any:
        return lowered(leaf) if self.has_wide_data and _is_wide_data(leaf) else _narrowed(leaf)

    def _read_only(self, leaf: Any) -> Any:
        value = self._result(leaf)
        if value is not leaf and isinstance(value, Mutable) and leaf.ndim:
            value.setflags(write=False)
        return value


def _is_wide_data(leaf: Any) -> bool:
    return is_proxy(leaf) and spec_of(leaf).inexact and is_wide(spec_of(leaf))


def _narrowed(leaf: Any) -> Any:
    """NumPy's data, a number or a proxy, as the tensor that an op would make of it."""
    return to_tensor(leaf) if is_proxy(leaf) or isinstance(leaf, (int, *HOST_DATA)) else leaf
