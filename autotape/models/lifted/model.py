"""A Flax NNX or an Equinox model as a Module."""

import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NoReturn

import jax
import numpy as np

from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.gradients.keys import without_key
from autotape.gradients.lift import StandsForModel
from autotape.ir.attributes import freeze_any
from autotape.ir.caches import memoized
from autotape.models.lifted.blueprint import Path, Slot, is_users, parts_by_path, take_apart
from autotape.models.lifted.libraries import Equinox, library_of
from autotape.models.lifted.program import Batching, Fixed, Part, apply, is_storing, switch
from autotape.models.lifted.store import Borrowed, Store, call, new_variable
from autotape.models.module import Module
from autotape.runtime.module import Parts
from autotape.runtime.tensor import Operand, Tensor
from autotape.runtime.variable import Variable

_PLAIN_TYPES = frozenset({Tensor, np.ndarray, bool, int, float, type(None)})  # That hold no model
_FREEZING = (
    "would freeze nothing. Write `for v in model.trainable_variables().values(): v.trainable = "
    "False`"
)
# In other libraries, setting these does something.
_IDLE_ATTRIBUTES = {
    "trainable": _FREEZING,
    "requires_grad": _FREEZING,
    "training": "would not change its mode. Call model.train() or model.eval()",
}


def lift_model(model: Any, state: Any = None) -> "LiftedModel":
    """Makes a Module of a Flax NNX or an Equinox model, which is left as it is.

    The Module is called as the model is, and has its methods and attributes. Parameters are its
    trainable Variables. Statistics and random state are its others, and each call updates them.
    It also has `train()`, `eval()`, `vmap()` and `unwrap()`.

    Args:
        model: An `nnx.Module`, an `nnx.Rngs` or an `eqx.Module`.
        state: The `eqx.nn.State` that `make_with_state` gave. The Module passes it to each method
            that has a `state` parameter, and keeps the one that comes back.

    >>> import equinox, jax
    >>> model = at.lift_model(equinox.nn.Linear(2, 1, key=jax.random.key(0)))
    >>> with at.Tape() as tape:
    ...     y = model(at.asarray([3.0, 4.0]))
    >>> tape.gradient(y, model)["weight"].tolist()
    [[3.0, 4.0]]
    """
    if (library := library_of(model)) is None:
        raise InvalidArgumentError(
            f"lift_model needs a Flax NNX or an Equinox model, but got a {type(model).__name__}. "
            "Use at.lift for a JAX function, and nnx.bridge.ToNNX for a Linen module. Pass a model "
            "and its Equinox state as two arguments."
        )
    if state is not None:
        if not (isinstance(library, Equinox) and library.is_state(state)):
            raise InvalidArgumentError(
                f"lift_model's state is an Equinox model's eqx.nn.State, but it got a "
                f"{type(state).__name__} for a {type(model).__name__}. Leave it out."
            )
        try:
            model = library.with_state(model, state)
        except KeyError:
            raise InvalidArgumentError(
                f"This state is not that of this {type(model).__name__}. Pass the two that "
                "eqx.nn.make_with_state gave together."
            ) from None
    blueprint, arrays = take_apart(library, model)
    if len({leaf.path for leaf in blueprint.leaves}) < len(arrays):
        raise InvalidArgumentError(
            f"Two arrays of this {type(model).__name__} have the same path. Rename a key that has "
            "a dot in it."
        )
    variables = list(map(new_variable, blueprint.leaves, map(without_key, arrays)))
    return _module(Store(blueprint, variables), (), None)


