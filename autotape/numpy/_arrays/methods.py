"""Binds the methods of NumPy's arrays, and those that make Python's values of them."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.numpy._arrays.array import (
    Array,
    Subclassed,
    as_number,
    is_pythons,
    ndarray,
    of_numpy,
    scalar,
)
from autotape.numpy._arrays.conversion import array, asarray, unwrapped
from autotape.numpy._arrays.functions import function_for
from autotape.numpy._arrays.host import (
    can_be_read,
    is_plain,
    require_unrecorded,
    run_numpy,
    value_of,
    values_of,
)
from autotape.numpy._arrays.items import flatiter
from autotape.numpy._arrays.views import viewing
from autotape.ops.elementwise import complex_parts
from autotape.ops.indexing.subscripts import Selection
from autotape.ops.special.rounded_once import round_exactly
from autotape.runtime.convert import PICKLING_CUTS
from autotape.runtime.mutable import nothing_records, on_mutables
from autotape.runtime.state import active_recorders
from autotape.runtime.tensor import Operand

Function = Callable[..., Any]
# Each is the function of the same name, with the array as its first argument.
_FUNCTIONS = """
all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min nonzero
prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var
""".split()


def _method(real: Function) -> Function:
    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        return function_for(real)(self, *args, **kwargs)

    method.__name__, method.__doc__ = real.__name__, f"See `numpy.{real.__name__}`."
    return method


def _part(real: Function) -> property:
    return property(_method(real), lambda self, value: real(self).__setitem__(..., value))


def _on_values(name: str) -> Function:
    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        require_unrecorded(f"ndarray.{name}", self)
        return run_numpy(lambda values: getattr(values, name)(*args, **kwargs), [self], {})

    return method


def _is_recorded(x: Array) -> bool:
    if x.dtype.kind not in "fc" or is_plain(x):
        return False
    if not can_be_read(x) or x._is_tracked_elsewhere():
        return True
    return any(r.tracks(x._current()) for r in active_recorders())


def _like_python(result: Any, x: Array) -> Any:
    if is_pythons(x) and not is_plain(result) and not is_pythons(result):
        return on_mutables(as_number, (result,), {})
    return result


def _packed(arguments: tuple) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


class _Indexer:
    """`x.at[index]`, as for a tensor."""

    def __init__(self, x: Array, index: Any = None) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Any) -> "_Indexer":
        return _Indexer(self._x, index)

    def __getattr__(self, name: str) -> Function:
        method = getattr(Selection, name)
        return lambda *values, **options: on_mutables(
            lambda x, index, *rest: method(Selection(x, index), *rest, **options),
            (self._x, self._index, *values),
            {},
        )


class _Members:
    """What is copied into `Array`. `self` is one."""

    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    real, imag = _part(np.real), _part(np.imag)
    strides = property(lambda self: self._layout().strides)
    base = property(lambda self: self._base)
    device = "cpu"
    at = property(_Indexer)
    flat = property(flatiter, lambda self, value: flatiter(self).__setitem__(slice(None), value))

    def conjugate(self: Any) -> Any:
        return _like_python(np.conjugate(self), self) if self.dtype.kind == "c" else self

    conj = conjugate

    @property
    def flags(self: Any) -> Any:
        if self._view is None and type(self) is ndarray:  # The buffer's memory must stay writable.
            self._view = self._layout().view()
        return self._layout().flags

    def setflags(self: Any, write: bool | None = None, align: Any = None, uic: Any = None) -> None:
        if write is not None:
            self.flags.writeable = write

    def reshape(self: Any, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, _packed(shape), **options)

    def transpose(self: Any, *axes: Any) -> Any:
        return np.transpose(self, _packed(axes) if axes else None)

    def flatten(self: Any, order: Any = "C") -> Any:
        return array(self, order=order).ravel(order)

    def copy(self: Any, order: Any = "C") -> Any:
        copied = array(self, order=order)
        return unwrapped(copied) if type(self) is scalar else copied

    def astype(
        self: Any,
        dtype: Any,
        order: Any = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        dtype = float if dtype is None else dtype
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(
                f"Cannot cast {self.dtype} to {np.dtype(dtype)} by the rule {casting!r}."
            )
        result = array(self, dtype, copy=copy or None, order=order)
        return unwrapped(result) if type(self) is scalar else result

    def view(self: Any, *args: Any, **kwargs: Any) -> Any:
        args = tuple(np.ndarray if x is ndarray else x for x in args)
        kwargs = {name: np.ndarray if x is ndarray else x for name, x in kwargs.items()}
        given = (*args, *kwargs.values())
        for cls in given:
            if isinstance(cls, type) and issubclass(cls, np.ndarray | Subclassed):
                if cls is np.ndarray:
                    continue
                is_numpys = issubclass(cls, np.ndarray) and type(self) is ndarray
                if is_numpys and nothing_records() and self._storage.tensor is None:
                    return self._exposed().view(*args, **kwargs)
                return Subclassed._viewed_as(self, cls, *(x for x in given if x is not cls))
        return viewing(np.ndarray.view)(self, *args, **kwargs)

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
        return np.clip(self, min, max, out, **options)

    def compress(self: Any, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        return np.compress(condition, self, axis, out)

    def fill(self: Any, value: Any) -> None:
        self[...] = asarray(value).reshape(())

    def sort(self: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, operator.index(axis), *args, **kwargs)

    def partition(self: Any, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        self[...] = np.partition(self, kth, operator.index(axis), *args, **kwargs)

    def resize(self: Any, *shape: Any, refcheck: bool = True) -> None:
        resized = of_numpy(np.zeros(values_of(_packed(shape)), self.dtype))
        if resized.size == self.size:
            self.shape = resized.shape
            return
        if self._base is not None or not self._storage.is_local:
            raise ValueError(
                "This array does not own its data, so it cannot be resized. Use np.resize."
            )
        count = min(self.size, resized.size)
        resized.reshape(-1)[:count] = self.ravel("K")[:count]
        self._storage.note_write()
        self._storage, self._view, self._cache = resized._storage, None, None

    def to_device(self: Any, device: Any, /, *, stream: None = None) -> Any:
        return self if device == "cpu" else on_mutables(Operand.to_device, (self, device), {})  # type: ignore[attr-defined]

    def numpy(self: Any) -> np.ndarray:
        """A copy of the values, as one of NumPy's own arrays. No gradient flows through it."""
        return np.array(value_of(self))

    def item(self: Any, *index: Any) -> Any:
        """An element as a Python number, or as a scalar if it is being recorded."""
        if not _is_recorded(self):
            return value_of(self).item(*index)
        index = values_of(index)
        np.broadcast_to(False, self.shape).item(*index)  # It checks the index.
        place = _packed(index) if index else 0
        element = self[place] if isinstance(place, tuple) else self.flat[place]
        return element.astype(np.result_type(element.dtype, np.float64))

    def tolist(self: Any) -> Any:
        """Nested lists of what `item` gives."""
        if not _is_recorded(self):
            return value_of(self).tolist()
        return [row.tolist() for row in self] if self.ndim else self.item()

    def _number(self: Any) -> Any:
        if self.size != 1:
            raise TypeError(f"An array of shape {self.shape} is not one number. Index it.")
        return value_of(self).item()

    def __bool__(self: Any) -> bool:
        return bool(value_of(self))

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __index__(self: Any) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return self._number()

    def __contains__(self: Any, value: Any) -> bool:
        return bool((self == value).any())

    def __copy__(self: Any, memo: Any = None) -> Any:
        return self.copy("K")

    __deepcopy__ = __copy__

    def __reduce__(self: Any) -> tuple:
        self._refuse_plain_use(PICKLING_CUTS)
        maker = self.dtype.name if type(self) is scalar and self.dtype != bool else "array"
        return getattr(sys.modules["autotape.numpy"], maker), (self.numpy(),)

    def __array_namespace__(self: Any, /, *, api_version: str | None = None) -> Any:
        return sys.modules["autotape.numpy"]

    def __repr__(self: Any) -> str:
        if is_pythons(self) and can_be_read(self):
            return repr(self._number())
        return repr(value_of(self)) if can_be_read(self) else f"array({self._describe()})"

    def __str__(self: Any) -> str:
        return str(value_of(self)) if can_be_read(self) else repr(self)

    def __format__(self: Any, format_spec: str) -> str:
        return format(value_of(self), format_spec) if format_spec else Operand.__format__(self, "")


