"""Makes an operator's method of an op."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.interface.foreign import is_foreign, opts_out
from autotape.runtime.mutable import Mutable
from autotape.runtime.tensor import Operand, Tensor
from autotape.runtime.variable import Variable

Function = Callable[..., Any]
_ORDINARY = frozenset({Tensor, Variable, float, int, np.ndarray})


def forward(function: Function, answer: str) -> Function:
    """Gives way to an operand of another library, whose method `answer` Python then calls."""

    def operator(self: Operand, other: Any, /) -> Any:
        if type(other) not in _ORDINARY:
            if isinstance(other, Mutable) or opts_out(other) or is_foreign(other, answer):
                return NotImplemented
        return function(self, other)

    return operator


def reflected(function: Function) -> Function:
    """For when the other operand's operator has returned NotImplemented."""

    def operator(self: Operand, other: Any, /) -> Any:
        if type(other) not in _ORDINARY and is_foreign(other, "__array_ufunc__"):
            return NotImplemented
        return function(other, self)

    return operator


def equality(function: Function) -> Function:
    def operator(self: Operand, other: Any, /) -> Any:
        # `x == None` and `x in [None, "auto"]` are questions about objects, not about elements.
        if type(other) not in _ORDINARY and (
            other is None
            or isinstance(other, str | Mutable)
            or opts_out(other)
            or is_foreign(other, "__eq__")
        ):
            return NotImplemented
        return function(self, other)

    return operator