class LiftedModel(Module, StandsForModel):
    """What `lift_model` returns, and each submodule of that."""

    _autotape_data = ("_store",)  # What a traced function's guard watches
    _store: Store
    _path: Path
    _batching: Batching | None

    def __init__(self, store: Store, path: Path, batching: Batching | None) -> None:
        vars(self).update(_store=store, _path=path, _batching=batching)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call("__call__", args, kwargs, self._batching)

    def train(self, /, *args: Any, **attributes: Any) -> Any:
        """Turns on dropout and the updates of statistics, in place. Returns this Module."""
        return self._switch("train", args, attributes)

    def eval(self, /, *args: Any, **attributes: Any) -> Any:
        """Turns off dropout, and uses the statistics as they are, in place. Returns this Module."""
        return self._switch("eval", args, attributes)

    def _has_users(self, method: str) -> bool:
        return hasattr(_method(type(self._template()), method), "__wrapped__")

    def _switch(self, mode: str, args: tuple, kwargs: dict[str, Any]) -> Any:
        if self._has_users(mode):  # It may do anything.
            result = self._call(mode, args, kwargs, self._batching if args else None)
            return self if result is None else result
        if args:
            raise InvalidArgumentError(f"{mode}() takes no flag. Call train() or eval().")
        self._call(switch, (mode, Fixed(kwargs)), {})
        return self

    def vmap(
        self, in_axes: Any = 0, out_axes: Any = 0, axis_name: Hashable = None
    ) -> "LiftedModel":
        """This model for batches, with the same Variables and the same mode.

        Its methods and submodules are mapped as by `jax.vmap`. A single random key is split among
        the elements. An `eqx.nn.State`, and any argument that is no array, is shared.

        Args:
            in_axes: An axis, None, or a nest of those that is a prefix of the positional arguments.
                Keyword arguments are mapped over axis 0.
            out_axes: Likewise for the result.
            axis_name: That of the model's `eqx.nn.BatchNorm` layers.
        """
        if self._batching is not None:
            raise InvalidArgumentError(
                "This model is already mapped by vmap(). For a further axis, use at.vmap(model)."
            )
        in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
        return _module(self._store, self._path, Batching(in_axes, out_axes, axis_name))

    def unwrap(self) -> Any:
        """A new model of the library's, with the present values, in the present mode.

        An Equinox model's state is then `eqx.nn.State(model)`.
        """
        self._template()
        model = self._store.build(self._path)
        return parts_by_path(self._store.blueprint.library, model)[self._path]

    def variables(self) -> dict[str, Variable]:
        """Every Variable by its path in the library's model, sorted. A shared one comes once."""
        self._template()
        return self._store.variables(self._path).copy()

    def trainable_variables(self) -> dict[str, Variable]:
        """Those of `variables()` whose `trainable` is true."""
        own = super().trainable_variables()
        if (path := self._store.computed_parameter(self._path)) is not None:
            raise FailedPreconditionError(
                f"Lifted code computed this model's parameter {path!r}, so that is a tensor, and "
                "would not be trained. Differentiate by the model that it came from, or give it "
                "Variables of its own with at.lift_model(model.unwrap())."
            )
        return own

    def _autotape_pass_to(self, function: Callable[..., Any], args: tuple, kwargs: dict) -> Any:
        return self._call(apply, (function, *args), kwargs)

    def _autotape_parts(self) -> Parts:
        own, store = self.variables(), self._store
        tied = {name: store.values[i] for name, i in store.blueprint.aliases(self._path).items()}
        return [*own.items(), *tied.items(), ("_structure", store.serial)]

    def _autotape_key(self) -> Hashable:
        return self._store.serial, *[v.trainable for v in self.variables().values()]

    def _template(self) -> Any:
        self._store.note_use()
        part = self._store.blueprint.parts.get(self._path)
        if part is None:
            raise FailedPreconditionError(
                f"The submodule at {'.'.join(self._path)} was removed from its model. Take it from "
                "the model again."
            )
        return part

    def _call(
        self,
        action: str | Callable[..., Any],
        args: tuple,
        kwargs: dict[str, Any],
        batching: Batching | None = None,
    ) -> Any:
        self._template()
        stores, used = [self._store], [Part(0, self._path)]
        borrowed: dict[int, Store] = {}

        def as_part(leaf: Any) -> Any:
            if isinstance(leaf, LiftedModel):
                leaf._template()
                if leaf._batching is not None and batching is None and not is_storing(action):
                    raise InvalidArgumentError(
                        "Lifted code gets the library's own model, which vmap() has not mapped. "
                        "Pass the model that vmap() was taken from, and map it there with jax.vmap."
                    )
                store, path = leaf._store, leaf._path
            elif _is_mutable_model(leaf):
                if id(leaf) not in borrowed:
                    borrowed[id(leaf)] = Borrowed(library_of(leaf), leaf)  # type: ignore[arg-type]
                store, path = borrowed[id(leaf)], ()
            else:
                return leaf
            if store not in stores:
                stores.append(store)
            used.append(Part(stores.index(store), path))
            return used[-1]

        if not _PLAIN_TYPES.issuperset(map(type, (*args, *kwargs.values()))):
            args, kwargs = jax.tree.map(as_part, (args, kwargs), is_leaf=_is_mutable_model)
        result = call(action, stores, used, batching, args, kwargs)
        if type(result) is Tensor:
            return result

        def as_module(leaf: Any) -> Any:
            if type(leaf) is not Part:
                return leaf
            return _module(stores[leaf.number], leaf.path, self._batching)

        return jax.tree.map(as_module, result)

    def __getattr__(self, name: str) -> Any:
        if name == "__jax_array__":  # Equinox asks each leaf for this before it saves or loads it.
            _refuse_foreign_use()
        if name.startswith(("__", "_autotape")) or "_store" not in vars(self):
            raise AttributeError(name)
        part = self._template()
        declared = inspect.getattr_static(type(part), name, None)
        if name not in vars(part):
            if isinstance(declared, property | functools.cached_property):
                return self._call(getattr, (name,), {})
            if callable(declared) and hasattr(declared, "__get__"):
                return types.MethodType(_method(type(part), name), self)
        return self._shown(getattr(part, name))

    def _shown(self, value: Any) -> Any:
        """An attribute of the template, with Variables for arrays and Modules for models."""
        store, blueprint = self._store, self._store.blueprint
        if type(value) is Slot:
            return store.values[value.number]
        if blueprint.library.is_box(value):
            return self._shown(value.get_raw_value())
        if id(value) in blueprint.paths:
            return _module(store, blueprint.paths[id(value)], self._batching)
        if id(value) in blueprint.constants:
            return value
        # The model would not see a change to a copy, so the copies cannot be changed.
        if type(value) in (list, tuple):
            return tuple(map(self._shown, value))
        if type(value) is dict:
            return types.MappingProxyType({key: self._shown(x) for key, x in value.items()})
        if jax.tree_util.treedef_is_leaf(jax.tree.structure(value)):
            return value
        return jax.tree.map(self._shown, value, is_leaf=lambda child: child is not value)

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse_if_frozen(name)
        if name in _IDLE_ATTRIBUTES and not hasattr(self._template(), name):
            raise InvalidArgumentError(f"Setting {name!r} on a model {_IDLE_ATTRIBUTES[name]}.")
        old = vars(self._template()).get(name)
        self._call(setattr, (name, self._in_place_of(old, value, f"model.{name}")), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        self._refuse_if_frozen(key)
        old = None
        with contextlib.suppress(LookupError, AttributeError):
            old = self._template()[key]
        new = self._in_place_of(old, value, f"model[{key!r}]")
        self._call(operator.setitem, (Fixed(key), new), {})

    def _in_place_of(self, old: Any, value: Any, label: str) -> Any:
        """`value` as the argument of a call that stores it in the model."""
        is_array = isinstance(old, Slot) or self._store.blueprint.library.is_box(old)
        leaves = jax.tree.leaves(value, _is_mutable_model)
        if is_array or any(isinstance(x, Operand) for x in leaves):
            raise InvalidArgumentError(
                f"In a lifted model, {label} cannot be replaced by, or as, a Variable. To set its "
                f"value, write {label}.assign(value). Add or tie arrays before at.lift_model."
            )
        if not any(isinstance(x, LiftedModel) or _is_mutable_model(x) for x in leaves):
            return Fixed(value)
        return jax.tree.map(
            lambda x: lift_model(x) if _is_mutable_model(x) else x, value, is_leaf=_is_mutable_model
        )

    def __delattr__(self, name: str) -> None:
        self._refuse_if_frozen(name)
        self._call(delattr, (name,), {})

    def _refuse_if_frozen(self, name: str) -> None:
        if not self._store.blueprint.library.is_mutable:
            raise InvalidArgumentError(
                f"An Equinox model is frozen, so {name!r} cannot be changed. Use train(), eval() "
                "or a Variable's assign(), or change model.unwrap() with eqx.tree_at and lift that."
            )

    def __getitem__(self, key: Any) -> Any:
        if type(key) in (int, str) and not self._has_users("__getitem__"):
            return self._shown(self._template()[key])  # The library's only look a part up.
        return self._call(operator.getitem, (Fixed(key),), {})

    def __iter__(self) -> Iterator[Any]:
        return iter(self._call(list, (), {}))

    def __len__(self) -> int:
        return len(self._template())

    def __bool__(self) -> bool:
        return bool(self._template())

    def __getstate__(self) -> tuple:
        return self._store, self._path, self._batching and tuple(self._batching)

    def __setstate__(self, state: tuple) -> None:
        store, path, batching = state
        LiftedModel.__init__(self, store, path, batching and Batching(*batching))

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._template())})

    def __repr__(self) -> str:
        mapped = "" if self._batching is None else ".vmap()"
        return f"lift_model({type(self._template()).__name__}){mapped}"


