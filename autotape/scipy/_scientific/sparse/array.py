"""Sparse arrays: SciPy keeps the indices, and an `autotape.numpy` array keeps the values."""

import copy
import dataclasses
import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from autotape.errors import InvalidArgumentError, UnimplementedError
from autotape.numpy._arrays.array import of_numpy
from autotape.numpy._arrays.conversion import asarray, unwrapped
from autotape.numpy._arrays.host import (
    adopted,
    can_be_read,
    is_plain,
    needs_ops,
    require_unrecorded,
    values_of,
)
from autotape.numpy._arrays.stand_ins import StandIn, converts
from autotape.runtime.checks import Check, Value, run_check
from autotape.runtime.tensor import Operand
from autotape.scipy._scientific.rules import as_tensor, is_recorded, numbers
from autotape.scipy._scientific.subclasses import known_class

Function = Callable[..., Any]
FORMATS = ("coo", "csr", "csc")
_OF_LAYOUT = frozenset("shape ndim nnz size format indices indptr row col coords getnnz".split())
_INDICES = frozenset("indices indptr row col coords".split())
_IN_PLACE = frozenset("prune resize setdiag sort_indices sum_duplicates".split())
_classes: dict[type, type["Sparse"]] = {}


def _left_to_scipy(method: Function) -> Function:
    """SciPy's own method is quicker, if no operand is being recorded."""

    @functools.wraps(method)
    def either(self: "Sparse", other: Any) -> Any:
        if not (
            is_plain(self._data) and is_plain(other._data if isinstance(other, Sparse) else other)
        ):
            return method(self, other)
        return from_scipy(getattr(exported(self), method.__name__)(exported(other)))

    return either


@dataclasses.dataclass(frozen=True)
class _NoneHidden(Check):
    """Of the mask of an array's hidden entries."""

    name: str

    def may_fail(self, xp: Any, arrays: Sequence[Any]) -> Any:
        return xp.any(arrays[0])

    def error(self, values: Sequence[Value]) -> Exception:
        return InvalidArgumentError(
            f"This sparse array has recorded zeros that SciPy would not store, so `{self.name}` "
            "would differ from SciPy's, or lose their gradients. Use toarray(), or build it from "
            "(values, (rows, columns)). Outside traced code, eliminate_zeros() drops them."
        )


