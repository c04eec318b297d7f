"""The differentiable versions of the functions in `cmath`."""

import cmath
import math
from typing import Any

from autotape.numpy._arrays.python_numbers import operand_of
from autotape.ops.elementwise import arithmetic, comparison, exponential, trigonometric
from autotape.ops.elementwise.complex_parts import imag, make_complex, real
from autotape.runtime.tensor import Tensor
from autotape.scalars.calling import (
    Function,
    NumberFunction,
    any_recorded,
    closeness,
    computed,
    differentiable,
    predicate,
)

_CIRCULAR = "acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh".split()


def _phase(z: Tensor) -> Tensor:
    return trigonometric.atan2(imag(z), real(z))


def _log10(z: Tensor) -> Tensor:
    w = exponential.log(z)  # A complex quotient would lose the sign of a zero.
    return make_complex(real(w) / math.log(10), imag(w) / math.log(10))


def _rect(r: Tensor, phi: Tensor) -> Tensor:
    return make_complex(r * trigonometric.cos(phi), r * trigonometric.sin(phi))


_natural_log = differentiable(cmath.log, exponential.log, kind=complex)


def _log(*args: Any) -> Any:
    if len(args) != 2:
        return _natural_log(*args)
    operands = [operand_of(x, complex) for x in args]
    if not any_recorded(operands):
        return cmath.log(*operands)
    return computed(
        cmath.log, lambda z, base: exponential.log(z) / exponential.log(base), operands, complex
    )


_UNARY: dict[str, Function] = {
    "exp": exponential.exp,
    "log10": _log10,
    "phase": _phase,
    "polar": lambda z: (abs(z), _phase(z)),
    "sqrt": arithmetic.sqrt,
    **{name: getattr(trigonometric, name) for name in _CIRCULAR},
}
_ALL = [
    *(differentiable(getattr(cmath, name), op, kind=complex) for name, op in _UNARY.items()),
    *(
        predicate(getattr(cmath, name), getattr(comparison, name), complex)
        for name in ("isfinite", "isinf", "isnan")
    ),
    differentiable(cmath.rect, _rect, 2),
    NumberFunction(cmath.log, _log),
    closeness(cmath.isclose, complex),
]
VERSIONS = {function.__name__: function for function in _ALL}
