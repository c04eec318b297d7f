"""The differentiable versions of the functions in `math`."""

import functools
import math
import operator
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from autotape.gradients.core_ops import cast
from autotape.numpy._arrays.array import unproxied
from autotape.numpy._arrays.python_numbers import as_float, operand_of
from autotape.ops.elementwise import (
    arithmetic,
    comparison,
    exponential,
    float_parts,
    rounding,
    selection,
    trigonometric,
)
from autotape.ops.elementwise.casts import stop_gradient
from autotape.ops.special import error_function, gamma
from autotape.ops.special.rounded_once import of_sequence, rounded_once
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Operand, Tensor
from autotape.scalars.calling import (
    Function,
    NumberFunction,
    any_recorded,
    closeness,
    computed,
    decided,
    differentiable,
    has_values,
    plain,
    predicate,
)

_INT64 = np.dtype(np.int64)
_PAST_EVERY_EXPONENT = 2200


def _ulp(x: Tensor) -> Tensor:
    x = stop_gradient(abs(x))
    is_largest = x == sys.float_info.max
    gap = abs(float_parts.nextafter(x, selection.where(is_largest, 0.0, math.inf)) - x)
    return selection.where(x == math.inf, x, gap)


def _norm(*coordinates: Tensor) -> Tensor:
    first, *others = coordinates
    return functools.reduce(trigonometric.hypot, others, first) if others else abs(first)


# Python raises for none of these, but perhaps at an infinity.
_TOTAL: dict[str, Function] = {
    "asinh": trigonometric.asinh, "atan": trigonometric.atan, "cbrt": arithmetic.cbrt,
    "degrees": lambda x: x * (180 / math.pi), "erf": error_function.erf,
    "erfc": error_function.erfc, "fabs": arithmetic.abs, "modf": rounding.modf,
    "radians": lambda x: x * (math.pi / 180), "tanh": trigonometric.tanh, "ulp": _ulp,
}  # fmt: skip
_PARTIAL: dict[str, Function] = {
    "gamma": gamma.gamma,
    "lgamma": gamma.gammaln,
    "sqrt": arithmetic.sqrt,
    **{name: getattr(exponential, name) for name in "exp exp2 expm1 log10 log1p log2".split()},
    **{
        name: getattr(trigonometric, name)
        for name in "acos acosh asin atanh cos cosh sin sinh tan".split()
    },
}
_BINARY: dict[str, Function] = {
    "atan2": trigonometric.atan2, "copysign": float_parts.copysign, "fmax": selection.fmax,
    "fmin": selection.fmin,
}  # fmt: skip
_PREDICATES: dict[str, Function] = {
    "isfinite": comparison.isfinite,
    "isinf": comparison.isinf,
    "isnan": comparison.isnan,
    "isnormal": lambda x: comparison.isfinite(x) & (abs(x) >= sys.float_info.min),
    "issubnormal": lambda x: (x != 0) & (abs(x) < sys.float_info.min),
    "signbit": comparison.signbit,
}


def _whole(real: Function, op: Function) -> Any:
    def general(x: Any, /) -> Any:
        if not isinstance(x, Operand) and (
            real is math.trunc or hasattr(type(x), f"__{real.__name__}__")
        ):
            return real(x)
        x = operand_of(x)
        if not isinstance(x, Operand):
            return real(x.item() if isinstance(x, np.ndarray | np.generic) and not x.ndim else x)
        if has_values(x) and not decided(lambda x: abs(x) < 2.0**53, [x]):
            return real(plain(x).item() if isinstance(plain(x), np.ndarray) else plain(x))
        return decided(lambda x: cast(op(x), _INT64), [x])

    return NumberFunction(real, general, "reading")


_natural_log = differentiable(math.log, exponential.log)


def _log(*args: Any) -> Any:
    if len(args) != 2:
        return _natural_log(*args)
    operands = [operand_of(x) for x in args]
    if not any_recorded(operands):
        return math.log(*operands)
    return computed(_quotient, operator.truediv, list(map(_natural_log, operands)))


def _quotient(x: Any, y: Any) -> float:
    return float(x) / float(y)


def _hypot(*coordinates: Any) -> Any:
    operands = list(map(operand_of, coordinates))
    if not any_recorded(operands):
        return math.hypot(*operands)
    return computed(math.hypot, _norm, operands, may_raise=False)


def _dist(p: Iterable[Any], q: Iterable[Any], /) -> Any:
    p, q = list(map(operand_of, p)), list(map(operand_of, q))
    if len(p) != len(q) or not any_recorded(p + q):
        return math.dist(p, q)
    return _hypot(*[as_float(a) - as_float(b) for a, b in zip(p, q, strict=True)])


