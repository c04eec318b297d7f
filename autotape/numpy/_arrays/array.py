"""The mutable array and its scalar, each a view of a buffer. `methods.py` binds their methods."""

import contextlib
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from autotape import core
from autotape.gradients.core_ops import cast
from autotape.gradients.registry import default_registry
from autotape.gradients.rule import Rule
from autotape.ir.forms.families import PASS_THROUGH
from autotape.ir.forms.rules import Shape, require
from autotape.ir.op import Op, Traits
from autotape.ir.settings import current_settings, in_64_bits
from autotape.ir.spec import Spec, make_spec
from autotape.ir.weak_types import typed_as
from autotape.numpy._arrays.buffer import Buffer, address
from autotape.numpy._arrays.scalar_protocols import apparent_class, attribute_of
from autotape.numpy._arrays.stand_ins import StandIn
from autotape.ops.elementwise.casts import identity
from autotape.ops.shaping.shapes import permute_dims
from autotape.runtime.convert import from_data
from autotape.runtime.dispatch import as_function
from autotape.runtime.mutable import Mutable, axis_order, recording_epoch
from autotape.runtime.state import active_recorders, paused_recorders, recording_only
from autotape.runtime.tensor import Tensor, is_recorded, spec_of
from autotape.runtime.widths import narrowed


class Array(core.ArrayFields, Mutable):  # type: ignore[misc]
    __slots__ = ()
    _is_scalar = False
    _storage: Buffer
    _base: "Array | None"
    # The buffer's version, the epoch, and what was read. With no epoch it holds in all of them.
    _cache: tuple[int, object, Tensor] | None

    def _set_shape(self, shape: Any) -> None:
        view = self._layout().reshape(shape)
        if view.size and not np.may_share_memory(view, self._layout()):
            raise AttributeError("This shape needs a copy of the array. Use .reshape().")
        self._view, self._cache = view, None

    @property
    def _spec(self) -> Spec:  # type: ignore[override]
        tensor = self._storage.tensor
        if tensor is None:
            return make_spec(self.shape, self.dtype)
        if self._view is None and spec_of(tensor).shape == self.shape:
            return spec_of(tensor)
        return spec_of(tensor).replace(shape=self.shape, dtype=self.dtype)

    def _layout(self) -> Any:
        """A NumPy array with its shape, strides and flags, but maybe not its values."""
        return self._storage.memory() if self._view is None else self._view

    def _values(self) -> Any:
        """`_layout`, with the values."""
        memory = self._storage.values()
        return memory if self._view is None else self._view

    def _for_numpy_to_write(self) -> Any:
        self._require_writable()
        self._storage.hand_to_numpy()
        return self._layout()

    def _exposed(self) -> Any:
        """Its values in NumPy's memory, for code that may keep that and write into it later."""
        self._storage.hand_to_numpy()
        self._storage.is_exposed = True
        return self._layout()

    def _require_writable(self) -> None:
        if self._view is not None and not self._view.flags.writeable:
            raise ValueError("This array is read-only. Write into a copy of it.")

    def _read_as_operand(self) -> Tensor:
        storage = self._storage
        tensor = storage.tensor
        storage.note_read()
        if storage.is_foreign:
            return in_64_bits(from_data, self._layout())
        if self._view is None and tensor is not None and spec_of(tensor).shape == storage.shape:
            return tensor
        cache, epoch = self._cache, recording_epoch()
        if cache is None or cache[0] != storage._version or cache[1] not in (epoch, None):
            cache = self._cache = storage._version, epoch, in_64_bits(storage.read, self._view)
        return cache[2]

    def _last_read(self) -> Tensor:
        cache = self._cache
        return cache[2] if cache and cache[0] == self._storage._version else self._read_as_operand()

    def _like(self, tensor: Tensor) -> "Array":
        return of_tensor(tensor, isinstance(self, scalar))

    @property
    def _axis_order(self) -> Shape | None:
        return None if self._view is None else axis_order(self._view)

    def _in_order(self, order: Shape | None) -> "Array":
        return in_order(self, order)

    def _overwrite(self, tensor: Tensor) -> None:
        self._require_writable()
        in_64_bits(self._storage.write, self._view, tensor)

    def _pin(self, tracks: Callable[[Tensor], bool], track: Callable[[Tensor], None]) -> Tensor:
        storage, tensor = self._storage, self._read_as_operand()
        if tensor is storage.tensor and is_recorded(tensor):  # Other tapes keep their hold on it.
            track(tensor)
            return tensor
        if self._view is not None and self.size > 1 and _repeats_elements(self._view):
            raise ValueError("The elements of this view overlap, so it cannot be watched. Copy it.")
        was_written = storage.was_written
        paused = paused_trackers(self)
        with recording_only((*active_recorders(), *paused)) if paused else contextlib.nullcontext():
            tensor = in_64_bits(
                identity, in_64_bits(storage.read, self._view) if paused else tensor
            )
            track(tensor)
            in_64_bits(storage.write, self._view, tensor)
        storage.was_written = was_written
        return tensor

    def _over(self, storage: Buffer) -> "Array":
        """The same view of a copy of its buffer."""
        array, view = _new(type(self)), self._view
        if view is not None:
            offset = address(view) - address(self._storage.memory()) if view.size else 0
            view = np.ndarray(view.shape, view.dtype, storage.memory(), offset, view.strides)
        array._storage, array._view, array._base, array._cache = storage, view, None, None
        return array

    def _viewed(self, view: np.ndarray) -> "ndarray":
        array = _new(ndarray)
        array._storage, array._view, array._cache = self._storage, view, None
        array._base = self if self._base is None else self._base
        return array

    if TYPE_CHECKING:

        def __setitem__(self, index: Any, value: Any) -> None: ...

        def __getitem__(self, index: Any) -> Any: ...  # type: ignore[override]


