"""Binds the operators and ndarray methods of tensors and Variables."""

from collections.abc import Callable
from typing import Any

from autotape.gradients.declare import conj
from autotape.ops import (
    arithmetic,
    array_api,
    casts,
    comparison,
    complex_parts,
    cumulative,
    diagonals,
    moments,
    numpy_dispatch,
    products,
    rearranging,
    reductions,
    rounding,
    searching,
    selection,
    shapes,
    sorting,
    taking,
)
from autotape.ops.indexing import Indexer, getitem
from autotape.ops.matmul import matmul
from autotape.runtime.tensor import Operand, Tensor

Function = Callable[..., Any]

_REFLECTABLE: dict[str, Function] = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "pow": arithmetic.pow,
    "matmul": matmul,
    "and": comparison.bitwise_and,
    "or": comparison.bitwise_or,
    "lshift": comparison.bitwise_left_shift,
    "rshift": comparison.bitwise_right_shift,
    "divmod": arithmetic.divmod,
    "xor": comparison.bitwise_xor,
}


def _reflected(function: Function) -> Function:
    return lambda self, other: function(other, self)


def _equality(function: Function) -> Function:
    # `x == None` and `x in [None, "auto"]` are questions about objects, not about elements.
    return lambda self, other: (
        NotImplemented if other is None or isinstance(other, str) else function(self, other)
    )


def _packed(arguments: tuple) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


def reshape(self: Operand, *shape: Any) -> Tensor:
    """The same elements in a new shape, given as a tuple or as separate sizes."""
    return shapes.reshape(self, _packed(shape))


def transpose(self: Operand, *axes: Any) -> Tensor:
    """The tensor with its axes in the given order; reversed by default."""
    return shapes.permute_dims(self, _packed(axes) if axes else None)


def to_device(self: Operand, device: Any, /, *, stream: None = None) -> Tensor:
    """The tensor on `device`. Gradients flow back."""
    return casts.asarray(self, device=device)


_MEMBERS: dict[str, Any] = {
    **{f"__{name}__": function for name, function in _REFLECTABLE.items()},
    **{f"__r{name}__": _reflected(function) for name, function in _REFLECTABLE.items()},
    "real": property(complex_parts.real),
    "imag": property(complex_parts.imag),
    "itemsize": property(lambda self: self.dtype.itemsize),
    "nbytes": property(lambda self: self.size * self.dtype.itemsize),
    "to_device": to_device,
    "__array_namespace__": array_api.array_namespace,
    "__dlpack__": array_api.dlpack,
    "__dlpack_device__": array_api.dlpack_device,
    "__array_ufunc__": numpy_dispatch.array_ufunc,
    "__array_function__": numpy_dispatch.array_function,
    "__neg__": arithmetic.negative,
    "__pos__": arithmetic.positive,
    "__abs__": arithmetic.abs,
    "__invert__": comparison.bitwise_invert,
    "__eq__": _equality(comparison.equal),
    "__ne__": _equality(comparison.not_equal),
    "__lt__": comparison.less,
    "__le__": comparison.less_equal,
    "__gt__": comparison.greater,
    "__ge__": comparison.greater_equal,
    "__getitem__": getitem,
    "at": property(Indexer, doc="`x.at[index].set(v)` and `.add(v)` give an updated copy."),
    "T": property(shapes.permute_dims, doc="The tensor with its axes reversed."),
    "mT": property(shapes.matrix_transpose),
    "reshape": reshape,
    "transpose": transpose,
    "flatten": shapes.ravel,
    "ravel": shapes.ravel,
    "squeeze": shapes.squeeze,
    "swapaxes": shapes.swapaxes,
    "astype": casts.astype,
    "copy": casts.identity,
    "clip": selection.clip,
    "sum": reductions.sum,
    "mean": reductions.mean,
    "prod": reductions.prod,
    "max": reductions.max,
    "min": reductions.min,
    "all": reductions.all,
    "any": reductions.any,
    "argmax": reductions.argmax,
    "argmin": reductions.argmin,
    "var": moments.var,
    "std": moments.std,
    "argpartition": sorting.argpartition,
    "argsort": sorting.argsort,
    "conj": conj,
    "conjugate": conj,
    "cumprod": cumulative.cumprod,
    "cumsum": cumulative.cumsum,
    "diagonal": diagonals.diagonal,
    "dot": products.dot,
    "nonzero": searching.nonzero,
    "repeat": rearranging.repeat,
    "round": rounding.round,
    "searchsorted": searching.searchsorted,
    "take": taking.take,
    "trace": diagonals.trace,
}

for _name, _member in _MEMBERS.items():
    setattr(Operand, _name, _member)
