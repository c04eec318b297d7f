"""Objects that hold autotape's arrays in place of an instance of one of NumPy's or SciPy's classes.

The library's own masked array or spline cannot hold a recorded value, or be evaluated at one.
"""

from collections.abc import Callable
from typing import Any

Converter = Callable[[Any], Any]
_converters: dict[type, Converter] = {}


class StandIn:
    __slots__ = ()

    @property
    def _stands_for(self) -> type:
        """The class that this object would have in a run without autotape."""
        raise NotImplementedError

    def _arrays(self) -> Any:
        """A nest of all that it holds which may be recorded."""
        raise NotImplementedError

    def _exported(self) -> Any:
        """The library's own object with the present values, through which no gradient passes."""
        raise NotImplementedError


def converts(*classes: type) -> Callable[[Converter], Converter]:
    """Registers a function from an instance of these classes to a stand-in with the same meaning.

    It also gets instances of subclasses, and gives None for one whose meaning it would not keep.
    """

    def register(converter: Converter) -> Converter:
        _converters.update(dict.fromkeys(classes, converter))
        return converter

    return register


def stand_in_for(instance: Any) -> Any:
    """A stand-in for one of a library's own objects, or None if there is none."""
    for cls in type(instance).__mro__:
        if cls in _converters:
            return _converters[cls](instance)
    return None