def paused_trackers(array: Mutable) -> list[Any]:
    """The paused tapes that track it, and would lose all its elements by missing a write to one."""
    tensor = array._storage.tensor
    return [] if tensor is None else [each for each in paused_recorders() if each.tracks(tensor)]


def _repeats_elements(view: np.ndarray) -> bool:
    reach = 1
    for stride, count in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if count > 1 and stride < reach:
            return True
        reach += stride * (count - 1)
    return False


class Subclassed(Mutable, StandIn):
    """An array with the members of a subclass of ndarray. See `subclasses.py`."""

    __slots__ = ()
    # `subclasses.py` and `subclass_calls.py` register these.
    _root: ClassVar[Any]  # What takes the place of ndarray among the bases
    _call_function: ClassVar[Any]
    _call_ufunc: ClassVar[Any]
    _operate: ClassVar[Any]
    _viewed_as: ClassVar[Any]


class _AlsoNumPys(type):
    def __new__(cls, name: str, bases: tuple, members: dict[str, Any], **options: Any) -> Any:
        if not any(type(base) is cls for base in bases):
            return super().__new__(cls, name, bases, members)
        bases = tuple(Subclassed._root if type(base) is cls else base for base in bases)
        return type(Subclassed._root)(name, bases, members, **options)

    def __instancecheck__(cls, value: Any) -> bool:
        return type(unproxied(value)) is cls or isinstance(value, (np.ndarray, Subclassed))

    def __subclasscheck__(cls, other: type) -> bool:
        return other is cls or issubclass(other, (np.ndarray, Subclassed))


class ndarray(Array, metaclass=_AlsoNumPys):
    """NumPy's array, differentiable. NumPy's own arrays count as instances too."""

    __slots__ = ()
    __module__ = "autotape.numpy"
    __class_getitem__: Any = classmethod(types.GenericAlias)

    def __new__(cls, shape: Any, dtype: Any = float, *args: Any, **kwargs: Any) -> Any:
        if cls is not ndarray:
            return Subclassed._root.__new__(cls, shape, dtype, *args, **kwargs)
        made = np.ndarray(shape, dtype, *args, **kwargs)
        if made.base is None:
            made.fill(0)  # A NaN left in memory would reach gradients through a product with 0.
        return of_numpy(made)


class scalar(Array):
    """An immutable number, as NumPy gives for an element or a sum."""

    __slots__ = ()
    _is_scalar = True
    __class__: Any = property(apparent_class)
    __getattribute__ = attribute_of
    __iter__: Any = None
    __len__: Any = None

    def _values(self) -> Any:
        values = self._storage.values()
        return values[()] if type(values) is np.ndarray else values

    def _require_writable(self) -> None:
        raise TypeError("A scalar cannot be written to. Make an array of it with np.array(x).")


class Proxy(core.ProxyFields, Mutable):
    """NumPy's own array, or a Python float, in a transformed function. See `proxies.py`."""

    __slots__ = ()
    _array: Array
    _cache: tuple[Tensor, object, Tensor] | None  # A value, the epoch, and that value narrowed
    _is_proxy = True
    _is_scalar = property(lambda self: self._array._is_scalar)
    __class__: Any = property(apparent_class)
    __getattribute__ = attribute_of

    def __init__(self, array: Array) -> None:
        self._array, self._cache = array, None  # type: ignore[misc]

    @property
    def _storage(self) -> Buffer:  # type: ignore[override]
        return self._array._storage

    @property
    def _spec(self) -> Spec:  # type: ignore[override]
        return spec_of(self._array)

    def _current(self) -> Tensor:
        return self._array._current()

    def _read_as_operand(self) -> Tensor:
        """Its value in the dtype that an op gives NumPy's data, so 32-bit unless x64 is on."""
        tensor = self._array._read_as_operand()
        if not spec_of(tensor).needs_x64 or current_settings().x64:
            return tensor
        cache, epoch = self._cache, recording_epoch()
        if cache is None or cache[0] is not tensor or cache[1] is not epoch:
            cache = self._cache = tensor, epoch, _narrowed(tensor)
        return cache[2]

    def _last_read(self) -> Tensor:
        return self._array._last_read()

    def _like(self, tensor: Tensor) -> "Proxy":
        return Proxy(self._array._like(tensor))

    def _overwrite(self, tensor: Tensor) -> None:
        self._array._overwrite(tensor)

    def _pin(self, tracks: Callable[[Tensor], bool], track: Callable[[Tensor], None]) -> Tensor:
        return self._array._pin(tracks, track)


