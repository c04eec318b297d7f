"""Recipes, from which the compiled core makes kernels that run no Python.

A recipe serves every size of its call's operands. Most are traced from an op's NumPy function, by
running that on symbols that have a dtype and a rank, and no shape or values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape.ir.call import Call


class Instruction(NamedTuple):
    """One NumPy call. Its result is the next register; the first ones are the call's inputs."""

    # "map", "reduce", "cast", "imag", "complex", "where", "constant", "count" or "routine"
    action: str
    subject: (
        Any  # The ufunc, the capsule of a LAPACK routine, or the constant as an array with no axes
    )
    dtypes: tuple[np.dtype, ...]  # Of its inner loop, with the result's last
    operands: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()


class Recipe(NamedTuple):
    kind: str  # One of the `KINDS` in `core/native/kernels.pxi`
    instructions: Sequence[Instruction] = ()


Native = Callable[[Call], Recipe | None]


def moving(kind: str, *ufuncs: np.ufunc, data: slice = slice(None)) -> Native:
    """For an op whose `data` inputs have the result's dtype, and whose others are indices."""

    def recipe(call: Call) -> Recipe | None:
        dtype, dtypes = call.outputs[0].dtype, [spec.dtype for spec in call.inputs]
        if any(each != dtype for each in dtypes[data]) or (ufuncs and dtype == np.float16):
            return None
        del dtypes[data]
        if not all(each in (np.int32, np.int64) for each in dtypes):
            return None
        return Recipe(kind, [Instruction("map", ufunc, (dtype,) * 3) for ufunc in ufuncs])

    return recipe


def filled(value: Any, dtype: np.dtype) -> Recipe:
    with np.errstate(all="ignore"):
        return Recipe("fill", [Instruction("constant", np.asarray(value, dtype), (dtype,))])


def traced(call: Call, function: Callable[..., Any], kind: str = "elementwise") -> Recipe | None:
    """None if `function` needs more than symbols offer, as when it reads a shape or a value."""
    formula = _Formula(len(call.inputs))
    inputs = [Symbol(formula, at, spec.dtype, spec.ndim) for at, spec in enumerate(call.inputs)]
    try:
        result = function(*inputs).astype(call.outputs[0].dtype)
    except (TypeError, ValueError, AttributeError, OverflowError):
        return None
    if len(inputs) == 1 and result is inputs[0] and kind == "elementwise":
        return Recipe("same")
    if not isinstance(result, Symbol) or result.register < len(inputs):
        return None
    return Recipe(kind, formula.instructions[: result.register - len(inputs) + 1])


def imaginary_part(z: Any) -> Any:
    """Of an array or a symbol."""
    if not isinstance(z, Symbol) or z.dtype.kind != "c":
        return z.imag
    return z._formula.add("imag", None, (z.dtype, np.finfo(z.dtype).dtype), [z])


def joined_parts(x: Any, y: Any, dtype: np.dtype) -> Any:
    """`x + 1j * y` with no arithmetic, of arrays or symbols."""
    if isinstance(x, Symbol):
        part = np.finfo(dtype).dtype
        return x._formula.add("complex", None, (part, part, dtype), [x, y])
    z = np.empty(np.broadcast(x, y).shape, dtype)
    z.real, z.imag = x, y
    return z


class _Formula:
    def __init__(self, inputs: int) -> None:
        self._inputs = inputs
        self.instructions: list[Instruction] = []

    def add(
        self,
        action: str,
        subject: Any,
        dtypes: tuple[np.dtype, ...],
        operands: Sequence[Any] = (),
        axes: tuple[int, ...] = (),
    ) -> "Symbol":
        symbols = list(map(self._operand, operands, dtypes))
        registers = tuple(symbol.register for symbol in symbols)
        self.instructions.append(Instruction(action, subject, dtypes, registers, axes))
        ndim = 0 if action == "count" else max([symbol.ndim for symbol in symbols], default=0)
        return Symbol(self, self._inputs + len(self.instructions) - 1, dtypes[-1], ndim)

    def _operand(self, x: Any, dtype: np.dtype) -> "Symbol":
        if isinstance(x, Symbol):
            return x.astype(dtype)
        if np.ndim(x):
            raise TypeError("A formula's constants are scalars.")
        with np.errstate(all="ignore"):
            return self.add("constant", np.asarray(x, dtype), (dtype,))


def _type_of(x: Any) -> Any:
    """What NumPy promotes it as. Python's numbers are weak, so they stand as their types."""
    return type(x) if type(x) in (int, float, complex) else np.dtype(getattr(x, "dtype", type(x)))


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Takes an array's place while a NumPy function is traced."""

    def __init__(self, formula: _Formula, register: int, dtype: np.dtype, ndim: int) -> None:
        self._formula, self.register, self.dtype, self.ndim = formula, register, dtype, ndim

    def astype(self, dtype: Any, copy: bool = True) -> "Symbol":
        if self.dtype == dtype:
            return self
        return self._formula.add("cast", None, (self.dtype, np.dtype(dtype)), [self])

    def reduce(self, ufunc: np.ufunc, axis: Any, keepdims: bool = False) -> "Symbol":
        if not keepdims or self.dtype.kind not in "fc" and ufunc is np.add and self.itemsize < 4:
            raise TypeError("A formula keeps the axes that it reduces, and their dtype.")
        axes = np.lib.array_utils.normalize_axis_tuple(axis, self.ndim)
        return self._formula.add("reduce", ufunc, (self.dtype,) * 3, [self], axes)

    def count(self, axes: tuple[int, ...]) -> "Symbol":
        """How many elements lie along these axes."""
        if self.dtype not in (np.float32, np.float64):
            raise TypeError("A count is a real float.")
        return self._formula.add("count", None, (self.dtype,), [self], axes)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    sum = functools.partialmethod(reduce, np.add)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        if method == "reduce":
            return self.reduce(ufunc, **options)
        if method != "__call__" or options or ufunc.nout != 1 or ufunc.signature:
            return NotImplemented
        dtypes = ufunc.resolve_dtypes((*map(_type_of, inputs), None))
        if ufunc is np.power and dtypes[0].kind != "f":  # Its loop for integers can raise.
            return NotImplemented
        return self._formula.add("map", ufunc, dtypes, inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.clip and len(args) == 3 and not kwargs:
            return np.minimum(np.maximum(args[0], args[1]), args[2])
        if function is not np.where or len(args) != 3:
            return NotImplemented
        dtype = np.result_type(*[getattr(x, "dtype", x) for x in args[1:]])
        return self._formula.add("where", None, (np.dtype(bool), dtype, dtype, dtype), args)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError("A symbol has no values.")

    def __bool__(self) -> bool:
        raise TypeError("A symbol has no values.")
