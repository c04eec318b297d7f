"""NumPy's universal functions: its promotion, `out=`, `where=` and methods, on autotape's ops."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np

from autotape import core
from autotape.interface import numpy_dispatch
from autotape.ir.caches import UNBOUNDED, memoized
from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import Array, Subclassed, of_numpy, of_tensor, scalar, unproxied
from autotape.numpy._arrays.conversion import (
    array,
    asarray,
    converted,
    store,
    tensor_of,
    unwrapped,
    writing_into,
)
from autotape.numpy._arrays.error_state import checked, must_check
from autotape.numpy._arrays.fidelity import like_numpy
from autotape.numpy._arrays.host import (
    can_be_read,
    is_plain,
    needs_stand_ins,
    require_unrecorded,
    run_numpy,
    values_of,
)
from autotape.numpy._arrays.items import selection
from autotape.numpy._arrays.memory_order import in_numpys_order
from autotape.ops.elementwise.arithmetic import _pow, floor_divide, remainder
from autotape.ops.elementwise.casts import identity, stop_gradient
from autotape.ops.elementwise.float_parts import nextafter
from autotape.ops.elementwise.selection import where as select
from autotape.runtime.convert import require_bare_data
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Operand, Tensor, spec_of

_WEAK = {"i": int, "u": int, "f": float, "c": complex}
_NUMBERS = (int, float, complex)
# On one float dtype and Python numbers, these need no promotion.
_KEEP_FLOATS = frozenset({np.add, np.subtract, np.multiply, np.divide})
_UPDATES = {
    "add": "add", "subtract": "subtract", "multiply": "multiply", "divide": "divide",
    "maximum": "max", "minimum": "min",
}  # fmt: skip


def _prepared(value: Any) -> tuple[Any, Any]:
    """A tensor or a Python number, and what NumPy promotes it as."""
    kind = type(value)
    if kind in _NUMBERS:
        return value, kind
    if kind is scalar and value._storage.tensor is None:
        value = value._values()
    if issubclass(type(value), np.generic):
        return value.item(), value.dtype
    require_bare_data(value)
    tensor = to_tensor(value) if isinstance(value, Operand | jax.Array) else tensor_of(value)
    spec = spec_of(tensor)
    return tensor, _WEAK[spec.dtype.kind] if spec.weak and not spec.ndim else spec.dtype


def _as_is(value: Any) -> Any:
    """A small Python number, or the tensor of an array of strongly typed floats; otherwise None."""
    if type(value) is float or (type(value) is int and abs(value) < 2**31):
        return value
    if isinstance(value, Array) and value._storage.tensor is not None:
        tensor = value._read_as_operand()
        spec = spec_of(tensor)
        return tensor if spec.inexact and not spec.weak else None
    return None


@memoized("loops of ufuncs", 4096)
def _loop(real: np.ufunc, kinds: tuple, outs: tuple, dtype: Any, casting: str) -> tuple:
    signature = (*[None] * real.nin, *[dtype] * real.nout)
    return real.resolve_dtypes((*kinds, *outs), signature=signature, casting=casting)  # type: ignore[arg-type]


def _spacing(x: Tensor) -> Tensor:
    return stop_gradient(nextafter(x, select(x < 0, -np.inf, np.inf)) - x)


def _floor_divide(x: Any, y: Any) -> Tensor:
    """The op follows the array API standard at infinities, and NumPy follows Python."""
    quotient = floor_divide(x, y)
    if quotient.dtype.kind != "f":
        return quotient
    is_below_zero = (abs(y) == math.inf) & (x * y < 0)
    is_undefined = (abs(x) == math.inf) & (y != 0)
    return select(is_undefined, math.nan, select(is_below_zero, -1, quotient))


def _has_complex_power(x: Any, y: Any) -> bool:
    """Whether `x ** y` of Python's own numbers is complex, where NumPy's is NaN."""
    if type(y) is int or not all(can_be_read(v) for v in (x, y) if type(v) is Tensor):
        return False
    base, exponent = values_of((x, y))
    if complex in (type(base), type(exponent)):
        return False
    return -math.inf < base < 0 and math.isfinite(exponent) and exponent % 1 != 0


_OWN_OPS: dict[np.ufunc, Any] = {
    np.spacing: _spacing,
    np.floor_divide: _floor_divide,
    np.divmod: lambda x, y: (_floor_divide(x, y), remainder(x, y)),
}
# What the compiled core may call on finite floats
_FLOAT_OPS: dict[np.ufunc, Any] = {np.power: _pow, np.floor_divide: floor_divide}


def _taking_subclasses(method: Any) -> Any:
    @functools.wraps(method)
    def checking(self: "ufunc", *args: Any, **kwargs: Any) -> Any:
        if needs_stand_ins(args, kwargs):
            return Subclassed._call_ufunc(self._real, method.__name__, args, kwargs)
        return method(self, *args, **kwargs)

    return checking


class ufunc(core.Mirror):
    """One of NumPy's ufuncs, differentiable."""

    __module__ = "autotape.numpy"

    def __init__(self, real: np.ufunc, op: Any = None) -> None:
        self._real = real
        self._op: Any = op or _OWN_OPS.get(real) or numpy_dispatch.op_for(real)
        self._no_outs = (None,) * real.nout
        self.__name__, self.__doc__ = real.__name__, real.__doc__
        op = _FLOAT_OPS.get(real, self._op)
        super().__init__(self._call, "ufunc", real, op=getattr(op, "op", None))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __repr__(self) -> str:
        return repr(self._real)

    def __reduce__(self) -> str:
        return self.__name__

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        if needs_stand_ins(args, kwargs):
            return Subclassed._call_ufunc(self._real, "__call__", args, kwargs)
        count = self._real.nin
        if len(args) > count:
            args, kwargs["out"] = args[:count], args[count:]
        outs = kwargs.pop("out", None)
        if outs is None:
            outs = self._no_outs
        else:
            outs = tuple(map(unproxied, outs if isinstance(outs, tuple) else (outs,)))
        if self._op is None:
            require_unrecorded(self.__name__, args)
        if self._op is not None and not (is_plain(args) and is_plain(outs) and is_plain(kwargs)):
            if len(args) != count:
                raise TypeError(f"{self.__name__} takes {count} operands, but got {len(args)}.")
            return self._on_tensors(args, outs, kwargs)
        if outs is self._no_outs:
            return run_numpy(self._real, args, kwargs)
        return self._on_host_into(values_of(args), outs, values_of(kwargs))

    def _on_tensors(self, args: tuple, outs: tuple, kwargs: dict[str, Any]) -> Any:
        def compute() -> Any:
            return in_64_bits(functools.partial(self._in_full, args, outs, **kwargs))

        if must_check():
            # NumPy writes into these, and not into the caller's arrays.
            spare = tuple(None if y is None else np.empty(y.shape, y.dtype) for y in outs)
            result = checked(compute, self._real, args, kwargs | {"out": spare})
        else:
            result = compute()
        if any(out is not None for out in outs):
            return result
        return in_numpys_order(result, self._real, args, kwargs | {"out": outs} if kwargs else {})

    def _on_host_into(self, args: tuple, outs: tuple, kwargs: dict[str, Any]) -> Any:
        targets = [
            out
            if not isinstance(out, Operand)
            else out._for_numpy_to_write()
            if isinstance(out, Array) and is_plain(out)
            else np.zeros(out.shape, out.dtype)
            for out in outs
        ]
        results = self._real(*args, out=tuple(targets), **kwargs)
        results = results if isinstance(results, tuple) else (results,)
        for out, result in zip(outs, results, strict=True):
            if isinstance(out, Operand) and not (isinstance(out, Array) and is_plain(out)):
                np.copyto(cast(Any, out), result, where=kwargs.get("where", True))
        given = [of_numpy(r) if out is None else out for out, r in zip(outs, results, strict=True)]
        return given[0] if len(given) == 1 else tuple(given)

    def _inputs(
        self, operands: Sequence[Any], outs: tuple, dtype: Any = None, casting: str = "same_kind"
    ) -> tuple[list[Any], tuple, bool]:
        """The op's inputs, its results' dtypes, and whether every operand is weakly typed."""
        inputs, kinds = zip(*map(_prepared, operands), strict=True)
        is_weak = all([type(kind) is type for kind in kinds])
        loop = _loop(self._real, kinds, outs, dtype, casting)
        fitted = []
        for x, wanted in zip(inputs, loop, strict=False):
            if type(x) is Tensor:
                x = x if is_weak else converted(x, wanted)
            elif type(x) is int and wanted.kind in "fc" and abs(x) > 2**31:
                x = float(x)
            fitted.append(x)
        if Tensor not in map(type, fitted):
            fitted[0] = tensor_of(fitted[0], loop[0])
        return fitted, loop[len(inputs) :], is_weak

    def operate(self, *operands: Any) -> Any:
        """As an operator, on tensors. It needs x64 on."""
        if len(operands) == 2 and self._real in _KEEP_FLOATS:
            x, y = _as_is(operands[0]), _as_is(operands[1])
            if x is not None and y is not None:
                tensors = (type(x) is Tensor) + (type(y) is Tensor)
                if tensors == 1 or (tensors == 2 and x.dtype is y.dtype):
                    return of_tensor(self._op(x, y))
        inputs, (dtype,), is_weak = self._inputs(operands, (None,))
        if is_weak and self._real is np.power and _has_complex_power(*inputs):
            inputs[0] = inputs[0] + 0j
        result = self._op(*inputs)
        return of_tensor(result if is_weak else converted(result, dtype))

    def operate_in_place(self, target: Array, other: Any) -> Array:
        if self._real is np.add and target._view is not None:
            (_, term), (dtype,), _ = self._inputs((target.dtype.type(0), other), (target.dtype,))
            fits = getattr(term, "ndim", 0) <= target.ndim
            if dtype == target.dtype and dtype.kind in "fc" and fits:
                store(target, term, adding=True)
                return target
        if self._real is np.matmul and np.shape(other)[-2:] != target.shape[-1:] * 2:
            raise ValueError(
                "`a @= b` keeps the shape of `a`, so `b` must be square. Use a = a @ b."
            )
        return self._in_full((target, other), (target,))

    def _in_full(
        self,
        operands: Sequence[Any],
        outs: tuple,
        where: Any = True,
        dtype: Any = None,
        casting: str = "same_kind",
        order: Any = None,
        subok: Any = None,
        **options: Any,
    ) -> Any:
        wanted = tuple([None if out is None else out.dtype for out in outs])
        inputs, dtypes, _ = self._inputs(operands, wanted, dtype and np.dtype(dtype), casting)
        if where is not True:  # What is left out must not reach a gradient as NaN.
            where = tensor_of(where, bool)
            inputs = [select(where, x, x.dtype.type(1)) if type(x) is Tensor else x for x in inputs]
        if options and not numpy_dispatch.accepts(self._op, inputs, options):
            raise numpy_dispatch.cannot_take(self.__name__, options)
        results = self._op(*inputs, **options)
        given = []
        for result, own, out in zip(jax.tree.leaves(results), dtypes, outs, strict=True):
            result = converted(result, own)
            if where is not True:
                old = own.type(0) if out is None else tensor_of(out)
                result = select(where, result if out is None else converted(result, out.dtype), old)
            if out is None:
                out = of_tensor(identity(result) if any(result is x for x in inputs) else result)
            elif result.ndim > out.ndim:
                raise ValueError(
                    f"A result of shape {result.shape} does not fit `out` of shape {out.shape}."
                )
            else:
                _write(out, result)
            given.append(out)
        return given[0] if len(given) == 1 else tuple(given)

    @_taking_subclasses
    def outer(self, a: Any, b: Any, /, **options: Any) -> Any:
        a, b = asarray(a), asarray(b)
        return self(a.reshape(a.shape + (1,) * b.ndim), b, **options)

    @_taking_subclasses
    def at(self, a: Any, indices: Any, *operands: Any) -> None:
        a = unproxied(a)
        if is_plain((a, indices, operands)):
            arguments = values_of((indices, *operands))
            return self._real.at(a._for_numpy_to_write() if isinstance(a, Array) else a, *arguments)
        if not isinstance(a, Array):
            require_unrecorded(
                f"{self.__name__}.at, into an array that is not autotape.numpy's,", operands
            )
            return self._real.at(a, *values_of((indices, *operands)))
        compute = functools.partial(self._at, a, indices, operands)
        if must_check():
            checked(compute, self._real.at, (a, indices, *operands), {})
        else:
            compute()

    def _at(self, a: Array, indices: Any, operands: tuple) -> Array:
        counts = self._real is np.add and a.dtype.kind == "i" == asarray(operands[0]).dtype.kind
        if counts or (self.__name__ in _UPDATES and a.dtype.kind in "fc"):
            writing_into(a, functools.partial(self._update, a, indices), *operands)
            return a
        positions = of_numpy(np.arange(a.size).reshape(a.shape))[indices]
        columns = [np.broadcast_to(asarray(x), np.shape(positions)).ravel() for x in operands]
        for position, *rest in zip(np.ravel(positions), *columns, strict=True):
            a.flat[position] = self(a.flat[position], *rest)
        return a

    def _update(self, a: Array, indices: Any, values: Any) -> None:
        update = getattr(selection(a, indices), _UPDATES[self.__name__])
        store(a, update(tensor_of(values, a.dtype)))

    @_taking_subclasses
    def reduce(
        self,
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Any:
        if is_plain(array) and is_plain(options):
            result = run_numpy(self._real.reduce, (array, axis, dtype, None, keepdims), options)
        elif name := numpy_dispatch.REDUCTIONS.get(self.__name__):
            result = getattr(np, name)(asarray(array, dtype), axis, keepdims=keepdims, **options)
        else:
            options |= {"axis": axis, "keepdims": keepdims}
            result = like_numpy(self._real.reduce, self._folded, (asarray(array, dtype),), options)
        return deliver(result, out)

    def _folded(
        self, a: Any, axis: Any, keepdims: bool, initial: Any = None, where: Any = True
    ) -> Any:
        axes = np.lib.array_utils.normalize_axis_tuple(
            range(a.ndim) if axis is None else axis, a.ndim
        )
        if where is not True:
            if self._real.identity is None:
                raise ValueError(f"{self.__name__}.reduce has no identity, so it takes no `where`.")
            a = np.where(where, a, self._real.identity)
        kept = [n for i, n in enumerate(a.shape) if i not in axes]
        rows = np.moveaxis(a, axes, range(len(axes))).reshape(
            math.prod(a.shape[i] for i in axes), *kept
        )
        if initial is None and not len(rows):
            result = of_numpy(self._real.reduce(np.zeros(rows.shape, a.dtype)))
        else:
            result = functools.reduce(self, rows, *([] if initial is None else [initial]))
        return np.expand_dims(result, axes) if keepdims else unwrapped(array(result))

    @_taking_subclasses
    def accumulate(self, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
        if is_plain(array):
            result = run_numpy(self._real.accumulate, (array, axis, dtype), {})
        elif name := numpy_dispatch.ACCUMULATIONS.get(self.__name__):
            result = getattr(np, name)(asarray(array), axis, dtype)
        else:
            args = asarray(array, dtype), axis
            result = like_numpy(self._real.accumulate, self._accumulated, args, {})
        return deliver(result, out)

    def _accumulated(self, a: Any, axis: int) -> Any:
        rows = np.moveaxis(a, axis, 0)
        return np.stack(list(itertools.accumulate(rows, self)), axis) if len(rows) else a.copy()

    @_taking_subclasses
    def reduceat(
        self, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
    ) -> Any:
        if is_plain(array):
            return deliver(run_numpy(self._real.reduceat, (array, indices, axis, dtype), {}), out)
        args = asarray(array), indices, axis, dtype
        return deliver(like_numpy(self._real.reduceat, self._reduced_at, args, {}), out)

    def _reduced_at(self, a: Any, indices: Any, axis: int, dtype: Any) -> Any:
        rows, starts = np.moveaxis(a, axis, 0), np.asarray(values_of(indices)).tolist()
        if not all(0 <= start < len(rows) for start in starts):
            raise IndexError(f"reduceat got an index that is out of range for size {len(rows)}.")
        pairs = zip(starts, [*starts[1:], len(rows)], strict=True)
        parts = [self.reduce(rows[i : max(j, i + 1)], 0, dtype) for i, j in pairs]
        return np.stack(parts, axis)


def _write(out: Any, result: Tensor) -> None:
    if not isinstance(out, np.ndarray):
        return store(out, result)
    try:
        out[...] = np.asarray(result)
    except ValueError:
        store(out, result)  # This raises, with the remedy.


def deliver(result: Any, out: Any) -> Any:
    """The result, or `out` once it holds it."""
    (out,) = out if isinstance(out, tuple) else (out,)
    if out is None:
        return result
    if np.shape(result) != out.shape:
        raise ValueError(
            f"A result of shape {np.shape(result)} does not fit `out` of shape {out.shape}."
        )
    if isinstance(out, np.ndarray) and not is_plain(result):
        in_64_bits(lambda: _write(out, to_tensor(result)))
    else:
        out[...] = result
    return out


@memoized("ufuncs", UNBOUNDED)
def ufunc_for(real: np.ufunc) -> ufunc:
    return ufunc(real)
