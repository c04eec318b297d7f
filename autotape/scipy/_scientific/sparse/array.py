"""Sparse arrays: SciPy keeps the indices, and an `autotape.numpy` array keeps the values."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from autotape.errors import InvalidArgumentError, UnimplementedError
from autotape.numpy._arrays.array import of_numpy
from autotape.numpy._arrays.conversion import asarray, unwrapped
from autotape.numpy._arrays.host import adopted, is_plain, needs_ops, require_unrecorded, values_of
from autotape.runtime.tensor import Operand
from autotape.scipy._scientific.rules import as_tensor, is_recorded, numbers

Function = Callable[..., Any]
FORMATS = ("coo", "csr", "csc")
_OF_LAYOUT = frozenset("shape ndim nnz size format indices indptr row col coords getnnz".split())
_INDICES = frozenset("indices indptr row col coords".split())
_IN_PLACE = frozenset("eliminate_zeros prune resize setdiag sort_indices sum_duplicates".split())
_classes: dict[type, type["Sparse"]] = {}


def _left_to_scipy(method: Function) -> Function:
    """SciPy's own method is quicker, if no operand is being recorded."""

    @functools.wraps(method)
    def either(self: "Sparse", other: Any) -> Any:
        if not (
            is_plain(self.data) and is_plain(other.data if isinstance(other, Sparse) else other)
        ):
            return method(self, other)
        return from_scipy(getattr(exported(self), method.__name__)(exported(other)))

    return either


