"""What the engine knows of a model: in a nest, it stands for its trainable Variables."""

from collections.abc import Iterable
from typing import Any

import jax

from autotape.errors import InvalidArgumentError
from autotape.runtime.variable import Variable

Parts = Iterable[tuple[Any, Any]]


class Holder:
    """An object that lists its own parts, by name, for a search for Variables or for saving."""

    __slots__ = ()

    def _autotape_parts(self) -> Parts:
        raise NotImplementedError


class ModuleBase(Holder):
    """The part of `Module` that tapes and transforms use. They lie below `models/`."""

    __slots__ = ()

    def variables(self) -> dict[str, Variable]:
        raise NotImplementedError

    def trainable_variables(self) -> dict[str, Variable]:
        raise NotImplementedError


def is_module(item: Any) -> bool:
    return isinstance(item, ModuleBase)


def has_modules(leaves: list[Any]) -> bool:
    return any(issubclass(kind, ModuleBase) for kind in set(map(type, leaves)))


def with_modules_opened(nest: Any) -> Any:
    """The nest with each Module's trainable Variables in its place.

    A Variable that several Modules share goes to the first, so that it is not updated twice.
    """
    leaves, structure = jax.tree.flatten(nest)
    if not has_modules(leaves):
        return nest
    seen: set[int] = set()

    def opened(module: ModuleBase) -> dict[str, Variable]:
        own = {path: v for path, v in module.trainable_variables().items() if id(v) not in seen}
        seen.update(map(id, own.values()))
        for path, variable in own.items():
            if not variable._spec.inexact:
                raise InvalidArgumentError(
                    f"{type(module).__name__}.{path} is trainable, but its dtype {variable.dtype} "
                    "has no gradient. Create it with trainable=False, or from floats."
                )
        return own

    result = jax.tree.unflatten(structure, [opened(x) if is_module(x) else x for x in leaves])
    if not seen and all(map(is_module, leaves)):
        raise InvalidArgumentError(
            f"This {type(leaves[0]).__name__} has no trainable Variable, so nothing gets a "
            "gradient. Keep its parameters in attributes, as at.Variable(value)."
        )
    return result