def _narrowed(tensor: Tensor) -> Tensor:
    spec = spec_of(tensor)
    if not spec.inexact and not spec.weak:
        return narrowed(tensor)  # This raises if an integer does not fit.
    narrow = in_64_bits(cast, tensor, jax.dtypes.canonicalize_dtype(spec.dtype))
    return as_number(narrow) if spec.weak else narrow


def _number_spec(x: Spec) -> Spec:
    require(x.dtype == jax.dtypes.result_type(x.dtype.type(0).item()))
    return make_spec(x.shape, x.dtype, True)


# Makes a scalar weakly typed, as Python's numbers are, so that it does not widen other operands.
as_number: Any = as_function(
    Op(
        "AsNumber",
        lambda x: typed_as(make_spec(x.shape, x.dtype, True), x),
        PASS_THROUGH._replace(shape_rule=_number_spec),
        Traits(elementwise=True),
    )
)
default_registry.register("AsNumber", Rule(as_number.op, [lambda g: g], None, None))


def is_pythons(x: Any) -> bool:
    """Whether it is one of Python's numbers, or a scalar or a proxy that stands for one."""
    return type(x) in (int, float, complex) or (type(x) in (scalar, Proxy) and spec_of(x).weak)


def unproxied(value: Any) -> Any:
    return value._array if type(value) is Proxy else value


_new = core.ArrayFields.__new__


def of_tensor(tensor: Tensor, is_scalar: bool = True) -> Any:
    """A new array. With `is_scalar`, one with no axes is a scalar, which may be weakly typed."""
    spec = spec_of(tensor)
    is_scalar = is_scalar and not spec.shape
    if spec.weak and not is_scalar:
        tensor = in_64_bits(cast, tensor, spec.dtype)
    array = _new(scalar if is_scalar else ndarray)
    array._storage = Buffer(tensor, None, spec.shape, spec.dtype)
    array._view = array._base = array._cache = None
    return array


def in_order(array: Any, order: Shape | None) -> Any:
    """A new array that nothing else refers to, or one like it whose axes have this order."""
    own = None if array._view is None else axis_order(array._view)
    if own == order or (order is not None and len(order) != array.ndim):
        return array
    tensor = array._read_as_operand()
    if order is None:
        return of_tensor(tensor)
    array = of_tensor(in_64_bits(permute_dims, tensor, order))
    array._view = array._storage.memory().transpose([*map(order.index, range(len(order)))])
    # Until it is written to, ops get the tensor that it was made from, and need no transposes.
    array._cache = array._storage._version, None, tensor
    return array


def sharing(values: np.ndarray) -> Any:
    """An array over the memory of one of NumPy's own, or else that array itself."""
    if values.dtype not in _DTYPES or not (values.flags.c_contiguous and values.flags.writeable):
        return values
    array = _new(ndarray)
    array._storage = Buffer(None, values.view(), values.shape, values.dtype)
    array._view = array._base = array._cache = None
    array._storage.is_exposed = array._storage.is_foreign = True
    return array


def of_numpy(values: Any) -> Any:
    """A new array that takes over NumPy's, which nothing else may refer to, or copies a view.

    What no gradient can pass through and no array can need stays as it is: an integer scalar, text.
    """
    kind = type(values)
    array: Array
    if kind is np.ndarray and values.dtype in _DTYPES:
        array, view = _new(ndarray), None
        if values.base is not None or not values.flags.writeable:
            values = values.copy("K")
        if not values.flags.c_contiguous:
            view, values = values, values.transpose(np.argsort(values.strides)[::-1])
    elif kind in _INEXACT_SCALARS:
        array, view = _new(scalar), None
    else:
        return values
    array._storage = Buffer(None, values, values.shape, values.dtype)
    array._view, array._base, array._cache = view, None, None
    return array


_DTYPES = frozenset([*map(np.dtype, "?bhilqBHILQefdFD"), np.dtype(jnp.bfloat16)])
_INEXACT_SCALARS = frozenset(np.dtype(code).type for code in "efdFD")
Mutable._of, Mutable._proxy_of = staticmethod(of_tensor), Proxy