def _exactly(name: str, operands: list[Any]) -> Any:
    real = functools.partial(of_sequence, name)
    if not any_recorded(operands):
        return real(*operands)
    return computed(real, functools.partial(rounded_once, name), operands)


def _fsum(seq: Iterable[Any], /) -> Any:
    return _exactly("fsum", list(map(operand_of, seq)))


def _factor(x: Any) -> Any:
    """`prod` and `sumprod` use the operators of whatever they get, arrays too."""
    is_tensor = isinstance(x, Operand) and not hasattr(x, "_storage")
    return as_float(x) if is_tensor and not x.shape and x.dtype.kind == "f" else x


def _sumprod(p: Iterable[Any], q: Iterable[Any], /) -> Any:
    p, q = list(map(_factor, p)), list(map(_factor, q))
    if len(p) == len(q) and all(map(_is_real, p + q)):
        return _exactly("sumprod", list(map(operand_of, p + q)))
    return math.sumprod(p, q)  # type: ignore[attr-defined]


def _is_real(x: Any) -> bool:
    if isinstance(x, Operand):
        return not x.shape and x.dtype.kind == "f"
    return isinstance(x, int | float)


def _prod(iterable: Iterable[Any], /, *, start: Any = 1) -> Any:
    return math.prod(map(_factor, iterable), start=_factor(start))


def _frexp(x: Any, /) -> Any:
    x = operand_of(x)
    if not isinstance(x, Operand):
        return math.frexp(x)
    exponent = decided(lambda x: float_parts.frexp(x)[1], [x])
    return _ldexp(x, -exponent), exponent


def _ldexp(x: Any, i: Any, /) -> Any:
    x = operand_of(x)
    if isinstance(i, Operand) and i.dtype.kind in "iu" and not i.shape:
        if not has_values(i):
            return computed(
                math.ldexp,
                lambda x: float_parts.ldexp(x, to_tensor(unproxied(i))),
                [x],
                float,
                False,
            )
        i = operator.index(i)
    if not isinstance(x, Operand):
        return math.ldexp(x, i)
    math.ldexp(0.0, i)  # It checks the exponent's type.
    exponent = max(-_PAST_EVERY_EXPONENT, min(i, _PAST_EVERY_EXPONENT))
    return computed(lambda x: math.ldexp(x, i), lambda x: float_parts.ldexp(x, exponent), [x])


def _nextafter(x: Any, y: Any, /, **options: Any) -> Any:
    operands = [operand_of(x), operand_of(y)]
    if not any_recorded(operands):
        return math.nextafter(*operands, **options)
    math.nextafter(0.0, 0.0, **options)  # It checks `steps`.
    steps = 1 if options.get("steps") is None else options["steps"]

    def on_tensors(x: Tensor, y: Tensor) -> Tensor:
        return functools.reduce(lambda x, _: float_parts.nextafter(x, y), range(steps), x)

    return computed(math.nextafter, on_tensors, operands, may_raise=False)


def _once(name: str, arity: int) -> Any:
    return differentiable(getattr(math, name), functools.partial(rounded_once, name), arity)


def _present(table: dict[str, Any]) -> list[tuple[Function, Any]]:
    """Later releases of Python have more functions."""
    return [(getattr(math, name), value) for name, value in table.items() if hasattr(math, name)]


_OWN: dict[str, Function] = {
    "dist": _dist, "frexp": _frexp, "fsum": _fsum, "ldexp": _ldexp, "nextafter": _nextafter,
    "prod": _prod, "sumprod": _sumprod,
}  # fmt: skip
_ALL = [
    *(differentiable(real, op, may_raise=False) for real, op in _present(_TOTAL)),
    *(differentiable(real, op) for real, op in _present(_PARTIAL)),
    *(differentiable(real, op, 2, may_raise=False) for real, op in _present(_BINARY)),
    *(predicate(real, op) for real, op in _present(_PREDICATES)),
    *(NumberFunction(real, general) for real, general in _present(_OWN)),
    *(_once(real.__name__, arity) for real, arity in _present({"fma": 3, "remainder": 2})),
    *(_whole(getattr(math, name), getattr(rounding, name)) for name in ("ceil", "floor", "trunc")),
    differentiable(math.fmod, arithmetic.fmod, 2),
    differentiable(math.pow, arithmetic._pow, 2),
    NumberFunction(math.hypot, _hypot, op=trigonometric.hypot.op, arity=2),  # type: ignore[attr-defined]
    NumberFunction(math.log, _log, op=exponential.log.op),  # type: ignore[attr-defined]
    closeness(math.isclose, float),
]
VERSIONS = {function.__name__: function for function in _ALL}