class Sparse(StandIn):
    """Where SciPy drops a zero, a recorded one stays as a hidden entry, to keep its gradient."""

    _real: Any  # SciPy's class
    _layout: Any  # An instance of it that is never changed, and whose values mean nothing
    _hidden: Any = None  # A mask of the entries, if any may be hidden
    _is_copy = False  # Of one of SciPy's own, for which it runs one method
    _autotape_data = ("data", "_layout", "_hidden")  # What a walk of a closure looks at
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
            made = made._without_zeros()
        if made.ndim != 2 or shape not in (None, made.shape):
            raise ValueError(f"A sparse array of shape {shape or '(m, n)'} got {made.shape}.")
        made = made.asformat(self._real.__name__[:3])
        self._layout = self._real(made._layout)
        vars(self).update(data=asarray(made._data, dtype, copy=copy or None), _hidden=made._hidden)
        if maxprint is not None:
            self.maxprint = maxprint

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data":
            self._drop_hidden(name)
            vars(self)[name] = asarray(value)
            return
        if name in _INDICES and hasattr(self._layout, name):
            self._expose(name)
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
            if self._hidden is not None and name not in ("shape", "ndim", "format"):
                member = getattr(self._visible(name)._layout, name)
            return _read_only(member)
        return functools.partial(self._in_scipy, name) if callable(member) else member

    @property
    def _data(self) -> Any:
        """The values of all entries. Files and pickles know them as `data`."""
        return vars(self)["data"]

    @property
    def data(self) -> Any:
        """The stored values."""
        self._expose("data")
        return self._data

    def _without_zeros(self) -> "Sparse":
        """For the result of something that stores no zeros in SciPy."""
        made = _made(self._layout, self._data, self._data == 0)
        return made._visible("data") if is_plain(self._data) else made

    def _visible(self, name: str) -> "Sparse":
        """With no hidden entries. In traced code, which cannot drop any, there must be none."""
        if type(self._hidden) is np.ndarray:
            return rearranged(lambda number: _pruned(number(self, as_stored=True), self._hidden))
        if self._hidden is not None:
            run_check(_NoneHidden(name), [as_tensor(self._hidden)])
        return _made(self._layout, self._data)

    def _drop_hidden(self, name: str) -> None:
        if self._hidden is not None:
            vars(self).update(vars(self._visible(name)))

    def _expose(self, name: str) -> None:
        """Before the user works on the entries themselves."""
        if type(self._hidden) is np.ndarray and is_recorded(self._data):
            raise _NoneHidden(name).error(())
        self._drop_hidden(name)

    def eliminate_zeros(self) -> None:
        """Drops the entries that are 0, in place. No gradient reaches them afterwards."""
        if not can_be_read(self._data):
            raise UnimplementedError(
                "eliminate_zeros gives a size that depends on the data, so it cannot be traced or "
                "batched. Leave the zeros stored, or call it outside."
            )
        vars(self).update(vars(_made(self._layout, self._data, self._data == 0)._visible("data")))

    def _in_scipy(self, name: str, *args: Any, **kwargs: Any) -> Any:
        require_unrecorded(f"A sparse array's {name}", (self._data, args, kwargs), "to_scipy()")
        real = self.to_scipy()
        result = getattr(real, name)(*exported(args), **exported(kwargs))
        if name in _IN_PLACE:
            vars(self).update(vars(from_scipy(real)))
        return from_scipy(result)

    def to_scipy(self) -> Any:
        """A copy as SciPy's own array. No gradient flows through it."""
        visible = self._visible("to_scipy()")
        return visible._filled(np.array(values_of(visible._data))).copy()

    _exported = to_scipy

    @property
    def _stands_for(self) -> type:
        return self._real if type(self) is _classes[self._real] else type(self)

    def _arrays(self) -> Any:
        return self._data

    def _require_writable(self) -> None:
        if self._is_copy:
            raise InvalidArgumentError(
                "One of SciPy's own sparse arrays cannot hold a value that is being recorded. "
                "Build it with autotape.scipy.sparse."
            )

    def _filled(self, values: np.ndarray) -> Any:
        layout = self._layout
        indices = (layout.coords,) if self.format == "coo" else (layout.indices, layout.indptr)
        return self._real((values, *indices), layout.shape)

    def _like(self, data: Any) -> "Sparse":
        return _made(self._layout, data, self._hidden)

    def _coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each element of `data`."""
        return self._layout.tocoo(copy=False).coords

    def _assembled(
        self, data: Any, rows: Any, columns: Any, shape: Any, format: str, hidden: Any = None
    ) -> "Sparse":
        real = scipy.sparse.coo_matrix if self._is_matrix else scipy.sparse.coo_array
        layout = real((np.zeros(len(rows), bool), (rows, columns)), shape)
        return _made(layout, data, hidden).asformat(format)

    @property
    def _is_matrix(self) -> bool:
        return issubclass(self._real, scipy.sparse.spmatrix)

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    # Formats

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        """In that format. Going to CSR or CSC adds up repeated entries."""
        if format in (None, self.format):
            return self.copy() if copy else self
        if format == "lil" and not is_plain(self._data) and is_recorded(self._data):
            made = object.__new__(_RECORDED_LISTS[self._is_matrix])
            vars(made).update(vars(self.tocsr().copy()))
            return made
        if format not in FORMATS:
            return self._in_scipy("asformat", format)
        if format == "coo":
            return _made(self._layout.tocoo(copy=False), self._data.copy(), self._hidden)
        return self._summed(format)

    def _summed(self, format: str) -> "Sparse":
        if is_plain(self._data):
            real = self.to_scipy().asformat(format)
            real.sum_duplicates()
            return from_scipy(real)
        step = 1 if format == "csr" else -1
        (major, minor), (lines, length) = self._coordinates()[::step], self.shape[::step]
        keys, places = np.unique(major.astype(np.int64) * length + minor, return_inverse=True)
        starts = np.searchsorted(keys, np.arange(lines + 1) * length)
        real = getattr(scipy.sparse, format + self._real.__name__[3:])
        layout = real((np.zeros(len(keys), bool), keys % max(length, 1), starts), self.shape)
        hidden = None if self._hidden is None else _sums(1 - self._hidden, places, len(keys)) == 0
        return _made(layout, _sums(self._data, places, len(keys)), hidden)

    tocoo = functools.partialmethod(asformat, "coo")
    tocsr = functools.partialmethod(asformat, "csr")
    tocsc = functools.partialmethod(asformat, "csc")
    tolil = functools.partialmethod(asformat, "lil")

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
        dense = _sums(self._data, places, self.shape[0] * self.shape[1]).reshape(self.shape)
        return _written(asarray(dense, order=order), out)

    def todense(self, order: str | None = None, out: Any = None) -> Any:
        """`toarray`. For a sparse matrix, it is an `np.matrix`."""
        return self._dense_result(self.toarray(order, out))

    def _dense_result(self, dense: Any) -> Any:
        """SciPy's matrices give `np.matrix`, whose `*` and `**` an array would get wrong."""
        if not self._is_matrix or isinstance(dense, Sparse) or dense.ndim != 2:
            return dense
        if not is_plain(dense) and needs_ops(as_tensor(dense)):
            return dense.view(np.matrix)
        return np.array(numbers(dense)).view(np.matrix)

    def copy(self) -> "Sparse":
        """With values of its own."""
        return self._like(self._data.copy())

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> "Sparse":
        """With values of that dtype."""
        if not copy and self.dtype == dtype:
            return self
        return self._like(self._data.astype(dtype, casting=casting))

    # Moving entries

    def transpose(self, axes: Any = None, copy: bool = False) -> "Sparse":
        """The transpose, which shares its values unless `copy` is true."""
        data = self._data.copy() if copy else self._data
        return _made(self._layout.transpose(axes), data, self._hidden)

    T = property(transpose)

    def diagonal(self, k: int = 0) -> Any:
        """The `k`th diagonal, as a dense array."""
        return rearranged(lambda number: number(self).diagonal(k))

    def __getitem__(self, index: Any) -> Any:
        chosen = rearranged(lambda number: number(self)[numbers(index)])
        return self._dense_result(chosen)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._change(lambda real, new: real.__setitem__(numbers(index), new), value)

    def setdiag(self, values: Any, k: int = 0) -> None:
        """Replaces the `k`th diagonal."""
        self._change(lambda real, new: real.setdiag(new, k), values)

    def _change(self, write: Callable[[Any, Any], None], value: Any) -> None:
        """As in SciPy, stored entries change in place, and a new one ends the sharing of `data`."""
        self._require_writable()
        own = canonical if (canonical := self._canonical())._data.size < self._data.size else self
        number = _Numbering()
        whole, new = number(own, as_stored=True), number(value)
        is_traced = isinstance(own._hidden, Operand)
        # What SciPy writes in place depends on which entries it has.
        real = whole if own._hidden is None or is_traced else _pruned(whole.copy(), own._hidden)
        stored, before = real.data, real.data.copy()
        write(real, new)
        values, is_written = number.values(), stored != before
        if is_written.any():
            places = before[is_written].astype(np.intp) - 1
            written = values[stored[is_written].astype(np.intp)]
            own._data[places] = np.where(own._hidden[places], 0, written) if is_traced else written
        if real.data is not stored or is_traced:
            if whole is not real:
                write(whole, new)
            own = number.result(whole, values).astype(self.dtype)
        vars(self).update(vars(own))

    def _mask(self) -> Any:
        """Which entries are hidden."""
        return np.zeros(self._data.shape, bool) if self._hidden is None else self._hidden

    def _times(self, factors: Any, entries: Any = ...) -> Any:
        """The products of `factors` and the values at `entries`. A hidden 0 meets no inf or NaN."""
        if self._hidden is not None:
            factors = np.where(self._hidden[entries] & ~np.isfinite(factors), 0, factors)
        return (self._data if entries is ... else self._data[entries]) * factors

    # Arithmetic

    def conj(self, copy: bool = True) -> "Sparse":
        """The complex conjugate."""
        if not copy and self.dtype.kind != "c":
            return self
        return self._like(np.conj(self._data))

    conjugate = conj
    real = property(lambda self: self._like(self._data.real))
    imag = property(lambda self: self._like(self._data.imag))

    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        """The sum of all elements, or a dense array of the sums along an axis."""
        axes = np.lib.array_utils.normalize_axis_tuple((0, 1) if axis is None else axis, 2)
        if is_plain(self._data) and dtype is not None:  # Where it casts depends on the version.
            return _written(self._in_scipy("sum", axis, dtype), out)
        data = self._data if dtype is None else self._data.astype(dtype)
        if len(axes) == 2:
            return _written(data.sum(dtype=dtype), out)
        (axis,) = axes
        sums = _sums(data * 1, self._coordinates()[1 - axis], self.shape[1 - axis])
        if self._is_matrix:
            sums = self._dense_result(np.expand_dims(sums, axis))
        return _written(sums, out)

    def trace(self, offset: int = 0) -> Any:
        """The sum of a diagonal."""
        return self.diagonal(offset).sum()

    def power(self, n: Any, dtype: Any = None) -> "Sparse":
        """The `n`th power of each element."""
        if np.any(numbers(n) == 0):
            raise NotImplementedError("The power 0 of a sparse array is dense. Use toarray().")
        canonical = self._canonical()
        if np.any(np.real(numbers(n)) < 0):  # A hidden 0 has no slope to keep, and would be inf.
            canonical = canonical._visible("power")
        return canonical._like(asarray(canonical._data, dtype) ** n)

    def __pow__(self, n: Any) -> Any:
        if self._is_matrix and n > 0:
            return functools.reduce(operator.matmul, [self] * (n - 1), self.copy())
        return self._in_scipy("__pow__", n) if self._is_matrix else self.power(n)

    def __neg__(self) -> "Sparse":
        return self._like(-self._data)

    def __abs__(self) -> "Sparse":
        canonical = self._canonical()
        return canonical._like(abs(canonical._data))

    @_left_to_scipy
    def __add__(self, other: Any) -> Any:
        other = operand(other)
        if not isinstance(other, Sparse):
            if other.ndim:
                return self._dense_result(self.toarray() + other)
            if is_plain(other) and other == 0:  # As in Python's `sum`
                return self.copy()
            raise NotImplementedError("A sparse array plus a scalar is dense. Use toarray().")
        if other.shape != self.shape:
            raise ValueError(f"Sparse arrays of shapes {self.shape} and {other.shape} do not add.")
        rows, columns = np.concatenate([self._coordinates(), other._coordinates()], axis=1)
        data = np.concatenate([self._data, other._data])
        total = self._assembled(data, rows, columns, self.shape, self._compressed_format)
        return total._without_zeros()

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
            return self._like(self._times(other))
        other = operand(other)
        if not isinstance(other, Sparse):
            dense = np.broadcast_to(other, self.shape)[self._coordinates()] if other.ndim else other
            return self._like(self._times(dense))
        if other.shape != self.shape:
            raise UnimplementedError(
                f"Sparse arrays of shapes {self.shape} and {other.shape} do not broadcast here. "
                "Make the smaller one dense with toarray()."
            )
        own, other = self._canonical(), other._canonical()
        keys = (np.ravel_multi_index(x._coordinates(), self.shape) for x in (own, other))
        common, left, right = np.intersect1d(*keys, return_indices=True)  # type: ignore[call-overload]
        rows, columns = np.unravel_index(common, self.shape)
        data = own._data[left] * other._data[right]
        product = self._assembled(data, rows, columns, self.shape, self._compressed_format)
        return product._without_zeros()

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
            terms = self._times(other[columns], ... if other.ndim == 1 else np.s_[:, None])
            return _sums(terms, rows, self.shape[0])
        # Each entry meets the whole row of the other that its column names.
        other = other.tocsr()
        starts, indices = other._layout.indptr, other._layout.indices
        counts = np.diff(starts)[columns]
        left = np.repeat(np.arange(len(rows)), counts)
        right = (starts[columns] - (np.cumsum(counts) - counts))[left] + np.arange(len(left))
        data, shape = _products(self, left, other, right), (self.shape[0], other.shape[1])
        product = self._assembled(data, rows[left], indices[right], shape, self._compressed_format)
        return product._without_zeros()

    def __rmatmul__(self, other: Any) -> Any:
        other = operand(other)
        return other @ self if isinstance(other, Sparse) else (self.T @ other.T).T

    def dot(self, other: Any) -> Any:
        """The matrix product."""
        return self @ other if operand(other).ndim else self.multiply(other)

    def _in_place(self, result: Any) -> Any:
        """As in SciPy, only scaling changes the array itself."""
        self._require_writable()
        if isinstance(result, Sparse) and result._layout is self._layout:
            self._data[...] = result._data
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
        count = self.nnz if type(self._hidden) is np.ndarray else self._layout.nnz
        return f"<{type(self).__name__} {self.shape} of {self.dtype}, with {count} stored entries>"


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


