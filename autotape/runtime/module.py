"""The base class of models, and what a model stands for in a nest."""

from collections.abc import Hashable
from typing import Any

import jax

from autotape.errors import GradientWarning, InvalidArgumentError
from autotape.ir.attributes import ByIdentity, freeze_any
from autotape.runtime.holdings import Holder, Parts, attributes_of, found_in, walk
from autotape.runtime.variable import Variable
from autotape.support.location import warn_user


class Module(Holder):
    """A base class for models and layers, which finds the Variables in its attributes.

    It looks inside other Modules, nests, generators, plain objects and wrappers, but not closures.
    Its `__init__` need not be called. As sources, and to `watch` and `Optimizer`, a Module stands
    for its `trainable_variables()`.

    Example:
        >>> class Dense(at.Module):
        ...     def __init__(self, inputs, outputs):
        ...         self.w = at.Variable(at.ones((inputs, outputs)))
        ...         self.b = at.Variable(at.zeros(outputs))
        ...     def __call__(self, x):
        ...         return x @ self.w + self.b
        >>> layer = Dense(2, 1)
        >>> with at.Tape() as tape:
        ...     y = layer(at.asarray([3.0, 4.0]))
        >>> tape.gradient(y, layer)["w"].tolist()
        [[3.0], [4.0]]
    """

    def variables(self) -> dict[str, Variable]:
        """Every Variable by its attribute path, sorted. A shared one has only its first path.

        Example:
            >>> model = at.Module()
            >>> model.layers = [{"w": at.Variable(1.0)}, {"w": at.Variable(2.0)}]
            >>> model.tied = model.layers[0]["w"]
            >>> list(model.variables())
            ['layers.0.w', 'layers.1.w']
        """
        return found_in(self, Variable)

    def trainable_variables(self) -> dict[str, Variable]:
        """Those of `variables()` whose `trainable` is true.

        Example:
            >>> model = at.Module()
            >>> model.scale, model.mean = at.Variable(1.0), at.Variable(0.0, trainable=False)
            >>> list(model.trainable_variables())
            ['scale']
        """
        return {path: v for path, v in self.variables().items() if v.trainable}

    def _autotape_parts(self) -> Parts:
        of_classes = {
            name: value
            for cls in reversed(type(self).__mro__)
            if cls not in (object, Holder, Module)
            for name, value in vars(cls).items()
            if name[:2] != "__" and not hasattr(type(value), "__get__")  # No method or property
        }
        parts: list[Any] = [*(of_classes | attributes_of(self)).items()]
        if isinstance(self, list | tuple | dict):
            parts += self.items() if isinstance(self, dict) else enumerate(self)
        return parts


def is_module(item: Any) -> bool:
    return isinstance(item, Module)


def has_modules(leaves: list[Any]) -> bool:
    return any(issubclass(kind, Module) for kind in set(map(type, leaves)))


def with_modules_opened(nest: Any) -> Any:
    """The nest with each Module's trainable Variables in its place.

    A Variable that several Modules share goes to the first, so that it is not updated twice.
    """
    leaves, structure = jax.tree.flatten(nest)
    if not has_modules(leaves):
        return nest
    seen: set[int] = set()

    def opened(module: Module) -> dict[str, Variable]:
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
        warn_user(
            f"This {type(leaves[0]).__name__} has no trainable Variable, so nothing gets a "
            "gradient. Keep its parameters in attributes, as at.Variable(value).",
            GradientWarning,
        )
    return result


def module_key(module: Module) -> Hashable:
    """A value that changes with any attribute at any depth, but not with a Variable's value."""

    def key(item: Any, is_opened: bool) -> Any:
        if isinstance(item, Variable):
            return item._identity, item.trainable
        if is_opened:
            return type(item)
        return ByIdentity(item) if isinstance(item, Holder) else freeze_any(item)

    return ByIdentity(module), *((path, key(x, is_opened)) for path, x, is_opened in walk(module))
