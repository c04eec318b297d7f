"""What differs between Flax NNX and Equinox. Neither is imported until the user has imported it."""

import enum
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.ir.caches import UNBOUNDED, memoized


class Role(enum.Enum):
    PARAMETER = enum.auto()
    STATISTIC = enum.auto()  # A running average over batches, which devices can average in turn
    STATE = enum.auto()


class Entry(NamedTuple):
    """A leaf of a model. Only a float or complex array can really be a parameter."""

    path: str
    role: Role
    value: Any


class Library:
    """Takes a library's models apart, and calls them."""

    is_mutable: bool  # Whether a call changes a model in place

    def is_model(self, item: Any) -> bool:
        raise NotImplementedError

    def is_state(self, item: Any) -> bool:
        """Whether it is state that the caller passes in and gets back, shared by a whole batch."""
        return False

    def is_box(self, item: Any) -> bool:
        """Whether it is the library's own kind of variable."""
        return False

    def flatten(self, model: Any) -> tuple[Any, list[Entry]]:
        """A structure that can be compared, and the leaves. A shared leaf comes once."""
        raise NotImplementedError

    def unflatten(self, structure: Any, leaves: Sequence[Any]) -> Any:
        raise NotImplementedError

    def call(
        self, model: Any, part: Any, method: Callable[..., Any], args: tuple, kwargs: dict
    ) -> tuple[Any, Any]:
        """The result of a method of a part of `model`, and the model afterwards."""
        return method(*args, **kwargs), model

    def switched(self, model: Any, part: Any, mode: str, attributes: dict[str, Any]) -> Any:
        """The model with a part of it in the mode "train" or "eval"."""
        raise NotImplementedError

    def update(self, model: Any, like: Any) -> None:
        """Gives a mutable model the values of another."""
        raise NotImplementedError

    def separate(self, model: Any, others: Sequence[Any]) -> None:
        """Copies each array of a new model that would not follow a change to those of `others`."""

    def fail_on(self, cls: type, refuse: Callable[..., Any]) -> None:
        """Makes the library's functions call `refuse` on an instance, if it has a way to."""


def _dotted(keys: Sequence[Any]) -> list[str]:
    return [jax.tree_util.keystr((key,), simple=True) for key in keys]


class Flax(Library):
    is_mutable = True

    def __init__(self) -> None:
        from flax import nnx

        self._nnx: Any = nnx

    def is_model(self, item: Any) -> bool:
        return isinstance(item, self._nnx.Pytree)

    def is_box(self, item: Any) -> bool:
        return isinstance(item, self._nnx.Variable)

    def flatten(self, model: Any) -> tuple[Any, list[Entry]]:
        nnx, entries = self._nnx, []
        graph, state = nnx.split(model, graph=True)
        flat = list(nnx.to_flat_state(state))
        for path, held in flat:
            role = Role.STATISTIC if isinstance(held, nnx.BatchStat) else Role.STATE
            role = Role.PARAMETER if isinstance(held, nnx.Param) else role
            is_box = self.is_box(held)
            for keys, value in jax.tree.leaves_with_path(held):
                if is_box and isinstance(value, int | float | complex):
                    value = jnp.asarray(value)  # As under nnx.jit
                names = [*map(str, path), *_dotted(keys[1:] if is_box else keys)]
                entries.append(Entry(".".join(names), role, value))
        paths, boxes = tuple(path for path, _ in flat), [held for _, held in flat]
        return (graph, paths, jax.tree.structure(boxes)), entries

    def unflatten(self, structure: Any, leaves: Sequence[Any]) -> Any:
        graph, paths, boxes = structure
        flat = list(zip(paths, boxes.unflatten(leaves), strict=True))
        return self._nnx.merge(graph, self._nnx.from_flat_state(flat))

    def switched(self, model: Any, part: Any, mode: str, attributes: dict[str, Any]) -> Any:
        if isinstance(part, self._nnx.Module):
            getattr(part, mode)(**attributes)
        return model

    def update(self, model: Any, like: Any) -> None:
        self._nnx.update(model, self._nnx.state(like, graph=True))

    def fail_on(self, cls: type, refuse: Callable[..., Any]) -> None:
        if not self._nnx.graphlib.is_node_type(cls):
            self._nnx.graphlib.register_graph_node_type(cls, *[refuse] * 6)

    def separate(self, model: Any, others: Sequence[Any]) -> None:
        def boxes(node: Any) -> list[Any]:
            return [x for _, x in self._nnx.iter_graph(node, graph=True) if self.is_box(x)]

        def copied(x: Any) -> Any:
            return x.copy() if isinstance(x, jax.Array) else x

        shared = set(map(id, boxes(list(others))))
        for box in boxes(model):
            if id(box) not in shared:  # As after nnx.clone
                box.set_raw_value(jax.tree.map(copied, box.get_raw_value()))