class Sparse:
    """An entry stays stored if a recorded value of it happens to be 0, so it keeps its gradient."""

    _real: Any  # SciPy's class
    _layout: Any  # An instance of it that is never changed, and whose values mean nothing
    data: Any
    _autotape_data = ("data", "_layout")  # What a walk of a closure looks at
    __array_ufunc__ = None
    __array_priority__ = 2000
    __hash__ = None  # type: ignore[assignment]

    def __init_subclass__(cls) -> None:
        _classes.setdefault(cls._real, cls)

    def __init__(
        self,
        arg1: Any,
        shape: Any = None,
        dtype: Any = None,
        copy: bool = False,
        *,
        maxprint: int | None = None,
    ) -> None:
        shape = None if shape is None else tuple(map(operator.index, shape))
        if isinstance(arg1, tuple) and len(arg1) in (2, 3) and np.ndim(asarray(arg1[0])):
            data, indices = asarray(arg1[0]), numbers(arg1[1:])
            real = self._real if len(arg1) == 3 else scipy.sparse.coo_array
            made = _made(real((np.zeros(data.shape, bool), *indices), shape, copy=True), data)
        elif isinstance(arg1, Sparse):
            made = arg1
        elif scipy.sparse.issparse(arg1) or is_plain(arg1):
            made = from_scipy(self._real(values_of(arg1), shape, dtype, copy=True))
        else:
            dense = asarray(arg1)
            made = _made(scipy.sparse.coo_array(np.ones(dense.shape, bool)), dense.flatten())
        if made.ndim != 2 or shape not in (None, made.shape):
            raise ValueError(f"A sparse array of shape {shape or '(m, n)'} got {made.shape}.")
        made = made.asformat(self._real.__name__[:3])
        self._layout = self._real(made._layout)
        self.data = asarray(made.data, dtype, copy=copy or None)
        if maxprint is not None:
            self.maxprint = maxprint

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data":
            value = asarray(value)
        elif name in _INDICES and hasattr(self._layout, name):
            name, value = "_layout", _with_indices(self._layout, name, numbers(value))
        elif name in _OF_LAYOUT:
            raise InvalidArgumentError(
                f"The {name} of a {type(self).__name__} cannot be assigned. Build a new array."
            )
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "data":
            raise AttributeError(name)
        member = getattr(self._layout, name)
        if name in _OF_LAYOUT:
            return _read_only(member)
        return functools.partial(self._in_scipy, name) if callable(member) else member

    def _in_scipy(self, name: str, *args: Any, **kwargs: Any) -> Any:
        require_unrecorded(f"A sparse array's {name}", (self.data, args, kwargs), "to_scipy()")
        real = self.to_scipy()
        result = getattr(real, name)(*exported(args), **exported(kwargs))
        if name in _IN_PLACE:
            vars(self).update(vars(from_scipy(real)))
        return from_scipy(result)

    def to_scipy(self) -> Any:
        """A copy as SciPy's own array. No gradient flows through it."""
        return self._filled(np.array(values_of(self.data))).copy()

    def _filled(self, values: np.ndarray) -> Any:
        layout = self._layout
        indices = (layout.coords,) if self.format == "coo" else (layout.indices, layout.indptr)
        return self._real((values, *indices), layout.shape)

    def _like(self, data: Any) -> "Sparse":
        return _made(self._layout, data)

    def _coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each element of `data`."""
        return self._layout.tocoo(copy=False).coords

    def _assembled(self, data: Any, rows: Any, columns: Any, shape: Any, format: str) -> "Sparse":
        real = scipy.sparse.coo_matrix if self._is_matrix else scipy.sparse.coo_array
        layout = real((np.zeros(len(rows), bool), (rows, columns)), shape)
        return _made(layout, data).asformat(format)

    @property
    def _is_matrix(self) -> bool:
        return issubclass(self._real, scipy.sparse.spmatrix)

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    # Formats

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        """In that format. Going to CSR or CSC adds up repeated entries."""
        if format in (None, self.format):
            return self.copy() if copy else self
        if format not in FORMATS:
            return self._in_scipy("asformat", format)
        if format == "coo":
            return _made(self._layout.tocoo(copy=False), self.data.copy())
        return self._summed(format)

    def _summed(self, format: str) -> "Sparse":
        if is_plain(self.data):
            real = self.to_scipy().asformat(format)
            real.sum_duplicates()
            return from_scipy(real)
        step = 1 if format == "csr" else -1
        (major, minor), (lines, length) = self._coordinates()[::step], self.shape[::step]
        keys, places = np.unique(major.astype(np.int64) * length + minor, return_inverse=True)
        starts = np.searchsorted(keys, np.arange(lines + 1) * length)
        real = getattr(scipy.sparse, format + self._real.__name__[3:])
        layout = real((np.zeros(len(keys), bool), keys % max(length, 1), starts), self.shape)
        return _made(layout, _sums(self.data, places, len(keys)))

    tocoo = functools.partialmethod(asformat, "coo")
    tocsr = functools.partialmethod(asformat, "csr")
    tocsc = functools.partialmethod(asformat, "csc")

    def _canonical(self) -> "Sparse":
        """With no repeated entries."""
        if self._layout.has_canonical_format:
            return self
        return self._summed("csr" if self.format == "coo" else self.format).asformat(self.format)

    def sum_duplicates(self) -> None:
        """Adds up repeated entries, in place."""
        vars(self).update(vars(self._canonical()))

    def toarray(self, order: str | None = None, out: Any = None) -> Any:
        """As a dense array."""
        if order is not None and out is not None:
            raise ValueError("toarray takes `order` or `out`, but not both.")
        rows, columns = self._coordinates()
        places = rows.astype(np.int64) * self.shape[1] + columns
        dense = _sums(self.data, places, self.shape[0] * self.shape[1]).reshape(self.shape)
        return _written(asarray(dense, order=order), out)

    def todense(self, order: str | None = None, out: Any = None) -> Any:
        """`toarray`. For a matrix, it is NumPy's matrix, which cannot be recorded."""
        return self._dense_result("todense", self.toarray(order, out))

    def _dense_result(self, name: str, dense: Any) -> Any:
        """SciPy's matrices give `np.matrix`, whose `*` and `**` an array would get wrong."""
        if not self._is_matrix or isinstance(dense, Sparse) or dense.ndim != 2:
            return dense
        if not is_plain(dense) and needs_ops(as_tensor(dense)):
            raise InvalidArgumentError(
                f"For a {type(self).__name__}, {name} gives an np.matrix, which has no "
                f"differentiable version. Convert it first, with {self.format}_array(A)."
            )
        return np.array(numbers(dense)).view(np.matrix)

    def copy(self) -> "Sparse":
        """With values of its own."""
        return self._like(self.data.copy())

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> "Sparse":
        """With values of that dtype."""
        if not copy and self.dtype == dtype:
            return self
        return self._like(self.data.astype(dtype, casting=casting))

    # Moving entries

    def transpose(self, axes: Any = None, copy: bool = False) -> "Sparse":
        """The transpose, which shares its values unless `copy` is true."""
        return _made(self._layout.transpose(axes), self.data.copy() if copy else self.data)

    T = property(transpose)

    def diagonal(self, k: int = 0) -> Any:
        """The `k`th diagonal, as a dense array."""
        return rearranged(lambda number: number(self).diagonal(k))

    def __getitem__(self, index: Any) -> Any:
        chosen = rearranged(lambda number: number(self)[numbers(index)])
        return self._dense_result("this indexing", chosen)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._change(lambda real, new: real.__setitem__(numbers(index), new), value)

    def setdiag(self, values: Any, k: int = 0) -> None:
        """Replaces the `k`th diagonal."""
        self._change(lambda real, new: real.setdiag(new, k), values)

    def _change(self, write: Callable[[Any, Any], None], value: Any) -> None:
        def changed(number: Function) -> Any:
            write(real := number(self), number(value))
            return real

        result = rearranged(changed)
        self._layout, self.data = result._layout, result.data.astype(self.dtype)

    # Arithmetic

    def conj(self, copy: bool = True) -> "Sparse":
        """The complex conjugate."""
        if not copy and self.dtype.kind != "c":
            return self
        return self._like(np.conj(self.data))

    conjugate = conj
    real = property(lambda self: self._like(self.data.real))
    imag = property(lambda self: self._like(self.data.imag))

    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        """The sum of all elements, or a dense array of the sums along an axis."""
        axes = np.lib.array_utils.normalize_axis_tuple((0, 1) if axis is None else axis, 2)
        if is_plain(self.data) and dtype is not None:  # Where it casts depends on the version.
            return _written(self._in_scipy("sum", axis, dtype), out)
        data = self.data if dtype is None else self.data.astype(dtype)
        if len(axes) == 2:
            return _written(data.sum(dtype=dtype), out)
        (axis,) = axes
        sums = _sums(data * 1, self._coordinates()[1 - axis], self.shape[1 - axis])
        if self._is_matrix:
            sums = self._dense_result("a sum along an axis", np.expand_dims(sums, axis))
        return _written(sums, out)

    def trace(self, offset: int = 0) -> Any:
        """The sum of a diagonal."""
        return self.diagonal(offset).sum()

    def power(self, n: Any, dtype: Any = None) -> "Sparse":
        """The `n`th power of each element."""
        if np.any(numbers(n) == 0):
            raise NotImplementedError("The power 0 of a sparse array is dense. Use toarray().")
        canonical = self._canonical()
        return canonical._like(asarray(canonical.data, dtype) ** n)

    def __pow__(self, n: Any) -> Any:
        if self._is_matrix and n > 0:
            return functools.reduce(operator.matmul, [self] * (n - 1), self.copy())
        return self._in_scipy("__pow__", n) if self._is_matrix else self.power(n)

    def __neg__(self) -> "Sparse":
        return self._like(-self.data)

    def __abs__(self) -> "Sparse":
        canonical = self._canonical()
        return canonical._like(abs(canonical.data))

    @_left_to_scipy
    def __add__(self, other: Any) -> Any:
        other = operand(other)
        if not isinstance(other, Sparse):
            if other.ndim:
                return self._dense_result("adding a dense array", self.toarray() + other)
            if is_plain(other) and other == 0:  # As in Python's `sum`
                return self.copy()
            raise NotImplementedError("A sparse array plus a scalar is dense. Use toarray().")
        if other.shape != self.shape:
            raise ValueError(f"Sparse arrays of shapes {self.shape} and {other.shape} do not add.")
        rows, columns = np.concatenate([self._coordinates(), other._coordinates()], axis=1)
        data = np.concatenate([self.data, other.data])
        return self._assembled(data, rows, columns, self.shape, self._compressed_format)

    @property
    def _compressed_format(self) -> str:
        return "csc" if self.format == "csc" else "csr"

    def __radd__(self, other: Any) -> Any:
        return operand(other) + self if is_sparse(other) else self + other

    def __sub__(self, other: Any) -> Any:
        return self + -operand(other)

    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def multiply(self, other: Any) -> "Sparse":
        """The elementwise product with a scalar, a dense array that broadcasts, or a sparse one."""
        if np.isscalar(other):
            return self._like(self.data * other)
        other = operand(other)
        if not isinstance(other, Sparse):
            dense = np.broadcast_to(other, self.shape)[self._coordinates()] if other.ndim else other
            return self._like(self.data * dense)
        if other.shape != self.shape:
            raise UnimplementedError(
                f"Sparse arrays of shapes {self.shape} and {other.shape} do not broadcast here. "
                "Make the smaller one dense with toarray()."
            )
        own, other = self._canonical(), other._canonical()
        keys = (np.ravel_multi_index(x._coordinates(), self.shape) for x in (own, other))
        common, left, right = np.intersect1d(*keys, return_indices=True)  # type: ignore[call-overload]
        rows, columns = np.unravel_index(common, self.shape)
        data = own.data[left] * other.data[right]
        return self._assembled(data, rows, columns, self.shape, self._compressed_format)

    def __mul__(self, other: Any) -> Any:
        return self @ other if self._is_matrix and operand(other).ndim else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return operand(other) * self
        is_product = self._is_matrix and operand(other).ndim
        return self.__rmatmul__(other) if is_product else self.multiply(other)

    def __truediv__(self, other: Any) -> "Sparse":
        if is_sparse(other):
            return self._in_scipy("__truediv__", other)
        return self.multiply(
            1 / (other if isinstance(other, int | float | complex) else operand(other))
        )

    @_left_to_scipy
    def __matmul__(self, other: Any) -> Any:
        other = operand(other)
        if other.ndim not in (1, 2) or other.shape[0] != self.shape[1]:
            raise ValueError(
                f"A sparse array of shape {self.shape} cannot multiply one of shape {other.shape}. "
                f"Give it a vector or a matrix with {self.shape[1]} rows."
            )
        rows, columns = self._coordinates()
        if not isinstance(other, Sparse):
            data = self.data if other.ndim == 1 else self.data[:, None]
            return _sums(data * other[columns], rows, self.shape[0])
        # Each entry meets the whole row of the other that its column names.
        other = other.tocsr()
        counts = np.diff(other.indptr)[columns]
        left = np.repeat(np.arange(len(rows)), counts)
        right = (other.indptr[columns] - (np.cumsum(counts) - counts))[left] + np.arange(len(left))
        data, shape = self.data[left] * other.data[right], (self.shape[0], other.shape[1])
        return self._assembled(
            data, rows[left], other.indices[right], shape, self._compressed_format
        )

    def __rmatmul__(self, other: Any) -> Any:
        other = operand(other)
        return other @ self if isinstance(other, Sparse) else (self.T @ other.T).T

    def dot(self, other: Any) -> Any:
        """The matrix product."""
        return self @ other if operand(other).ndim else self.multiply(other)

    def _in_place(self, result: Any) -> Any:
        """As in SciPy, only scaling changes the array itself."""
        if isinstance(result, Sparse) and result._layout is self._layout:
            self.data[...] = result.data
            return self
        return result

    def __imul__(self, other: Any) -> Any:
        return self._in_place(self * other) if not operand(other).ndim else NotImplemented

    def __itruediv__(self, other: Any) -> Any:
        return self._in_place(self / other) if not operand(other).ndim else NotImplemented

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """What NumPy makes of SciPy's own. It makes SciPy's operators give way to these."""
        holder = np.empty((), object)
        holder[()] = self
        return holder

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.shape} of {self.dtype}, with {self.nnz} stored entries>"
        )


