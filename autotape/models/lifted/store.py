"""The Variables of a lifted model, and a call that reads and updates them."""

import contextlib
import copy
import dataclasses
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from autotape.errors import (
    BadIndexError,
    FailedPreconditionError,
    InvalidArgumentError,
    UnimplementedError,
)
from autotape.gradients.keys import without_key
from autotape.ir.attributes import freeze_any
from autotape.ir.caches import Cache
from autotape.models.lifted.blueprint import Blueprint, Leaf, Path, take_apart, unpickled
from autotape.models.lifted.libraries import Library, Role
from autotape.models.lifted.program import Batching, Change, Fixed, Part, Program
from autotape.ops.elementwise.casts import astype
from autotape.ops.random.batched_keys import key_per_element, per_device
from autotape.ops.shaping.creation import zeros
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.mutable import Mutable
from autotape.runtime.state import current_trace, open_axes
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.variable import StateVariable, Variable, assign_all

_programs: Cache[Program] = Cache("methods of lifted models", 512)


class Store:
    """A blueprint with a Variable for each array. All the Modules of one model's parts share it.

    A model that a method computed has tensors, so that gradients pass through it.
    """

    # What a traced function's guard watches. It keeps a trace for each serial, so for each mode.
    _autotape_data = ("serial", "code")

    def __init__(self, blueprint: Blueprint, values: list[Any]) -> None:
        self.modules: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
        Store.adopt(self, blueprint, values)

    def __getstate__(self) -> tuple:
        return self.blueprint.pickled(), self.values

    def __setstate__(self, state: tuple) -> None:
        Store.__init__(self, unpickled(*state[0]), state[1])

    def __deepcopy__(self, memo: dict) -> "Store":
        return Store(*copy.deepcopy((self.blueprint, self.values), memo))

    def adopt(self, blueprint: Blueprint, values: list[Any]) -> None:
        self.blueprint, self.values = blueprint, values
        self.code = blueprint.code
        held = [x._identity if isinstance(x, Variable) else id(x) for x in values]
        self.serial = f"{blueprint.serial}:{hash(tuple(held))}"
        self._variables: dict[Path, dict[str, Variable]] = {}

    def variables(self, path: Path) -> dict[str, Variable]:
        if path not in self._variables:
            held = {name: self.values[i] for name, i in self.blueprint.contents(path).items()}
            self._variables[path] = {name: v for name, v in held.items() if isinstance(v, Variable)}
        return self._variables[path]

    def computed_parameter(self, path: Path) -> str | None:
        """The path of a parameter of this part that is a tensor, if it has one."""
        contents, variables = self.blueprint.contents(path), self.variables(path)
        for name, i in contents.items() if len(variables) < len(contents) else ():
            if name not in variables and self.blueprint.leaves[i].role is Role.PARAMETER:
                return name
        return None

    def note_use(self) -> None:
        """Tells a trace that it depends on the model, which its guard may not have found."""
        if (trace := current_trace()) is not None:
            trace.dependencies.add(_Unchanged(self, self.serial))

    def write(self, numbers: Sequence[int], values: Sequence[Tensor]) -> None:
        variables = [self.values[number] for number in numbers]
        if not all(isinstance(variable, Variable) for variable in variables):
            raise FailedPreconditionError(
                "A model that a method of another returned is changing an array that the method "
                "computed, which is no Variable. Make it an attribute of a lifted model."
            )
        assign_all(variables, values)
        for variable, value in zip(variables, values, strict=True):
            if spec_of(value).inexact:  # As in the libraries, gradients flow from call to call.
                variable._link_to(value)

    def build(self, path: Path = ()) -> Any:
        """The library's model, with the present values in the arrays of one part."""
        numbers = list(self.blueprint.contents(path).values())
        values = [to_tensor(self.values[number]) for number in numbers]
        # A copy, since the owner of a JAX array may donate it.
        arrays = [jax.numpy.array(value._alias().jax()) for value in values]
        return self.blueprint.build(
            dict(zip(numbers, map(self.blueprint.from_data, numbers, arrays), strict=True))
        )


class Borrowed(Store):
    """A Flax object among a call's arguments, such as an `nnx.Rngs`, which is updated in place."""

    def __init__(self, library: Library, model: Any) -> None:
        self._model = model
        blueprint, arrays = take_apart(library, model)
        super().__init__(blueprint, [to_tensor(without_key(x)) for x in arrays])

    def _refusal(self, change: str) -> Exception:
        return FailedPreconditionError(
            f"The call changes the {type(self._model).__name__} among its arguments {change}. Make "
            "it once with at.lift_model, as in rngs = at.lift_model(nnx.Rngs(0)), and pass that."
        )

    def adopt(self, blueprint: Blueprint, values: list[Any]) -> None:
        raise self._refusal("in more than the values of its arrays")

    def write(self, numbers: Sequence[int], values: Sequence[Tensor]) -> None:
        if current_trace() is not None:
            raise self._refusal("in traced code, whose Python runs only once")
        for number, value in zip(numbers, values, strict=True):
            self.values[number] = value
        self.blueprint.library.update(self._model, self.build())


@dataclasses.dataclass(frozen=True)
class _Unchanged:
    """Makes a trace stale unless it left the model as it found it, and the model is still so."""

    store: Store
    serial: str = dataclasses.field(compare=False)  # A trace's set keeps the first that it gets.

    @property
    def _version(self) -> Hashable:
        return self.store.serial == self.serial or object()


def new_variable(leaf: Leaf, value: Any) -> Variable:
    is_parameter = leaf.role is Role.PARAMETER
    is_state = not is_parameter and jax.numpy.issubdtype(leaf.dtype, np.inexact)
    return (StateVariable if is_state else Variable)(value, is_parameter, leaf.path)


