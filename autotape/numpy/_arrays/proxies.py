"""Binds the operators and methods of proxies, which `runtime/mutable.py` introduces.

Each calls that of the array inside the proxy. The result is what a plain call would give: an array
if the other operand is an array, a Tensor if it is a Tensor or a Variable, and otherwise a proxy.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autotape.numpy._arrays import methods, operators  # noqa: F401  They bind the arrays' members.
from autotape.numpy._arrays.array import Array, Proxy, ndarray, scalar, unproxied
from autotape.numpy._arrays.host import can_be_read, is_only_scaled, without_proxies
from autotape.ops.exports import widens_of
from autotape.runtime.mutable import Mutable, as_operands, lowered
from autotape.runtime.tensor import Operand, spec_of
from autotape.runtime.widths import has_wide_coordinates, keeps_64_bits

Function = Callable[..., Any]
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_COMPARISONS = "eq ne lt le gt ge".split()
_FORWARDED = """
abs array array_namespace bool contains copy deepcopy format getitem index invert neg pos reduce
repr setitem str
""".split()
_OF_SCALARS: dict[str, Function] = {
    "hash": hash, "round": round, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc,
}  # fmt: skip


def proxied(result: Any, operands: Sequence[Any] = ()) -> Any:
    """`result` with a proxy for each array. The array of one of `operands` gives that proxy."""
    if isinstance(result, Array):
        for x in operands:
            if unproxied(x) is result:
                return x
        return Proxy(result)
    if isinstance(result, list | tuple):
        return jax.tree.map(lambda x: proxied(x, operands) if isinstance(x, Array) else x, result)
    return result


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Operand | jax.Array) and not isinstance(value, Mutable)


def _computing(name: str) -> Function:
    """For an operator or a method that Tensors have too, and whose operands decide its dtype."""

    def method(self: Proxy, *args: Any, **kwargs: Any) -> Any:
        operands = (*args, *kwargs.values())
        if any(isinstance(x, Array) for x in operands):
            result = getattr(self._array, name)(*args, **kwargs)
            return proxied(result) if is_only_scaled(self._array, operands) else result
        if any(map(_is_tensor, operands)):
            both, widens = (self, *operands), widens_of(name)
            is_wide = keeps_64_bits(both, widens) or has_wide_coordinates(both, widens)
            convert = lowered if is_wide else as_operands
            tensor, args, kwargs = convert((self, args, kwargs))
            return getattr(tensor, name)(*args, **kwargs)
        return forwarded(self, *args, **kwargs)

    forwarded = _forwarded(name)
    return method


def _is_pythons(x: Any) -> bool:
    return type(x) in (int, float) or (type(x) is Proxy and spec_of(x).weak and can_be_read(x))


def _comparing(name: str) -> Function:
    """Python's numbers give Python's booleans, which add up as integers."""
    compare = _computing(name)
    return lambda x, y: bool(compare(x, y)) if _is_pythons(x) and _is_pythons(y) else compare(x, y)


def _item(self: Proxy, *index: Any) -> Any:
    """A Python float has no such method, so code that calls it means a Tensor's, which cuts."""
    return self._array._number() if spec_of(self).weak else proxied(self._array.item(*index))


def _forwarded(name: str) -> Function:
    def method(self: Proxy, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            args, kwargs = without_proxies(args, kwargs)
        return proxied(getattr(self._array, name)(*args, **kwargs), [self])

    method.__name__ = name
    return method


def _in_place(name: str) -> Function:
    """A scalar cannot be written to, so Python falls back on its binary operator."""
    write = _forwarded(name)
    return lambda self, other: NotImplemented if type(self._array) is scalar else write(self, other)


def _attribute(name: str) -> property:
    return property(
        lambda self: proxied(getattr(self._array, name), [self]),
        lambda self, value: setattr(self._array, name, value),
    )


def _of_scalar(function: Function) -> Function:
    return lambda self, *args: proxied(function(self._array, *args))


_MEMBERS: dict[str, Any] = {
    **{
        name: _forwarded(name) if callable(getattr(ndarray, name, None)) else _attribute(name)
        for name in {*dir(ndarray), *dir(scalar)}
        if name[0] != "_" and name not in ("at", "backward", "device")
    },
    **{f"__{name}__": _forwarded(f"__{name}__") for name in _FORWARDED},
    **{f"__{name}__": _of_scalar(function) for name, function in _OF_SCALARS.items()},
    **{f"__i{name}__": _in_place(f"__i{name}__") for name in _ARITHMETIC},
    **{f"__{name}__": _computing(f"__{name}__") for name in [*_ARITHMETIC, "divmod"]},
    **{f"__r{name}__": _computing(f"__r{name}__") for name in [*_ARITHMETIC, "divmod"]},
    **{name: _computing(name) for name in ("clip", "dot")},
    **{name: property(operator.attrgetter(f"_array.{name}")) for name in ("dtype", "ndim", "size")},
    "shape": _attribute("shape").getter(operator.attrgetter("_array.shape")),
    **{f"__{name}__": _comparing(f"__{name}__") for name in _COMPARISONS},
    "__len__": lambda self: len(self._array),
    "item": _item,
    "_number": _forwarded("_number"),
    "at": vars(Array)["at"],
}

for _name, _member in _MEMBERS.items():
    setattr(Proxy, _name, _member)