def _part_of_scalar(name: str, op: Function) -> property:
    """A scalar cannot be written to, so its parts need not be views."""

    def get(self: scalar) -> Any:
        if is_plain(self):
            return of_numpy(getattr(self._values(), name))
        if self.dtype.kind == "c":
            return _like_python(op(self), self)
        return self if name == "real" else 0.0 if is_pythons(self) else of_numpy(self.dtype.type(0))

    return property(get)


class _ScalarMembers:
    real, imag = (
        _part_of_scalar("real", complex_parts.real),
        _part_of_scalar("imag", complex_parts.imag),
    )

    def __hash__(self: Any) -> int:
        self._refuse_plain_use(
            "A scalar that is being recorded cannot be hashed, since a cache or a dict would take "
            "an equal number for it, and lose its gradient. If that is meant, use x.numpy().item()."
        )
        return hash(self._number())

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        if ndigits is None:
            return round(self._number())
        if is_pythons(self) and self.dtype == float:
            return _like_python(
                on_mutables(round_exactly, (self,), {"digits": operator.index(ndigits)}), self
            )
        return np.round(self, ndigits)

    def __floor__(self: Any) -> int:
        return math.floor(self._number())

    def __ceil__(self: Any) -> int:
        return math.ceil(self._number())

    def __trunc__(self: Any) -> int:
        return math.trunc(self._number())

    def is_integer(self: Any) -> bool:
        return float(self._number()).is_integer()


for _cls, _members in ((Array, _Members), (scalar, _ScalarMembers)):
    for _name, _member in vars(_members).items():
        if _name not in ("__module__", "__doc__", "__dict__", "__weakref__"):
            setattr(_cls, _name, _member)
for _name in _FUNCTIONS:
    setattr(Array, _name, _method(getattr(np, _name)))
for _name in ("dump", "dumps", "getfield", "tobytes", "tofile"):
    setattr(Array, _name, _on_values(_name))