def _comparison(name: str) -> Function:
    def compare(self: Sparse, other: Any) -> Any:
        return from_scipy(getattr(exported(self), name)(exported(other)))

    return compare


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(Sparse, _name, _comparison(_name))


def _public_class(name: str) -> Any:
    members = {"_real": getattr(scipy.sparse, name), "__module__": "autotape.scipy.sparse"}
    return type(name, (Sparse,), members | {"__doc__": f"SciPy's `{name}`, differentiable."})


CLASSES = {name: _public_class(name) for f in FORMATS for name in (f"{f}_array", f"{f}_matrix")}


def _for_constants(real: Any) -> type:
    """SciPy would take a recorded element for a Python float."""

    def __setitem__(self: Any, index: Any, value: Any) -> None:
        if not is_plain(data := value.data if isinstance(value, Sparse) else value) and is_recorded(
            data
        ):
            raise InvalidArgumentError(
                f"A {real.__name__} cannot hold a value that is being recorded. Collect "
                "the entries in lists, and build coo_array((values, (rows, columns)))."
            )
        real.__setitem__(self, index, exported(value))

    members = {"__setitem__": __setitem__, "__module__": "autotape.scipy.sparse"}
    return type(real.__name__, (real,), members)


FOR_CONSTANTS = {
    real: _for_constants(real)
    for real in (
        getattr(scipy.sparse, f + kind) for f in ("dok", "lil") for kind in ("_array", "_matrix")
    )
}


