"""A call of a model's method as a pure JAX function, from the arrays before it to those after."""

import dataclasses
import functools
import operator
from collections.abc import Callable, ItemsView, Iterator, KeysView, Sequence, ValuesView
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.arguments import mirrored
from autotape.gradients.keys import key_kind, without_key
from autotape.gradients.lift import lift
from autotape.ir.attributes import freeze_any
from autotape.models.lifted.blueprint import (
    Blueprint,
    Leaf,
    Path,
    Slot,
    is_users,
    parts_by_path,
    take_apart,
)
from autotape.models.lifted.libraries import library_of

Place = tuple[int, int]  # The number of a model in a call, and that of an array in the model


@dataclasses.dataclass(frozen=True)
class Part:
    """Among arguments and results, it stands for a part of the call's model of this number."""

    number: int
    path: Path


class Fixed:
    """An argument that reaches the method as it is, even if it is a float or a nest."""

    def __init__(self, value: Any) -> None:
        self.value, self._autotape_key = value, freeze_any(value)

    def __hash__(self) -> int:
        return hash(self._autotape_key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and self._autotape_key == other._autotape_key


class Batching(NamedTuple):
    in_axes: Any
    out_axes: Any
    axis_name: Any


@dataclasses.dataclass(eq=False)
class Change:
    """What a call made of one model. The models that it returned anew come after those it got.

    Attributes:
        origins: For each array, the one whose Variable it keeps, or None if it needs a new one.
        written: The numbers of the arrays that have new values.
    """

    blueprint: Blueprint
    origins: list[Place | None]
    written: list[int]
    keeps_variables: bool


def switch() -> None:
    """As an action, it is `Library.switched`, with the mode and the attributes as arguments."""


def apply(_: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The action of a lifted function. As an argument, it is told apart as `lift` tells it."""
    return function(*args, **kwargs)


def is_storing(action: Any) -> bool:
    return action in (setattr, operator.setitem)


class Program:
    """One method of one part, for models of certain blueprints. The first model is its owner.

    Args:
        action: The name of a method, or a function that gets the part as its first argument.
        used: The parts whose arrays the call gets, which are the owner and the arguments.
    """

    _autotape_data = ("code",)  # What `lift` watches for changes

    def __init__(
        self,
        action: str | Callable[..., Any],
        blueprints: Sequence[Blueprint],
        used: Sequence[Part],
        batching: Batching | None,
    ) -> None:
        self._action, self._blueprints = action, blueprints
        self._owner, self._batching = used[0], batching
        places = {
            (p.number, i) for p in used for i in blueprints[p.number].contents(p.path).values()
        }
        self.places: list[Place] = sorted(places)
        self.has_keys = any(blueprints[n].leaves[i].key_kind is not None for n, i in self.places)
        cls = type(blueprints[0].parts[self._owner.path])
        self.name = f"{cls.__name__}.{getattr(action, '__name__', action)}"
        if action is apply:
            self.name = f"A lifted function of {cls.__name__}"
        method = getattr(cls, action, None) if isinstance(action, str) else action
        self.code = (*filter(is_users, [method]), *(b.code for b in blueprints))
        self.model_count, self.takes_floats_as_arrays = len(blueprints), True
        self.run, self.find_varying = lift(self._run), lift(self._find_varying)

    def _run(
        self, data: list[Any], salt: Any, args: tuple, kwargs: dict[str, Any]
    ) -> tuple[Any, list[Any], list[Change]]:
        """The result, the values of the arrays that were written, and what became of each model.

        `salt` is None, or makes this element's or this device's random draws its own.
        """
        arrays = [self._blueprints[n].from_data(i, x) for (n, i), x in self._by_place(data)]
        if salt is not None:
            arrays = _salted(arrays, salt)
        if self._batching is None:
            return self._on_one(arrays, args, kwargs)
        return self._on_batch(self._batching, arrays, args, kwargs)

    def _by_place(self, arrays: Sequence[Any]) -> Iterator[tuple[Place, Any]]:
        return zip(self.places, arrays, strict=True)

    def _on_one(
        self, arrays: list[Any], args: tuple, kwargs: dict[str, Any]
    ) -> tuple[Any, list[Any], list[Change]]:
        given = dict(self._by_place(arrays))
        models = [
            blueprint.build({i: x for (n, i), x in given.items() if n == number})
            for number, blueprint in enumerate(self._blueprints)
        ]
        parts = self._parts(models)

        def actual(leaf: Any) -> Any:
            return (
                parts[leaf] if type(leaf) is Part else leaf.value if type(leaf) is Fixed else leaf
            )

        args, kwargs = jax.tree.map(actual, (args, kwargs))
        result, models[0] = self._act(models[0], parts[self._owner], args, kwargs)
        if isinstance(result, Iterator | KeysView | ValuesView | ItemsView):
            result = list(result)
        known = {id(x): part for part, x in [*parts.items(), *self._parts(models).items()]}
        libraries, library = [b.library for b in self._blueprints], self._blueprints[0].library

        def returned(leaf: Any) -> Any:
            if library.is_box(leaf):
                return leaf.get_value()
            if (own := library_of(leaf)) is not None and id(leaf) not in known:
                known[id(leaf)] = Part(len(models), ())
                own.separate(leaf, models)
                models.append(leaf)
                libraries.append(own)
            return known.get(id(leaf), leaf)

        result = jax.tree.map(
            returned, result, is_leaf=lambda x: library.is_box(x) or bool(library_of(x))
        )
        sources, updates, changes = {id(x): place for place, x in given.items()}, [], []
        precisions = self._precisions_to_keep(given)
        for number, model in enumerate(models):
            blueprint, values = take_apart(libraries[number], model, precisions.get(number, ()))
            changes.append(change := self._change(number, blueprint, values, given, sources))
            for i in change.written:
                data, dtype = without_key(values[i]), blueprint.leaves[i].dtype
                updates.append(data.astype(dtype) if precisions else data)
        return result, updates, changes

    def _precisions_to_keep(self, given: dict[Place, Any]) -> dict[int, Sequence[Leaf]]:
        """By model. An array of a new dtype gets a new Variable, but only if the method cast it.

        Under `functional_call`, the arrays may have come in with another precision.
        """
        leaves = {number: blueprint.leaves for number, blueprint in enumerate(self._blueprints)}
        is_usual = all(without_key(x).dtype == leaves[n][i].dtype for (n, i), x in given.items())
        return {} if is_usual else dict(leaves)

    def _parts(self, models: list[Any]) -> dict[Part, Any]:
        return {
            Part(number, path): part
            for number, blueprint in enumerate(self._blueprints)
            for path, part in parts_by_path(blueprint.library, models[number]).items()
        }

    def _act(self, model: Any, part: Any, args: tuple, kwargs: dict[str, Any]) -> tuple[Any, Any]:
        action, library = self._action, self._blueprints[0].library
        if action is switch:
            return None, library.switched(model, part, *args)
        if not isinstance(action, str):
            return action(part, *args, **kwargs), model
        try:
            return library.call(model, part, getattr(part, action), args, kwargs)
        except NameError as error:
            if "unbound axis name" not in str(error).lower():
                raise
            raise InvalidArgumentError(
                f"{self.name} reduces over a named axis, as batch normalisation does, but is not "
                "mapped over one. Call model.vmap(axis_name=...) on the whole batch. at.vmap has "
                f"no axis names. JAX says: {error}"
            ) from error

    def _change(
        self,
        number: int,
        blueprint: Blueprint,
        values: list[Any],
        given: dict[Place, Any],
        sources: dict[int, Place],
    ) -> Change:
        """An array keeps the Variable that was at its path. A new path may share another's."""
        before = self._blueprints[number].leaves if number < len(self._blueprints) else ()
        earlier = {leaf: (number, i) for i, leaf in enumerate(before)}
        origins: list[Place | None] = []
        for leaf, value in zip(blueprint.leaves, values, strict=True):
            source = (number, value.number) if type(value) is Slot else sources.get(id(value))
            is_moved = type(value) is Slot or (is_storing(self._action) and source is not None)
            origins.append(source if is_moved or not before else earlier.get(leaf))
        written = [
            i
            for i, (origin, value) in enumerate(zip(origins, values, strict=True))
            if origin is None or not (type(value) is Slot or value is given.get(origin))
        ]
        is_same = bool(before) and blueprint is self._blueprints[number]
        return Change(blueprint, origins, written, is_same and origins == list(earlier.values()))

    def _on_batch(
        self, batching: Batching, arrays: list[Any], args: tuple, kwargs: dict[str, Any]
    ) -> tuple[Any, list[Any], list[Change]]:
        """The models are shared by the batch, and each element gets random keys of its own."""
        is_state = self._blueprints[0].library.is_state
        structure: Any
        leaves, structure = jax.tree.flatten((args, kwargs), is_state)
        axes = _axis_per_leaf("in_axes", (batching.in_axes, 0), (args, kwargs), is_state)
        keys = [i for i, x in enumerate(leaves) if axes[i] is not None and _is_one_key(x, kwargs)]
        mapped = [
            i
            for i, x in enumerate(leaves)
            if axes[i] is not None and isinstance(x, jax.Array) and x.ndim and i not in keys
        ]
        if not mapped:
            raise InvalidArgumentError(
                f"{self.name} is mapped by vmap(), but got no array to map over. Pass a batch, or "
                "call the model that vmap() was taken from."
            )
        size = leaves[mapped[0]].shape[axes[mapped[0]]]
        for i in keys:
            leaves[i], axes[i] = jax.random.split(leaves[i], size), 0
        mapped += keys
        found: dict[str, Any] = {}

        def one(position: Any, *elements: Any) -> tuple[list[Any], list[Any]]:
            own = dict(zip(mapped, elements, strict=True))
            nest = structure.unflatten([own.get(i, x) for i, x in enumerate(leaves)])
            result, updates, changes = self._on_one(_salted(arrays, [position]), *nest)
            results, of_result = jax.tree.flatten(result, is_state)
            out_axes = _axis_per_leaf("out_axes", batching.out_axes, result, is_state)
            batched = {
                i: axis
                for i, (y, axis) in enumerate(zip(results, out_axes, strict=True))
                if isinstance(y, jax.Array) and axis is not None
            }
            shared = [i for i, y in enumerate(results) if isinstance(y, jax.Array) or is_state(y)]
            shared = [i for i in shared if i not in batched]
            if any(_varying(updates)):
                raise InvalidArgumentError(
                    f"{self.name} gives its state a different value for each element of the batch. "
                    "If the model takes a whole batch, call it without vmap(). Otherwise reduce "
                    "over the axis_name, as with jax.lax.pmean."
                )
            found.update(changes=changes, nest=(results, of_result), places=(batched, shared))
            return [results[i] for i in batched], [updates, *(results[i] for i in shared)]

        in_axes = (0, *(axes[i] for i in mapped))
        stacked, (updates, *rest) = jax.vmap(one, in_axes, (0, None), batching.axis_name)(
            jnp.arange(size), *(leaves[i] for i in mapped)
        )
        (results, of_result), (batched, shared) = found["nest"], found["places"]
        for (i, axis), y in zip(batched.items(), stacked, strict=True):
            results[i] = jnp.moveaxis(y, 0, axis) if axis else y
        for i, y in zip(shared, rest, strict=True):
            results[i] = y
        return of_result.unflatten(results), updates, found["changes"]

    def _find_varying(self, varies: list[bool], *arguments: Any) -> list[bool]:
        """Which of `_run`'s updates depend on the leaves of its arguments for which `varies`."""
        structure: Any
        leaves, structure = jax.tree.flatten(arguments)
        chosen, found = [i for i, each in enumerate(varies) if each], []

        def probe(*elements: Any) -> None:
            own = dict(zip(chosen, elements, strict=True))
            updates = self._run(
                *structure.unflatten([own.get(i, x) for i, x in enumerate(leaves)])
            )[1]
            found.extend(_varying(updates))

        jax.eval_shape(jax.vmap(probe), *(leaves[i][None] for i in chosen))
        return found


def _varying(arrays: list[Any]) -> list[bool]:
    """Under `jax.vmap`, which of these are batched. Only a batching rule is told that."""
    found = [False] * len(arrays)

    def rule(size: int, batched: list[bool], *values: Any) -> tuple[Any, Any]:
        found[:] = batched
        return values, tuple(batched)

    if arrays:
        identity = jax.custom_batching.custom_vmap(lambda *values: values)
        identity.def_vmap(rule)
        identity(*map(jax.lax.stop_gradient, arrays))
    return found


def _salted(arrays: list[Any], salt: Any) -> list[Any]:
    def folded(key: Any) -> Any:
        if key.ndim:
            return jax.vmap(folded)(key)
        return functools.reduce(jax.random.fold_in, salt, key)

    return [x if key_kind(x) is None else folded(x) for x in arrays]


def _is_one_key(x: Any, kwargs: dict[str, Any]) -> bool:
    if key_kind(x) is not None:
        return x.ndim == 0
    return x is kwargs.get("key") and getattr(x, "shape", None) == (2,)


def _axis_per_leaf(name: str, axes: Any, nest: Any, is_leaf: Callable[[Any], bool]) -> list[Any]:
    prefix, structure = jax.tree.flatten(axes, lambda axis: axis is None)
    parts = mirrored(structure, nest, f"{name} must be a prefix of its nest")
    return [
        a for a, part in zip(prefix, parts, strict=True) for _ in jax.tree.leaves(part, is_leaf)
    ]
