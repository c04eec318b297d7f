"""Binds the operators and ndarray methods of tensors and Variables."""

import functools
import types
from collections.abc import Callable
from typing import Any

from autotape import core
from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import conj
from autotape.interface import array_api, einops_backend, operators
from autotape.ops.elementwise import (
    arithmetic,
    casts,
    comparison,
    complex_parts,
    rounding,
    selection,
)
from autotape.ops.exports import PICKERS
from autotape.ops.indexing import taking
from autotape.ops.indexing.subscripts import Indexer, getitem
from autotape.ops.linalg import tensor_products as products
from autotape.ops.linalg.matmul import matmul
from autotape.ops.reductions import basic as reductions, cumulative, moments
from autotape.ops.shaping import diagonals, rearranging, shapes
from autotape.ops.sorting import searching, sorts as sorting
from autotape.runtime.dispatch import remembered
from autotape.runtime.mutable import Mutable, taking_mutables
from autotape.runtime.tensor import Operand, Tensor
from autotape.runtime.variable import Variable
from autotape.runtime.widths import at_own_width, may_be_wide
from autotape.support.habits import Absent, explaining_keywords
from autotape.support.naming import copied

Function = Callable[..., Any]


def _keeping_width(name: str, function: Function) -> Function:
    """For a method that may make tensors of its own. A bare op finds its width by itself."""
    if type(function) is types.FunctionType:  # Python's errors about its arguments quote this name.
        function = copied(function)
        function.__qualname__ = f"Tensor.{name}"

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._spec.needs_x64 and not isinstance(self, Mutable) and may_be_wide([self]):
            return at_own_width(function, (self, *args), kwargs)
        return function(self, *args, **kwargs)

    # Tracebacks and explanations name the function that the user called by its code.
    method.__code__ = method.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(method)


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


def _packed(arguments: tuple) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


def reshape(self: Operand, *shape: Any) -> Tensor:
    """The same elements in a new shape, given as a tuple or as separate sizes."""
    return shapes.reshape(self, _packed(shape))


def transpose(self: Operand, *axes: Any) -> Tensor:
    """The tensor with its axes in the given order; reversed by default."""
    if len(axes) == 2 and self.ndim > 2:
        raise InvalidArgumentError(
            f"transpose takes the new order of all {self.ndim} axes, as in NumPy, but got {axes}. "
            f"To exchange two, write x.swapaxes{axes}."
        )
    return shapes.permute_dims(self, _packed(axes) if axes else None)


@functools.wraps(shapes.ravel)
def flatten(self: Operand, *args: Any, **kwargs: Any) -> Tensor:
    if args or kwargs:
        raise TypeError(
            "flatten takes no arguments, and gives a vector. To keep the first axis, write "
            "x.reshape(len(x), -1); to keep the first n, x.reshape(*x.shape[:n], -1)."
        )
    return shapes.ravel(self)


def to_device(self: Operand, device: Any, /, *, stream: None = None) -> Tensor:
    """The tensor on `device`. Gradients flow back."""
    return casts.asarray(self, device=device)