class Equinox(Library):
    """The values of an `eqx.nn.State` are kept in the model, each as its `StateIndex`'s `init`."""

    is_mutable = False

    def __init__(self) -> None:
        import equinox

        self._eqx: Any = equinox

    def is_model(self, item: Any) -> bool:
        return isinstance(item, self._eqx.Module)

    def is_state(self, item: Any) -> bool:
        return isinstance(item, self._eqx.nn.State)

    def _is_index(self, item: Any) -> bool:
        return isinstance(item, self._eqx.nn.StateIndex)

    def _indices(self, model: Any) -> list[Any]:
        return list(filter(self._is_index, jax.tree.leaves(model, self._is_index)))

    def flatten(self, model: Any) -> tuple[Any, list[Entry]]:
        def is_norm(item: Any) -> bool:
            return isinstance(item, self._eqx.nn.BatchNorm)

        norms = list(filter(is_norm, jax.tree.leaves(model, is_norm)))
        statistics, entries = set(map(id, self._indices(norms))), []
        for keys, held in jax.tree.leaves_with_path(model, self._is_index):
            role = Role.STATE if self._is_index(held) else Role.PARAMETER
            role = Role.STATISTIC if id(held) in statistics else role
            for inner, value in jax.tree.leaves_with_path(held):
                entries.append(Entry(".".join(_dotted([*keys, *inner[1:]])), role, value))
        return jax.tree.structure(model), entries

    def unflatten(self, structure: Any, leaves: Sequence[Any]) -> Any:
        return structure.unflatten(leaves)

    def with_state(self, model: Any, state: Any, among: Any = None) -> Any:
        """The model with the values of `state` in its indices, or in those of the part `among`."""
        chosen = set(map(id, self._indices(model if among is None else among)))

        def filled(item: Any) -> Any:
            if id(item) not in chosen:
                return item
            value = state.get(item)
            return self._eqx.tree_at(lambda index: index.init, item, replace_fn=lambda _: value)

        return jax.tree.map(filled, model, is_leaf=self._is_index)

    def call(
        self, model: Any, part: Any, method: Callable[..., Any], args: tuple, kwargs: dict
    ) -> tuple[Any, Any]:
        indices = self._indices(part)
        is_given = any(map(self.is_state, jax.tree.leaves((args, kwargs), self.is_state)))
        place = self._place_of_state(method) if indices and not is_given else None
        if place is None or place[1] in kwargs:
            return method(*args, **kwargs), model
        if not all(jax.tree.leaves(index.init) for index in indices):
            raise InvalidArgumentError(
                f"This {type(part).__name__} needs the eqx.nn.State that make_with_state gave with "
                "it. Write at.lift_model(model, state), or pass the state to each call."
            )
        (position, name), state = place, self._eqx.nn.State(part)
        if position is not None and position <= len(args):
            result = method(*args[:position], state, *args[position:], **kwargs)
        else:
            result = method(*args, **kwargs, **{name: state})
        items = result if type(result) in (tuple, list) else (result,)
        states, rest = (
            list(filter(self.is_state, items)),
            [x for x in items if not self.is_state(x)],
        )
        if len(states) > 1 or any(map(self.is_state, jax.tree.leaves(rest, self.is_state))):
            raise InvalidArgumentError(
                f"A method of {type(part).__name__} returns several states, or one inside another "
                "result, so it is unclear which to keep. Return (result, state), or pass the state "
                "to each call."
            )
        if not states:
            return result, model
        result = tuple(rest) if len(rest) > 1 else rest[0] if rest else None
        return result, self.with_state(model, states[0], part)

    def _place_of_state(self, method: Callable[..., Any]) -> tuple[int | None, str] | None:
        """The position and name of the parameter annotated as a State, or called `state`."""
        try:
            parameters = list(inspect.signature(method).parameters.values())
        except (TypeError, ValueError):
            return None
        annotations = (self._eqx.nn.State, "eqx.nn.State", "equinox.nn.State")
        found = [p for p in parameters if p.annotation in annotations]
        found += [p for p in parameters if p.name == "state"]
        if not found:
            return None
        is_positional = found[0].kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD
        return parameters.index(found[0]) if is_positional else None, found[0].name

    def switched(self, model: Any, part: Any, mode: str, attributes: dict[str, Any]) -> Any:
        if attributes:
            raise InvalidArgumentError(
                f"{mode}() of an Equinox model takes no arguments. Change other fields with "
                "eqx.tree_at, before at.lift_model."
            )
        new = self._eqx.nn.inference_mode(part, value=mode == "eval")
        return jax.tree.map(lambda x: new if x is part else x, model, is_leaf=lambda x: x is part)


@memoized("libraries of models", UNBOUNDED)
def instance(kind: type[Library]) -> Any:
    return kind()


def library_of(item: Any) -> Library | None:
    """The library of which it is a model."""
    for name, kind in (("flax.nnx", Flax), ("equinox", Equinox)):
        if name in sys.modules and instance(kind).is_model(item):
            return instance(kind)
    return None