class _Lists:
    """A LIL array that holds recorded values. It keeps them as CSR."""

    @property
    def _stands_for(self: Any) -> type:
        return scipy.sparse.lil_matrix if self._is_matrix else scipy.sparse.lil_array

    @property
    def data(self) -> Any:
        raise UnimplementedError(
            "A LIL array that holds recorded values has no lists `data` and `rows`. Index it, or "
            "convert it with tocsr()."
        )

    rows = data

    def _exported(self: Any) -> Any:
        return self.to_scipy().tolil()

    def _change(self: Any, write: Callable[[Any, Any], None], value: Any) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", scipy.sparse.SparseEfficiencyWarning)
            Sparse._change(self, write, value)
        vars(self).update(vars(self._without_zeros()))  # SciPy's stores none.

    def __iadd__(self: Any, other: Any) -> Any:
        total = self + other
        total = total if isinstance(total, Sparse) else asarray(total.view(np.ndarray))
        vars(self).update(vars(_classes[self._real](total, dtype=self.dtype)))
        return self

    def __isub__(self, other: Any) -> Any:
        return self.__iadd__(-operand(other))

    def asformat(self: Any, format: str | None, copy: bool = False) -> Any:
        if format in (None, "lil") and not copy:
            return self
        # SciPy's stores no zeros, and shares no values with another format.
        return self.copy()._without_zeros().asformat(format or "lil")

    tocoo = functools.partialmethod(asformat, "coo")
    tocsr = functools.partialmethod(asformat, "csr")
    tocsc = functools.partialmethod(asformat, "csc")
    tolil = functools.partialmethod(asformat, "lil")


