"""Stops Flax's and Equinox's functions, which would take a Module for an object that holds nothing.

They would then reseed, switch or save none of it, and report no error. A Module has to stay a leaf
to JAX, and neither library lets a leaf object. But to walk a nest they call `isinstance` on each
leaf, which falls back on `__class__`. So that is where a Module looks at who is asking.
"""

import os
from types import ModuleType
from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.support.location import user_site

_set_class = vars(object)["__class__"].__set__
# A Module's `__class__`. It runs no Python until a library is in use, since it is read so often.
class_of_module = property(type, _set_class)
_packages: dict[str, str] = {}  # By folder


def watch_for(package: ModuleType) -> None:
    """From now on, this library's code gets an error when it meets a Module."""
    _packages.update({folder + os.sep: package.__name__ for folder in package.__path__})
    property.__init__(class_of_module, _class_unless_foreign, _set_class)


def _asking_package() -> str | None:
    code, _, called = user_site()
    if called != _class_unless_foreign.__name__:
        return None  # It called autotape, and autotape is asking.
    return next((p for at, p in _packages.items() if code.co_filename.startswith(at)), None)


def _class_unless_foreign(module: Any) -> type:
    cls, package = type(module), _asking_package()
    # A class may also derive from the library's own.
    if package is None or any(base.__module__.startswith(f"{package}.") for base in cls.__mro__):
        return cls
    raise InvalidArgumentError(
        f"{package.title()}'s functions and models cannot see inside autotape's {cls.__name__}, "
        "and would skip all that it holds. To run a function on a lifted model, lift it too, as in "
        "at.lift(nnx.reseed)(model, dropout=1). To edit, nest or serialise the library's own "
        "model, take model.unwrap(), and lift the result again. For the mode, call a lifted "
        "model's train() or eval(). For files, there are at.save and at.restore."
    )
