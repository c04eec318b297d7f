"""Tells whether an instance of a subclass still means what one of SciPy's classes does."""

from collections.abc import Container
from typing import Any

# These make or show an object, and have no part in its results.
_HARMLESS = frozenset(
    """__init__ __new__ __init_subclass__ __repr__ __str__ __getstate__ __setstate__ __reduce__
    __copy__ __deepcopy__ __eq__ __hash__ __doc__ __module__ __dict__ __weakref__ __slots__
    __annotations__ __firstlineno__ __static_attributes__ __abstractmethods__ _abc_impl""".split()
)


def known_class(instance: Any, known: Container[type]) -> Any:
    """The nearest of its classes that is `known`, or None if one before it overrides anything."""
    if type(instance) in known:
        return type(instance)
    added: set[str] = set()
    for cls in type(instance).__mro__:
        if cls in known:
            return None if any(hasattr(cls, name) for name in added - _HARMLESS) else cls
        added.update(vars(cls))
    return None
