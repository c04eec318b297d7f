"""Python's `float` and `complex`, for values that may be recorded.

A recorded value becomes a weakly typed 64-bit scalar, which promotes as Python's numbers do. That
of a Tensor or a Variable is a proxy, so that it gives a Tensor again when it meets one.
"""

import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape import core
from autotape.gradients.core_ops import cast, with_shape
from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import Array, Proxy, as_number, of_tensor, unproxied
from autotape.numpy._arrays.host import needs_ops, value_of
from autotape.ops.elementwise import complex_parts
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.mutable import Mutable
from autotape.runtime.tensor import Operand, Tensor, spec_of

# The first is for a class whose `__float__` must give one of Python's floats to other callers.
_CONVERSIONS = {float: ("_autotape_number", "__float__"), complex: ("__complex__", "__float__")}
_PLAIN = frozenset({float, int, bool, complex, str})


def operand_of(x: Any, kind: type = float) -> Any:
    """An operand that needs ops, or else what Python's own function should get in place of `x`."""
    if type(x) in _PLAIN:
        return x
    if not isinstance(x, Operand):
        method = next(
            filter(None, (getattr(type(x), name, None) for name in _CONVERSIONS[kind])), 0
        )
        if not isinstance(method, types.FunctionType):
            return x
        number = method(x)
        if not isinstance(number, Operand):
            return number if type(number) in (float, kind) else x
        x = number
    held = x._storage.tensor if isinstance(x, Mutable) else x
    if held is None or not needs_ops(held):
        return _plain_value(x)
    if x.shape or (kind is float and x.dtype.kind == "c"):
        kind(0j if spec_of(x).weak and not x.shape else np.zeros(x.shape, x.dtype)[()])  # May raise
    return x


def _plain_value(x: Operand) -> Any:
    value = value_of(x)
    return value.item() if spec_of(x).weak and isinstance(value, np.generic) else value


def wide_tensor(x: Any, kind: type = float) -> Tensor:
    """A result of `operand_of`, as a float64 or complex128 tensor. It needs x64 on."""
    if not isinstance(x, Operand):
        if isinstance(x, str):
            raise TypeError("must be real number, not str")
        return to_tensor(kind(x))
    tensor = with_shape(to_tensor(unproxied(x)), ())
    is_ready = tensor.dtype == kind and (kind is float or not spec_of(tensor).weak)
    return tensor if is_ready else cast(tensor, np.dtype(kind))


def number_of(tensor: Tensor, operands: Sequence[Any]) -> Any:
    """A scalar for a result of these operands. It needs x64 on."""
    spec = spec_of(tensor)
    result = of_tensor(as_number(tensor) if spec.inexact and not spec.weak else tensor)
    return result if any(isinstance(x, Array) for x in operands) else Proxy(result)


def _as_float(x: Any = 0.0, /) -> Any:
    x = operand_of(x)
    if not isinstance(x, Operand):
        return float(x)
    return in_64_bits(lambda: number_of(wide_tensor(x), [x]))


as_float = core.Mirror(_as_float, "number", float, max_args=1, op=as_number.op)


def as_complex(*args: Any, **kwargs: Any) -> Any:
    """`complex(real=0, imag=0)`."""
    kinds = {"real": complex, "imag": float}
    args = (*map(_part, args, kinds.values()), *args[2:])
    kwargs = {name: _part(x, kinds.get(name, float)) for name, x in kwargs.items()}
    operands = [*args, *kwargs.values()]
    if not any(isinstance(x, Operand) for x in operands):
        return complex(*args, **kwargs)
    complex(*map(_example, args), **{name: _example(x) for name, x in kwargs.items()})  # May raise
    return in_64_bits(lambda: number_of(_joined(*args, **kwargs), operands))


def _part(x: Any, kind: type) -> Any:
    return operand_of(x, complex if isinstance(x, Operand) else kind)


def _example(x: Any) -> Any:
    return 0.0 if isinstance(x, Operand) else x


def _joined(real: Any = 0.0, imag: Any = None) -> Tensor:
    if imag is None:
        return wide_tensor(real, complex)
    (a, b), (c, d) = _parts(real), _parts(imag)
    return complex_parts.make_complex(a if d is None else a - d, c if b is None else c + b)


def _parts(x: Any) -> tuple[Tensor, Tensor | None]:
    if not (x.dtype.kind == "c" if isinstance(x, Operand) else np.iscomplexobj(x)):
        return wide_tensor(x), None
    z = wide_tensor(x, complex)
    return complex_parts.real(z), complex_parts.imag(z)
