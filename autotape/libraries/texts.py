"""Text that a twin makes of recorded numbers, which remembers them.

Printing it does no harm. But a number that is parsed from it has no gradient, and nor has what a
cache holds under it. Only `float` of one number's own text, with many places, keeps the slope.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.errors import CutGradientError
from autotape.libraries.values import is_recorded, leaves, recorded_in
from autotape.numpy._arrays.host import value_of
from autotape.runtime.tensor import Operand
from autotape.scipy._scientific.formulas import with_value
from autotape.support.location import user_location

_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("a"): ascii, ord("r"): repr, ord("s"): str}
FINE_PLACES = 8  # With as many places, no usual finite difference sees the steps of rounding.
_PROBE = -0.123456789012345  # What becomes of it tells how many places a format keeps.


class Bytes(bytes):
    _sources: list[Any]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return bytes, (bytes(self),)


class Text(str):
    __slots__ = ("_is_digest", "_sources", "_write")
    _sources: list[Any]
    _is_digest: bool  # Whether it holds one from `digests.py`, and so differs from a plain run's
    _write: Callable[[float], str] | None  # Of another number, if this is the text of just one

    def __hash__(self) -> int:
        if self._is_digest and holds_text(self):
            raise CutGradientError(
                f"At {user_location()}, a digest of a recorded number is a key, and what is stored "
                "under it would have no gradient. Turn that cache off, or pass x.numpy() if no "
                "gradient is meant."
            )
        return str.__hash__(self)

    def encode(self, *args: Any, **kwargs: Any) -> bytes:
        encoded = Bytes(str.encode(self, *args, **kwargs))
        encoded._sources = self._sources
        return encoded

    def _autotape_number(self) -> Any:
        """A twin's `float`. A library rounds in this way, and the rule is that of `round`."""
        number = float(str.__str__(self))
        if self._write and holds_text(self):
            (source,) = self._sources
            pairs = (number, float(value_of(source))), (float(self._write(_PROBE)), _PROBE)
            if all(abs(new - old) <= 10**-FINE_PLACES * max(1, abs(old)) for new, old in pairs):
                return with_value("float", source, number)
        return float(self)

    def __float__(self) -> float:
        refuse_parsing(self)
        return float(str.__str__(self))

    def __radd__(self, other: Any) -> Any:
        return marked("".join([other, self]), self) if isinstance(other, str) else NotImplemented

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, str):
            return NotImplemented
        return marked("".join([self, other]), self, other)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return str, (str.__str__(self),)


def _sources_of(*items: Any) -> list[Any]:
    found = [x._sources if type(x) is Text else x for x in leaves(items)]
    return list(recorded_in(found)) if found else []


def marked(result: Any, *items: Any) -> Any:
    if type(result) is list:
        return [marked(part, *items) for part in result]
    if type(result) is not str or not (sources := _sources_of(*items)):
        return result
    text = Text(result)
    text._sources, text._write = sources, None
    text._is_digest = any(type(x) is Text and x._is_digest for x in leaves(items))
    return text


def writing_text(real: Callable[..., Any]) -> Callable[..., Any]:
    """For `str`, `format` and the like."""

    def write(*args: Any, **kwargs: Any) -> Any:
        text: Any = marked(real(*args, **kwargs), args, kwargs)
        if type(text) is Text and len(text._sources) == 1 and args:
            if (source := text._sources[0]) is args[0] and not source.ndim:
                text._write = lambda number: real(number, *args[1:], **kwargs)
        return text

    return write


for _name in "__getitem__ lower lstrip replace rstrip split strip upper".split():
    setattr(Text, _name, writing_text(getattr(str, _name)))


def join(separator: str, parts: Any) -> str:
    parts = list(parts)
    if len(parts) == 1 and type(parts[0]) is Text:
        return parts[0]
    return marked(separator.join(parts), parts)


def formatted(value: Any, conversion: int, spec: str) -> str:
    """A field of an f-string."""
    convert = _CONVERSIONS.get(conversion, lambda x: x)
    return writing_text(lambda x: format(convert(x), spec))(value)


def interpolated(template: str, values: Any) -> str:
    """`template % values`."""
    return writing_text(lambda x: template % x)(values)


def holds_text(*items: Any) -> bool:
    """Whether one is text of a number that is still recorded."""
    return any(type(x) is Text and is_recorded(x._sources) for x in leaves(items))


def refuse_parsing(*items: Any) -> None:
    if holds_text(*items):
        raise CutGradientError(
            f"At {user_location()}, a number is parsed from the text of a recorded one, which "
            "would cut the gradient. Use a function of the library that keeps the number, or pass "
            "x.numpy() if no gradient is meant."
        )


def parsing(real: Callable[..., Any], call: Callable[..., Any]) -> Callable[..., Any]:
    def parse(*args: Any, **kwargs: Any) -> Any:
        refuse_parsing(args)
        return call(real, args, kwargs)

    return parse


def looked_up(table: Any, key: Any, result: Any) -> Any:
    """`result`, which a dict gave for `key`."""
    if holds_text(key) and key in table and _has_floats(result) and not is_recorded(result):
        raise CutGradientError(
            f"At {user_location()}, the text of a recorded number is the key of a stored result, "
            "which has no gradient. Clear that cache, or turn it off, before each gradient."
        )
    return result


def _has_floats(value: Any, depth: int = 3) -> bool:
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return depth > 0 and any(_has_floats(part, depth - 1) for part in parts)
    if isinstance(value, np.ndarray | np.generic | Operand):
        return value.dtype.kind in "fc"
    return isinstance(value, float | complex)


def get(table: dict, key: Any, default: Any = None, /) -> Any:
    result = table.get(key, default)
    return result if type(key) is str else looked_up(table, key, result)


# What a twin calls in place of a bound method of this class and name
METHODS: dict[tuple[type, str], Callable[[Any], Any]] = {
    (str, "format"): writing_text,
    (str, "join"): lambda method: functools.partial(join, method.__self__),
    (dict, "get"): lambda method: functools.partial(get, method.__self__),
}
