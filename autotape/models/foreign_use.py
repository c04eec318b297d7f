"""Stops Flax's and Equinox's functions, which would take a Module for an object that holds nothing.

They would then reseed, switch or save none of it, and report no error. A Module has to stay a leaf
to JAX, and neither library lets a leaf object. But to walk a nest, they ask each leaf for its
class. So that is where a Module looks at who is asking.
"""

import abc
from types import FrameType
from typing import Any

from autotape.errors import InvalidArgumentError

_LIBRARIES = {"flax": "Flax", "equinox": "Equinox"}
_ABSTRACT_CHECK = abc.ABCMeta.__instancecheck__.__code__  # What `isinstance` runs for some classes


def _library(module_name: Any) -> str | None:
    return _LIBRARIES.get(str(module_name).partition(".")[0])


def refuse_library(module: Any, frame: FrameType | None) -> None:
    """Raises if `frame`, which is asking about the Module, is one of those libraries'."""
    if frame is not None and frame.f_code is _ABSTRACT_CHECK:
        frame = frame.f_back
    if frame is None or (library := _library(frame.f_globals.get("__name__"))) is None:
        return
    if any(_library(cls.__module__) for cls in type(module).__mro__):
        return  # It is the library's model too.
    raise InvalidArgumentError(
        f"{library}'s functions and models cannot see inside autotape's {type(module).__name__}, "
        "and would skip all that it holds. To run a function on a lifted model, lift it too, as in "
        "at.lift(nnx.reseed)(model, dropout=1). To edit, nest or serialise the library's own "
        "model, take model.unwrap(), and lift the result again. For the mode, call a lifted "
        "model's train() or eval(). For files, there are at.save and at.restore."
    )
