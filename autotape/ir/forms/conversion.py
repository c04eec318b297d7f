"""Changes of dtype around a NumPy function, so that it promotes and casts as JAX's kernel does."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.ir.forms.rules import FLOAT32, HALF_PRECISION, kind_of
from autotape.ir.spec import Spec

Function = Callable[..., Any]


def unchanged(x: Any, *_: Any) -> Any:
    return x


def caster(source: np.dtype, target: np.dtype) -> Function:
    """XLA's conversion: complex drops its imaginary part, and a float saturates an integer."""
    if source == target:
        return unchanged
    if source.kind == "c" and target.kind not in "cb":
        of_real_part = caster(np.finfo(source).dtype, target)
        return lambda x: of_real_part(x.real)
    if kind_of(source) == "f" and target.kind in "iu":
        return lambda x: _saturated(x.astype(np.float64), target)
    return lambda x: x.astype(target)


def _saturated(x: Any, dtype: np.dtype) -> Any:
    limits = np.iinfo(dtype)
    whole = np.fmax(np.where(x == x, x, 0), limits.min).astype(dtype)
    return np.where(x >= limits.max, dtype.type(limits.max), whole)


def working_dtype(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if dtype in HALF_PRECISION else dtype


def on_operands_as(dtype: np.dtype, function: Function, inputs: Sequence[Spec]) -> Function:
    """`function`, with each operand promoted to `dtype`. Half precision is then widened."""
    if dtype in HALF_PRECISION:
        return lambda *xs: function(*[x.astype(dtype, copy=False).astype(FLOAT32) for x in xs])
    for spec in inputs:
        if spec.dtype != dtype:
            return lambda *xs: function(*[x.astype(dtype, copy=False) for x in xs])
    return function


def giving(outputs: Sequence[Spec], multiple: bool, function: Function) -> Function:
    """`function`, with its results in the dtypes of `outputs`."""
    if multiple:
        return functools.partial(_several, function, [spec.dtype for spec in outputs])
    dtype, asarray = outputs[0].dtype, np.asarray
    return lambda *arrays: asarray(function(*arrays), dtype)


def _several(function: Function, dtypes: Sequence[np.dtype], *arrays: Any) -> list[Any]:
    return list(map(np.asarray, function(*arrays), dtypes))