_MEMBERS: dict[str, Any] = {
    **{
        f"__{name}__": operators.forward(function, f"__r{name}__")
        for name, function in _REFLECTABLE.items()
    },
    **{f"__r{name}__": operators.reflected(function) for name, function in _REFLECTABLE.items()},
    "real": property(complex_parts.real),
    "imag": property(complex_parts.imag),
    "itemsize": property(lambda self: self.dtype.itemsize),
    "nbytes": property(lambda self: self.size * self.dtype.itemsize),
    "to_device": to_device,
    "__array_namespace__": array_api.array_namespace,
    "__dlpack__": array_api.dlpack,
    "__dlpack_device__": array_api.dlpack_device,
    "__neg__": arithmetic.negative,
    "__pos__": arithmetic.positive,
    "__abs__": arithmetic.abs,
    "__invert__": comparison.bitwise_invert,
    "__eq__": operators.equality(comparison.equal),
    "__ne__": operators.equality(comparison.not_equal),
    "__lt__": operators.forward(comparison.less, "__gt__"),
    "__le__": operators.forward(comparison.less_equal, "__ge__"),
    "__gt__": operators.forward(comparison.greater, "__lt__"),
    "__ge__": operators.forward(comparison.greater_equal, "__le__"),
    "__getitem__": getitem,
    "at": property(Indexer, doc="`x.at[index].set(v)` and `.add(v)` give an updated copy."),
    "T": property(remembered(shapes.permute_dims), doc="The tensor with its axes reversed."),
    "mT": property(remembered(shapes.matrix_transpose)),
    "reshape": reshape,
    "transpose": transpose,
    "flatten": flatten,
    "backward": Absent(
        "A tensor has no backward(), and a Variable no .grad. Compute the loss inside `with "
        "at.Tape() as tape:`, and then call tape.gradient(loss, model), which returns gradients."
    ),
    "ravel": shapes.ravel,
    "squeeze": shapes.squeeze,
    "swapaxes": shapes.swapaxes,
    "astype": casts.astype,
    "copy": casts.identity,
    "clip": taking_mutables(selection.clip),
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
    "dot": taking_mutables(products.dot),
    "nonzero": searching.nonzero,
    "repeat": rearranging.repeat,
    "round": rounding.round,
    "searchsorted": searching.searchsorted,
    "take": taking.take,
    "trace": diagonals.trace,
}

_WITH_AXES = """
all any argmax argmin argsort cumprod cumsum max mean min prod squeeze std sum swapaxes var
""".split()

_OF_SEVERAL_OPS = """
__divmod__ __getitem__ __pow__ __rdivmod__ __rpow__ astype cumprod cumsum diagonal max mean min prod
repeat round searchsorted std sum take trace var argmax argmin argpartition argsort nonzero
""".split()

for _name, _member in _MEMBERS.items():
    _member = _keeping_width(_name, _member) if _name in _OF_SEVERAL_OPS else _member
    _member = explaining_keywords(_member) if _name in _WITH_AXES else _member
    _is_picker = _name in PICKERS or _name in ("__getitem__", "__pow__", "transpose")
    setattr(Operand, _name, remembered(_member) if _is_picker else _member)


def __round__(self: Operand, ndigits: int | None = None) -> Any:
    """As for NumPy's scalars: a tensor with `ndigits`, and a Python int without."""
    return round(self._number()) if ndigits is None else self.round(ndigits)


# Not on `Operand`, since NumPy's arrays have no such method.
Tensor.__round__ = Variable.__round__ = __round__  # type: ignore[attr-defined]


def _noting_view(method: Function) -> Function:
    @functools.wraps(method)
    def view(self: Variable, *args: Any, **kwargs: Any) -> Tensor:
        return self._note_view(method(self, *args, **kwargs))

    return view


_subscript = Operand.__getitem__
_BASIC_INDICES = frozenset({int, slice, type(None), type(...)})


def _subscript_noting_view(self: Variable, index: Any) -> Tensor:
    result = _subscript(self, index)
    is_view = _BASIC_INDICES.issuperset(map(type, index if type(index) is tuple else (index,)))
    return self._note_view(result) if is_view else result


Variable.__getitem__ = functools.wraps(_subscript)(_subscript_noting_view)
for _name in "T mT diagonal flatten ravel reshape squeeze swapaxes transpose".split():
    _member = vars(Operand)[_name]
    if isinstance(_member, property):
        _member = property(_noting_view(_member.fget), doc=_member.__doc__)  # type: ignore[arg-type]
    else:
        _member = _noting_view(_member)
    setattr(Variable, _name, _member)

for _name, _function in _REFLECTABLE.items():
    if hasattr(_function, "op"):
        core.bind_operator(_name, _function.op)

einops_backend.install()