def _recorded_lists(kind: str) -> Any:
    # Python changes an object's class only to one that adds its `__dict__` to the same base.
    base = getattr(scipy.sparse, f"lil_{kind}")
    while base.__dictoffset__:
        base = base.__base__
    layout = type(base)("Layout", (base,), {})
    return type(base)(f"lil_{kind}", (layout, _Lists, CLASSES[f"csr_{kind}"]), {})


_RECORDED_LISTS = [_recorded_lists("array"), _recorded_lists("matrix")]  # By `_is_matrix`


def make_writable(real: Any) -> bool:
    """Lets one of SciPy's own LIL arrays take recorded values, and tells whether it is one.

    Its class changes, so that every reference to it sees what is written.
    """
    if type(real) not in _SCIPYS or real.format != "lil":
        return False
    made = operand(real)
    vars(real).clear()
    real.__class__ = _RECORDED_LISTS[made._is_matrix]
    vars(real).update(vars(made))
    return True


def _for_constants(real: Any) -> type:
    """SciPy would take a recorded element for a Python float."""

    def __setitem__(self: Any, index: Any, value: Any) -> None:
        if not is_plain(
            data := value._data if isinstance(value, Sparse) else value
        ) and is_recorded(data):
            if make_writable(self):
                return self.__setitem__(index, value)
            raise InvalidArgumentError(
                f"A {real.__name__} cannot hold a value that is being recorded. Collect "
                "the entries in lists, and build coo_array((values, (rows, columns)))."
            )
        real.__setitem__(self, index, exported(value))

    def __new__(cls: Any, arg1: Any = None, *args: Any, **kwargs: Any) -> Any:
        data = arg1._data if isinstance(arg1, Sparse) else arg1
        if real.__name__.startswith("lil") and not is_plain(data) and is_recorded(data):
            return CLASSES[f"csr{real.__name__[3:]}"](arg1, *args, **kwargs).tolil()
        return real.__new__(cls)

    def __init__(self: Any, arg1: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(arg1, Sparse):
            require_unrecorded(real.__name__, arg1._data, "to_scipy()")
        real.__init__(self, exported(arg1) if isinstance(arg1, Sparse) else arg1, *args, **kwargs)

    members: dict[str, Any] = {f.__name__: f for f in (__new__, __init__, __setitem__)}
    members["__module__"] = "autotape.scipy.sparse"
    return type(real.__name__, (real,), members)


FOR_CONSTANTS = {
    real: _for_constants(real)
    for real in (
        getattr(scipy.sparse, f + kind) for f in ("dok", "lil") for kind in ("_array", "_matrix")
    )
}


def _made(layout: Any, data: Any, hidden: Any = None) -> Sparse:
    if isinstance(hidden, Operand) and can_be_read(hidden):
        hidden = np.array(numbers(hidden))
    if type(hidden) is np.ndarray:
        hidden = _read_only(hidden) if hidden.any() else None
    made = object.__new__(_classes[type(layout)])
    vars(made).update(_layout=layout, data=data, _hidden=hidden)
    return made


def _is_dense_matrix(value: Any) -> bool:
    return issubclass(value._stands_for if isinstance(value, StandIn) else type(value), np.matrix)


def _pruned(real: Any, dropped: np.ndarray) -> Any:
    real.data[dropped] = 0
    real.eliminate_zeros()
    return real


def _products(a: Sparse, left: np.ndarray, b: Sparse, right: np.ndarray) -> Any:
    """Of pairs of entries. SciPy never forms one with a hidden 0, which inf would make NaN."""
    if b._hidden is None:
        return a._times(b._data[right], left)
    is_skipped = b._hidden[right] & ~np.isfinite(a._data[left])
    return np.where(is_skipped, 0, a._times(np.where(is_skipped, 1, b._data[right]), left))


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


_SCIPYS = {
    getattr(scipy.sparse, f"{f}_{kind}")
    for f in (*FORMATS, "bsr", "dia", "dok", "lil")
    for kind in ("array", "matrix")
} | {*FOR_CONSTANTS.values()}


@converts(*_SCIPYS)
def _stand_in(real: Any) -> Sparse | None:
    known = known_class(real, _SCIPYS)
    if known is None or real.ndim != 2:
        return None
    made = operand(real if type(real) is known else known(real))
    made._is_copy = True
    return made


def exported(value: Any) -> Any:
    """A nest with SciPy's and NumPy's own arrays, which may share memory with these."""
    if isinstance(value, Sparse):
        real = value._filled(np.array(numbers(value._data)))
        return real if value._hidden is None else _pruned(real.copy(), numbers(value._hidden))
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


class _Numbering:
    """Gives SciPy's arrays that hold the entries' numbers for values. Number 0 is an absent one."""

    def __init__(self) -> None:
        self._values: list[Any] = [of_numpy(np.zeros(1, bool))]
        self._hidden: list[Any] = [np.zeros(1, bool)]

    def __call__(self, value: Any, as_stored: bool = False) -> Any:
        """Repeated entries are added up first, unless it is to be `as_stored`."""
        value = value.view(np.ndarray) if _is_dense_matrix(value) else value
        value, first = operand(value), sum(part.size for part in self._values)
        if isinstance(value, Sparse):
            value = value if as_stored else value._canonical()
            self._values.append(value._data)
            self._hidden.append(value._mask())
            return value._filled(np.arange(first, first + value._data.size, dtype=float)).copy()
        self._values.append(value.ravel())
        self._hidden.append(np.zeros(value.size, bool))
        return np.arange(first, first + value.size, dtype=float).reshape(value.shape)

    def values(self) -> Any:
        """By number."""
        return np.concatenate(self._values)

    def result(self, moved: Any, values: Any) -> Any:
        """`moved`, with values in place of their numbers."""
        if not scipy.sparse.issparse(moved):
            return unwrapped(asarray(values[np.asarray(moved, np.intp)]))
        if moved.ndim != 2:
            return values[moved.toarray().astype(np.intp)]
        moved = moved if moved.format in FORMATS else moved.tocsr()
        places = moved.data.astype(np.intp)
        return _made(moved, values[places], np.concatenate(self._hidden)[places])


def rearranged(move: Callable[[Function], Any]) -> Any:
    """Follows a function of SciPy's that only moves entries, by giving it their numbers for values.

    `move(number)` calls it, with `number(x)` in place of each sparse or dense array of values.
    """
    number = _Numbering()
    return number.result(move(number), number.values())