def _made(layout: Any, data: Any) -> Sparse:
    made = object.__new__(_classes[type(layout)])
    vars(made).update(_layout=layout, data=data)
    return made


def _read_only(member: Any) -> Any:
    """Arrays share their layouts."""
    if isinstance(member, tuple):
        return tuple(map(_read_only, member))
    if isinstance(member, np.ndarray):
        member = member.view()
        member.setflags(write=False)
    return member


def _with_indices(layout: Any, name: str, indices: Any) -> Any:
    """As in SciPy, the parts of an array need not agree until all of them are assigned."""
    layout, indices = copy.copy(layout), np.array(indices)
    if indices.size and indices.dtype.kind not in "iu":
        raise InvalidArgumentError(f"The {name} must be integers, not {indices.dtype}. Cast them.")
    indices = indices.astype(np.int32 if indices.dtype == np.int32 else np.int64)
    setattr(layout, name, tuple(indices) if name == "coords" else indices)
    if name != "indptr":
        layout.data = np.zeros(indices.shape[-1], bool)
    # What SciPy remembers of the old indices
    vars(layout).pop("_has_sorted_indices", None)
    vars(layout).pop("_has_canonical_format", None)
    if layout.format == "coo":
        layout.has_canonical_format = False
    return layout


def _written(result: Any, out: Any) -> Any:
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError(f"`out` has the shape {out.shape}, but must have {result.shape}.")
    out[...] = result
    return out


