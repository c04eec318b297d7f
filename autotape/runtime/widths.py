"""Whether a call keeps 64-bit operands as they are, while JAX's x64 switch is off.

A call that does is made with x64 on. One that does not has those operands narrowed first, so no
kernel ever narrows one by itself, and no integer wraps.
"""

import enum
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from autotape import core
from autotape.ir.ranges import IN_RANGE, NARROWED
from autotape.ir.settings import in_64_bits
from autotape.ir.spec import Spec, make_spec
from autotape.runtime.convert import from_data, is_labelled
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Operand, Tensor, is_recorded, spec_of

_NUMBERS = frozenset({int, float, bool, complex, str, type(None)})
WIDE_DTYPES = frozenset(map(np.dtype, ("f8", "c16", "i8", "u8")))
WIDE_DTYPES |= {dtype.newbyteorder() for dtype in WIDE_DTYPES}


class Widens(enum.Enum):
    """Which of NumPy's 64-bit values can make a call wide."""

    NOTHING = "they are shapes or labels, or the function gives the default dtype"
    DATA = "all but a lone integer, which may be an axis or a size"
    ANYTHING = "every operand of a bare op is data"
    INDEXED = "as DATA, and tensors of integers are indices, to which the data does not give way"
    COORDINATES = "as DATA, but they are subtracted or compared first, and only the result narrows"


def is_wide(spec: Spec) -> bool:
    """A weak type is only that of a Python number, which has no width of its own."""
    return spec.needs_x64 and not spec.weak


def _arrays(items: Iterable[Any], depth: int = 0) -> Iterator[Any]:
    for item in items:
        if type(item) in _NUMBERS:
            continue
        if isinstance(item, Operand | np.ndarray | np.generic | jax.Array):
            yield item
        elif isinstance(item, list | tuple) and depth < 2:
            yield from _arrays(item, depth + 1)
        elif is_labelled(item):
            yield np.asarray(item)


def _is_tensor(x: Any) -> bool:
    """As opposed to NumPy's data, and to the proxy that stands for it in a transformed function."""
    return (
        not getattr(x, "_is_proxy", False) if isinstance(x, Operand) else isinstance(x, jax.Array)
    )


def _spec(x: Any) -> Spec | None:
    if isinstance(x, Operand):
        return spec_of(x)
    if x.dtype in WIDE_DTYPES or (isinstance(x.dtype, np.dtype) and x.dtype.kind in "biufcV"):
        return make_spec(
            (),
            x.dtype.newbyteorder("=") if not x.dtype.isnative else x.dtype,
            getattr(x, "weak_type", False),
        )
    return None


def keeps_64_bits(operands: Iterable[Any], widens: Widens = Widens.DATA) -> bool:
    """NumPy's data gives way to any narrower tensor, and a 64-bit tensor to narrower floats."""
    tensors: list[Spec] = []
    data: list[Spec] = []
    leads_wide = False  # Whether the first operand, which is the one that is indexed, has 64 bits
    for position, x in enumerate(_arrays(operands)):
        if (spec := _spec(x)) is None:
            continue
        leads_wide = leads_wide or (position == 0 and is_wide(spec))
        if spec.dtype == bool:  # A mask has no width to give way to.
            continue
        if _is_tensor(x):
            tensors.append(spec)
        elif widens is Widens.ANYTHING or (
            widens is not Widens.NOTHING and (spec.inexact or x.ndim)
        ):
            data.append(spec)
    if widens is Widens.INDEXED and (leads_wide or any(spec.inexact for spec in data)):
        tensors = [spec for spec in tensors if spec.inexact or is_wide(spec)]
    if tensors:
        is_narrowing = any(s.inexact and not (s.weak or s.needs_x64) for s in tensors)
        return not is_narrowing and any(map(is_wide, tensors))
    floats = [spec for spec in data if spec.inexact and not spec.weak]
    return any(map(is_wide, floats or data))  # Beside floats, integers are indices or labels.


def has_wide_coordinates(operands: Iterable[Any], widens: Widens) -> bool:
    return widens is Widens.COORDINATES and any(
        keeps_64_bits([x], widens) for x in _arrays(operands)
    )


def may_be_wide(items: Iterable[Any]) -> bool:
    """A quick first look, which is False in a float32 model."""
    for item in items:
        kind = type(item)
        if kind is Tensor:
            if item._spec.needs_x64:
                break
        elif kind is np.ndarray:
            if item.dtype in WIDE_DTYPES:
                break
        elif kind is list and item and type(item[0]) is Tensor:  # As `concat` gets them
            if may_be_wide(item):
                break
        elif kind not in _NUMBERS and any(x.dtype in WIDE_DTYPES for x in _arrays([item])):
            break
    else:
        return False
    return not jax.enable_x64.value


def at_own_width(
    function: Callable[..., Any], args: tuple, kwargs: dict[str, Any], widens: Widens = Widens.DATA
) -> Any:
    """Calls a function of tensors. It runs with x64 on if `keeps_64_bits`."""
    operands = (*args, *kwargs.values())
    if keeps_64_bits(operands, widens):
        return in_64_bits(lambda: function(*args, **kwargs))
    if jax.enable_x64.value:
        return function(*args, **kwargs)
    if has_wide_coordinates(operands, widens):
        return _narrowing(in_64_bits(lambda: function(*args, **kwargs)))
    return function(*map(_narrowing, args), **{k: _narrowing(x) for k, x in kwargs.items()})


def _narrowing(x: Any) -> Any:
    if type(x) in (list, tuple) and any(map(_is_tensor, _arrays(x, 1))):
        return type(x)(map(_narrowing, x))
    if not _is_tensor(x) or x.dtype not in WIDE_DTYPES:
        return x
    tensor = core.hooks.to_tensor(x)
    return narrowed(tensor) if is_wide(spec_of(tensor)) else tensor


def values_at_hand(tensor: Tensor) -> np.ndarray | None:
    """Of a 64-bit tensor. A log holds ops of one width, so a wide op would cut a model's log."""
    is_free = current_trace() is None and not is_recorded(tensor) and tensor._is_readable()
    value = tensor._stored() if is_free else None
    return value if type(value) is np.ndarray else None


def narrowed(tensor: Tensor) -> Tensor:
    """A 64-bit tensor in the default dtype of its kind. An integer that does not fit raises."""
    if (values := values_at_hand(tensor)) is not None:
        return from_data(values)
    dtype = jax.dtypes.canonicalize_dtype(tensor.dtype)
    if dtype.kind in "iu" and tensor.size:
        limits, attrs = np.iinfo(dtype), {"subject": NARROWED}
        tensor = in_64_bits(core.apply, IN_RANGE, (tensor, limits.min, limits.max + 1), attrs)
    return in_64_bits(tensor.astype, dtype)
