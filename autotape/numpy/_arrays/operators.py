"""Binds the operators of arrays and scalars, and their conversion to NumPy's own."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autotape.interface.foreign import is_foreign, opts_out
from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import (
    Array,
    Proxy,
    Subclassed,
    is_pythons,
    ndarray,
    of_numpy,
    scalar,
)
from autotape.numpy._arrays.array_likes import is_hooked_for
from autotape.numpy._arrays.error_state import checked, must_check
from autotape.numpy._arrays.host import (
    adopted,
    can_be_read,
    is_only_scaled,
    is_plain,
    needs_stand_ins,
    value_of,
    values_of,
)
from autotape.numpy._arrays.items import getitem, setitem
from autotape.numpy._arrays.memory_order import in_numpys_order
from autotape.numpy._arrays.stand_ins import stand_in_for
from autotape.numpy._arrays.ufuncs import ufunc_for
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor

Function = Callable[..., Any]
_ORDINARY = frozenset({ndarray, scalar, float, int, np.ndarray, np.float64, np.int64, Tensor})
_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift,
    "rshift": np.right_shift,
}  # fmt: skip
_COMPARISONS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
UFUNCS: dict[str, Any] = _ARITHMETIC | _COMPARISONS | _UNARY


def _operated(real: np.ufunc, in_numpy: Function, on_tensors: Function, *operands: Any) -> Any:
    if must_check():
        compute = functools.partial(in_64_bits, on_tensors, *operands)
        result = checked(compute, in_numpy, operands, {})
    else:
        result = in_64_bits(on_tensors, *operands)
    return in_numpys_order(result, real, operands, {})


def _binary(name: str, real: Any, is_reflected: bool = False) -> Function:
    in_numpy, on_tensors = getattr(operator, f"__{name}__"), ufunc_for(real).operate
    answer = (
        "__array_ufunc__" if is_reflected else f"__r{name}__" if name in _ARITHMETIC else "__eq__"
    )

    def method(self: Array, other: Any) -> Any:
        if type(other) not in _ORDINARY:
            if type(other) is Proxy:
                result = method(self, other._array)
                return Proxy(result) if is_only_scaled(other, [self]) else result
            if needs_stand_ins((self, other), {}) and type(other) not in (list, tuple):
                return Subclassed._operate(
                    name, *((other, self) if is_reflected else (self, other))
                )
            if opts_out(other) and not is_plain(self) and (own := stand_in_for(other)) is not None:
                return in_numpy(own, self) if is_reflected else in_numpy(self, own)
            if is_hooked_for(other, "__array_ufunc__"):
                return real(other, self) if is_reflected else real(self, other)
            if opts_out(other) or is_foreign(other, answer) or has_priority(other):
                return NotImplemented
            if other is None or isinstance(other, str):
                return adopted(in_numpy(np.zeros(self.shape)[()], other))
        x, y = (other, self) if is_reflected else (self, other)
        if is_plain(self) and is_plain(other):
            result = in_numpy(values_of(x), values_of(y))
            stays_numpys = type(other) is np.ndarray and is_only_scaled(other, [self])
            return result if stays_numpys else of_numpy(result)
        result = _operated(real, in_numpy, on_tensors, x, y)
        if name in _COMPARISONS and is_pythons(x) and is_pythons(y) and _has_value(result):
            return bool(result)  # Python's booleans add up as integers.
        return result

    return method


def _has_value(result: Array) -> bool:
    return current_trace() is None and can_be_read(result)


def _divmod(x: Any, y: Any) -> Any:
    return (x // y, x % y) if is_pythons(x) and is_pythons(y) else np.divmod(x, y)


def has_priority(other: Any) -> bool:
    """NumPy's older way to let a type, such as a sparse matrix, handle an operator."""
    return (
        not hasattr(other, "__array_ufunc__")
        and getattr(other, "__array_priority__", 0) > 0
        and not isinstance(other, jax.Array)
    )


def _in_place(name: str, real: Any) -> Function:
    in_numpy, on_tensors = getattr(operator, f"__i{name}__"), ufunc_for(real).operate_in_place

    def method(self: Array, other: Any) -> Any:
        if type(other) not in _ORDINARY and needs_stand_ins((self, other), {}):
            return ufunc_for(real)(self, other, out=self)
        if is_plain(self) and is_plain(other):
            values = values_of(other)
            in_numpy(self._for_numpy_to_write(), values)
            return self
        compute = functools.partial(in_64_bits, on_tensors, self, other)
        return checked(compute, in_numpy, (self, other), {}) if must_check() else compute()

    return method


def _unary(real: Any) -> Function:
    on_tensors = ufunc_for(real).operate
    return lambda self: (
        of_numpy(real(self._values()))
        if is_plain(self)
        else _operated(real, real, on_tensors, self)
    )


def _array(self: Array, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    if copy is False:
        raise ValueError("NumPy's own array of this one is always a copy. Leave out copy=False.")
    self._refuse_if_tracked("Conversion to one of NumPy's own arrays")
    values = np.array(value_of(self), dtype)
    if copy is None and self._view is not None and min(self._view.strides, default=0) < 0:
        backwards = tuple(axis for axis, stride in enumerate(self._view.strides) if stride < 0)
        values = np.flip(np.flip(values, backwards).copy("K"), backwards)  # `nditer` can tell.
    # `asarray` promises the array itself, so its caller would not know that a write was lost.
    if copy is None and values.dtype == self.dtype:
        values.setflags(write=False)
    return values


_MEMBERS: dict[str, Any] = {
    **{f"__{name}__": _binary(name, real) for name, real in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{name}__": _binary(name, real, True) for name, real in _ARITHMETIC.items()},
    **{f"__{name}__": _unary(real) for name, real in _UNARY.items()},
    "__divmod__": _divmod,
    "__rdivmod__": lambda self, other: _divmod(other, self),
    "__getitem__": getitem,
    "__setitem__": setitem,
    "__array__": _array,
}
_array.__name__ = "__array__"  # The import hook knows a method by its name.

for _name, _member in _MEMBERS.items():
    setattr(Array, _name, _member)
for _name, _real in _ARITHMETIC.items():
    setattr(ndarray, f"__i{_name}__", _in_place(_name, _real))