def _sums(values: Any, places: np.ndarray, count: int) -> Any:
    total = of_numpy(np.zeros((count, *values.shape[1:]), values.dtype))
    np.add.at(total, places, values)
    return total


def is_sparse(value: Any) -> bool:
    """Whether it is a sparse array, of this module's or of SciPy's own."""
    return isinstance(value, Sparse) or scipy.sparse.issparse(value)


def operand(value: Any) -> Any:
    """As a sparse array of this module's, or as a dense one."""
    if scipy.sparse.issparse(value):
        return from_scipy(value.copy() if value.format in FORMATS else value.tocsr())
    return value if isinstance(value, Sparse) else asarray(value)


def exported(value: Any) -> Any:
    """A nest with SciPy's and NumPy's own arrays, which may share memory with these."""
    if isinstance(value, Sparse):
        return value._filled(np.array(numbers(value.data)))
    if isinstance(value, list | tuple) and any(isinstance(x, Sparse | list | tuple) for x in value):
        return (tuple if isinstance(value, tuple) else list)(map(exported, value))
    if isinstance(value, np.random.Generator):  # `autotape.numpy`'s would draw its own arrays.
        return np.random.Generator(value.bit_generator)
    if isinstance(value, dict):
        return {key: exported(item) for key, item in value.items()}
    return numbers(value) if isinstance(value, Operand | list | tuple) else value


def from_scipy(result: Any) -> Any:
    """Takes over what SciPy returned. Formats that are not differentiable stay SciPy's."""
    if type(result) in _classes and result.ndim == 2:
        return _made(result, of_numpy(result.data.copy()))
    if type(result) in FOR_CONSTANTS:
        result.__class__ = FOR_CONSTANTS[type(result)]
    return tuple(map(from_scipy, result)) if type(result) is tuple else adopted(result)


def rearranged(move: Callable[[Function], Any]) -> Any:
    """Follows a function of SciPy's that only moves entries, by giving it their numbers for values.

    `move(number)` calls it, with `number(x)` in place of each sparse or dense array of values.
    """
    parts: list[Any] = []

    def number(value: Any) -> Any:
        value, first = operand(value), 1 + sum(part.size for part in parts)
        if isinstance(value, Sparse):
            value = value._canonical()
            parts.append(value.data)
            return value._filled(np.arange(first, first + value.nnz, dtype=float)).copy()
        parts.append(value.ravel())
        return np.arange(first, first + value.size, dtype=float).reshape(value.shape)

    moved = move(number)
    values = np.concatenate([of_numpy(np.zeros(1, bool)), *parts])  # Number 0 is an absent entry.
    if not scipy.sparse.issparse(moved):
        return unwrapped(asarray(values[np.asarray(moved, np.intp)]))
    if moved.ndim != 2:
        return values[moved.toarray().astype(np.intp)]
    moved = moved if moved.format in FORMATS else moved.tocsr()
    return _made(moved, values[moved.data.astype(np.intp)])
