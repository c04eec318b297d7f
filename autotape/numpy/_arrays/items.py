"""`a[index]` and `a[index] = values`."""

import functools
from typing import Any

import numpy as np

from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import Array, Subclassed, ndarray, of_numpy, of_tensor, scalar
from autotape.numpy._arrays.buffer import address
from autotape.numpy._arrays.conversion import asarray, fitted, store, tensor_of, writing_into
from autotape.numpy._arrays.host import can_be_read, is_plain, substituted, value_of, values_of
from autotape.numpy._arrays.memory_order import gathered_in_numpys_order
from autotape.numpy._arrays.objects import holds_recorded
from autotape.numpy._arrays.windows import element_box
from autotape.ops.elementwise.selection import where
from autotape.ops.indexing import subscripts as indexing
from autotape.ops.indexing.slices import read_slice, slice_set
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Operand, Tensor, spec_of

_BASIC = frozenset({int, slice, type(None), type(Ellipsis), np.int64, np.int32})


def _parsed(index: Any) -> tuple[tuple, bool]:
    """Its items, and whether it is basic. Arrays that have values become NumPy's, to be checked."""
    items = index if isinstance(index, tuple) else (index,)
    if _BASIC.issuperset(map(type, items)):
        return items, True
    items = substituted(items, lambda x: _known(x) if can_be_read(x) else x)
    # NumPy reads only the data of an index, whatever its class.
    items = tuple([np.asarray(x) if issubclass(type(x), np.ndarray) else x for x in items])
    return items, all(type(item) in _BASIC or isinstance(item, np.integer) for item in items)


def _known(item: Operand) -> Any:
    values = item.numpy() if isinstance(item, Subclassed) else value_of(item)
    return values[()] if type(item) is Tensor and isinstance(values, np.ndarray) else values


def _element(array: Array, items: tuple) -> list[int] | None:
    """The position in the buffer's tensor, if `items` name one element of the whole array."""
    tensor, shape = array._storage.tensor, array._storage.shape
    if array._view is not None or tensor is None or len(items) != len(shape) or not items:
        return None
    position = []
    for item, size in zip(items, shape, strict=True):
        if type(item) not in (int, np.int64) or not -size <= item < size:
            return None
        position.append(int(item) % size)
    return position if tensor.shape == shape else None


def _subarray(array: Array, items: tuple) -> ndarray:
    """The view for a basic index, also if it names one element."""
    return array._viewed(array._layout()[items if Ellipsis in items else (*items, ...)])


def getitem(array: Array, index: Any) -> Any:
    if type(array) is scalar:
        if type(index) is int and spec_of(array).weak:  # It stands for one of Python's numbers.
            raise TypeError("A number is not subscriptable.")
        array = asarray(array)
    items, is_basic = _parsed(index)
    if not is_basic:
        if is_plain(array) and is_plain(items):
            return of_numpy(array._values()[items])
        return in_64_bits(_gathered, array, items)
    if is_plain(array):
        result = array._values()[items]
        return array._viewed(result) if type(result) is np.ndarray else of_numpy(result)
    if (position := _element(array, items)) is not None:
        tensor = array._read_as_operand()
        box = element_box(len(position))
        return of_tensor(in_64_bits(lambda: read_slice(tensor, *position, box=box)))
    result = array._layout()[items]
    if type(result) is np.ndarray:
        return array._viewed(result)
    return of_tensor(_subarray(array, items)._read_as_operand())


def _as_index(items: tuple) -> tuple:
    return tuple(substituted(item, to_tensor) for item in items)


def _gathered(array: Array, items: tuple) -> Any:
    result = indexing.getitem(array._read_as_operand(), _as_index(items))
    gathered = of_tensor(result, is_scalar=not any(item is Ellipsis for item in items))
    return gathered_in_numpys_order(gathered, array, items)


def setitem(array: Array, index: Any, value: Any) -> None:
    array._require_writable()
    value = value.tolist() if holds_recorded(value) else value
    if _is_whole_mask(array, index, value) and not (
        is_plain(index) and is_plain(array) and is_plain(value)
    ):
        return writing_into(array, functools.partial(_set_masked, array, index), value)
    items, is_basic = _parsed(index)
    if is_basic and type(value) is ndarray and value._storage is array._storage:
        target, source = _subarray(array, items)._view, value._layout()
        if (target.shape, target.strides, target.dtype) == (
            source.shape,
            source.strides,
            source.dtype,
        ):
            if address(target) == address(source):  # The last step of `a[i] += b`
                return
    if is_plain(array) and is_plain(value) and (is_basic or is_plain(items)):
        values = values_of(value)
        array._for_numpy_to_write()[items] = values
    else:
        write = _set_basic if is_basic else _scatter
        writing_into(array, functools.partial(write, array, items), value)


def _set_basic(array: Array, items: tuple, value: Any) -> None:
    position = _element(array, items)
    if position is None:
        return store(_subarray(array, items), value)
    tensor, box = array._read_as_operand(), element_box(len(position))
    array._storage.replace(slice_set(tensor, fitted(value, (), array.dtype), *position, box=box))


def _is_whole_mask(array: Array, index: Any, value: Any) -> bool:
    """Such a write of one number needs no values, so it can be traced and batched."""
    is_mask = isinstance(index, Operand | np.ndarray) and index.dtype == bool
    return is_mask and index.shape == array.shape[: index.ndim] and _has_no_axes(value)


def _has_no_axes(value: Any) -> bool:
    return not isinstance(value, list | tuple | range) and getattr(value, "ndim", 0) == 0


def _set_masked(array: Array, mask: Any, value: Any) -> None:
    chosen = tensor_of(mask).reshape(mask.shape + (1,) * (array.ndim - mask.ndim))
    store(array, where(chosen, tensor_of(value, array.dtype), array._read_as_operand()))


def selection(array: Array, index: Any) -> indexing.Selection:
    """It needs x64 on."""
    return indexing.Selection(array._read_as_operand(), _as_index(_parsed(index)[0]))


def _scatter(array: Array, items: tuple, value: Any) -> None:
    store(array, selection(array, items).set(tensor_of(value, array.dtype)))


class flatiter:
    """`a.flat`: the elements in C order, to read, write or iterate over."""

    __module__ = "autotape.numpy"

    def __init__(self, base: Array) -> None:
        self.base, self._next = base, 0

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> "flatiter":
        return self

    def __next__(self) -> Any:
        if self._next >= self.base.size:
            raise StopIteration
        self._next += 1
        return self[self._next - 1]

    def _located(self, index: Any) -> tuple:
        shape = self.base.shape or (1,)
        if isinstance(index, int | np.integer):
            return np.unravel_index(range(self.base.size)[index], shape)
        return np.unravel_index(np.arange(self.base.size)[values_of(index)], shape)

    def __getitem__(self, index: Any) -> Any:
        return self._with_an_axis()[self._located(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        located, values = self._located(index), asarray(value).ravel()
        if values.size:  # They repeat if there are too few.
            chosen = np.arange(np.size(located[0])).reshape(np.shape(located[0])) % values.size
            self._with_an_axis()[located] = values[chosen]

    def _with_an_axis(self) -> Any:
        return self.base if self.base.ndim else self.base[None]

    def copy(self) -> Any:
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.copy(), dtype)
