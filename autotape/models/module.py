"""The base class of models and layers."""

from typing import Any

from autotape.models.contents import Contents
from autotape.runtime.module import ModuleBase, Parts
from autotape.runtime.variable import Variable
from autotape.transforms.holdings import attributes_of


class Module(ModuleBase):
    """A base class for models and layers, which finds the Variables in its attributes.

    It looks inside other Modules, nests, generators, plain objects, wrappers, closures and
    distributions. Its `__init__` need not be called. As sources, and to `watch` and `Optimizer`, a
    Module stands for its `trainable_variables()`.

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
        return Contents(self, lambda item: isinstance(item, Variable)).found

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
            if cls not in Module.__mro__
            for name, value in vars(cls).items()
            if name[:2] != "__" and not hasattr(type(value), "__get__")  # No method or property
        }
        parts: list[Any] = [*(of_classes | attributes_of(self)).items()]
        if isinstance(self, list | tuple | dict):
            parts += self.items() if isinstance(self, dict) else enumerate(self)
        return parts