def call(
    action: str | Callable[..., Any],
    stores: list[Store],
    used: list[Part],
    batching: Batching | None,
    args: tuple,
    kwargs: dict[str, Any],
) -> Any:
    """Runs a method as one op. Adds to `stores` the models that it returns anew.

    The arguments and the result have a `Part` for each model. The first of `used` is the owner.
    """
    blueprints = [store.blueprint for store in stores]
    key = action, batching and freeze_any(batching), *blueprints, *used
    program = _programs.get(key) or _programs.put(key, Program(action, blueprints, used, batching))
    data = [stores[number].values[i] for number, i in program.places]
    salt = _salt([*data, *jax.tree.leaves((args, kwargs))]) if program.has_keys else None
    (result, updates, changes), arguments = _run(program, data, salt, args, kwargs)
    updates = [x if type(x) is Tensor else to_tensor(x) for x in updates]
    if updates and spec_of(updates[0]).axes:
        leaves = [change.blueprint.leaves[i] for change in changes for i in change.written]
        updates = _without_axes(program, arguments, leaves, updates)
    _apply(stores, changes, updates)
    return result


def _run(program: Program, data: list[Any], salt: Any, *nests: Any) -> tuple[Any, tuple]:
    """A Python float is a run-time value, unless the method needs the number or may keep it."""
    if float not in map(type, jax.tree.leaves(nests)):
        return _explained(program, data, salt, *nests), (data, salt, *nests)
    if program.takes_floats_as_arrays:
        with contextlib.suppress(InvalidArgumentError, UnimplementedError):
            results = program.run(data, salt, *nests)
            if all(change.keeps_variables for change in results[2][: program.model_count]):
                return results, (data, salt, *nests)
    fixed = jax.tree.map(lambda x: Fixed(x) if type(x) is float else x, nests)
    results = _explained(program, data, salt, *fixed)
    program.takes_floats_as_arrays = False
    return results, (data, salt, *fixed)


def _explained(program: Program, *arguments: Any) -> Any:
    """An error in the model's code names the method, in place of an op with many operands."""
    try:
        return program.run(*arguments)
    except (InvalidArgumentError, UnimplementedError) as error:
        cause = error.__cause__
        if isinstance(cause, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            raise UnimplementedError(
                f"{program.name} needs the value of an array, but is traced, as by jax.jit. Use "
                "jnp.where in place of `if`, pass a Python int or bool, or call the method on "
                f"model.unwrap(). JAX says: {cause}"
            ) from cause
        if isinstance(cause, TypeError | ValueError | IndexError):
            kind = BadIndexError if isinstance(cause, IndexError) else InvalidArgumentError
            message = f"{program.name} cannot take these arguments: {cause}"
            if jax.sharding.get_abstract_mesh().explicit_axes:
                message += (
                    " A lifted model sees its arrays on automatic axes, not the explicit ones of "
                    "this mesh. Leave any `reshard` and `out_sharding` out of its methods."
                )
            raise kind(message) from cause
        raise


def _salt(operands: list[Any]) -> Tensor | None:
    """Differs between the elements and the devices that should each get their own draws."""
    parallel = [x for x in operands if isinstance(x, Operand) and spec_of(x).across is not None]
    if not (parallel or open_axes()):
        return None
    salt = per_device(lambda *_: key_per_element(zeros(2, np.uint32)))(*parallel)
    return salt if spec_of(salt).axes else None


def _without_axes(
    program: Program, arguments: tuple, leaves: list[Leaf], updates: list[Tensor]
) -> list[Tensor]:
    """Every output of an op has its inputs' hidden axes, even a count that is the same all over."""
    given = jax.tree.leaves(arguments)
    for axis in reversed(spec_of(updates[0]).axes):
        varies = [isinstance(x, Operand | Mutable) and axis in spec_of(x).axes for x in given]
        varying = program.find_varying(varies, *arguments)
        updates = [
            _shared(program, axis, *each) for each in zip(leaves, updates, varying, strict=True)
        ]
    return updates


def _shared(program: Program, axis: Any, leaf: Leaf, value: Tensor, varies: bool) -> Tensor:
    if not axis.across_devices:
        if varies:
            raise FailedPreconditionError(
                f"{program.name} gives {leaf.path!r} a different value for each element of a vmap "
                "batch. Call the model on the whole batch, or call its eval() first."
            )
        return axis.leave(value)[0]
    if not varies:
        return axis.device.all_gather(value[None])[0]
    if leaf.role is Role.STATISTIC:
        return astype(axis.device.all_mean(value), leaf.dtype)
    return value


def _apply(stores: list[Store], changes: list[Change], updates: list[Tensor]) -> None:
    before, supply = [store.values for store in stores], iter(updates)
    for number, change in enumerate(changes):
        written = {i: next(supply) for i in change.written}
        if not change.keeps_variables:
            is_new, values = number >= len(before), []
            for i, origin in enumerate(change.origins):
                leaf = change.blueprint.leaves[i]
                if origin is not None:
                    values.append(before[origin[0]][origin[1]])
                elif is_new and (spec_of(written[i]).inexact or current_trace() is not None):
                    values.append(written.pop(i))
                else:  # Its value is assigned below, so that a trace repeats that.
                    values.append(new_variable(leaf, zeros(leaf.shape, leaf.dtype)))
            if is_new:
                stores.append(Store(change.blueprint, values))
            else:
                stores[number].adopt(change.blueprint, values)
        if written:
            stores[number].write(list(written), list(written.values()))
