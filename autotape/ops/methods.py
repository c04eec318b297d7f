"""Binds the operators and ndarray methods of tensors and Variables."""

from collections.abc import Callable
from typing import Any

from autotape.ops import (
    arithmetic,
    array_api,
    casts,
    comparison,
    moments,
    numpy_dispatch,
    reductions,
    selection,
    shapes,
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
    "lshift": lambda x, y: numpy_dispatch.public("bitwise_left_shift")(x, y),
    "rshift": lambda x, y: numpy_dispatch.public("bitwise_right_shift")(x, y),
    "divmod": lambda x, y: (arithmetic.floor_divide(x, y), arithmetic.remainder(x, y)),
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


def _public(name: str) -> Function:
    def method(*args: Any, **kwargs: Any) -> Any:
        return numpy_dispatch.public(name)(*args, **kwargs)

    method.__name__, method.__doc__ = name, f"See `autotape.{name}`."
    return method


def to_device(self: Operand, device: Any, /, *, stream: None = None) -> Tensor:
    """The tensor on `device`. Gradients flow back."""
    return casts.asarray(self, device=device)


_BY_NAME = (
    "argpartition argsort conj conjugate cumprod cumsum diagonal dot nonzero repeat round "
    "searchsorted take trace"
).split()

_MEMBERS: dict[str, Any] = {
    **{f"__{name}__": function for name, function in _REFLECTABLE.items()},
    **{f"__r{name}__": _reflected(function) for name, function in _REFLECTABLE.items()},
    **{name: _public(name) for name in _BY_NAME},
    "real": property(_public("real")),
    "imag": property(_public("imag")),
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
}

for _name, _member in _MEMBERS.items():
    setattr(Operand, _name, _member)