def _module(store: Store, path: Path, batching: Batching | None) -> LiftedModel:
    """One for each part, since a traced function knows the Modules that it gets by identity."""
    key = path, freeze_any(batching)
    if (known := store.modules.get(key)) is None:
        store.blueprint.library.fail_on(LiftedModel, _refuse_foreign_use)
        known = store.modules[key] = LiftedModel(store, path, batching)
    return known


def _refuse_foreign_use(*_: Any) -> NoReturn:
    """The function would find nothing to reseed, switch or save, and report no error."""
    raise InvalidArgumentError(
        "The functions of Flax, Equinox and JAX cannot see inside a lifted model. To run one on "
        "it, lift that too, as in at.lift(nnx.reseed)(model, dropout=1). To edit, nest or "
        "serialise the library's own model, take model.unwrap(), and lift the result again. For "
        "files, there are at.save and at.restore."
    )


def _is_mutable_model(item: Any) -> bool:
    return (library := library_of(item)) is not None and library.is_mutable


@memoized("methods of lifted classes", 1024)
def _method(cls: type, name: str) -> Callable[..., Any]:
    def method(self: LiftedModel, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(name, args, kwargs, self._batching)

    declared = getattr(cls, name, None)
    method.__name__, method.__doc__ = name, declared.__doc__
    if is_users(declared):  # A guard follows this to the globals that the method reads.
        method.__wrapped__ = declared  # type: ignore[attr-defined]
    return method
