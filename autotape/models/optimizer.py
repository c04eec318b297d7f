"""Applies an optax transformation to Variables."""

import dataclasses
import functools
import operator
import pickle
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax

from autotape.debug.inspector import why_unconnected
from autotape.errors import AutotapeError, InvalidArgumentError
from autotape.gradients.arguments import PLAIN_OBJECT_REMEDY, mirrored
from autotape.gradients.keys import key_kind, with_key, without_key
from autotape.gradients.lift import lift
from autotape.ir.settings import current_settings, wide_enough
from autotape.ir.surroundings import surroundings, users_code
from autotape.models.functional_call import kind_rank
from autotape.models.objective import Objective, traced_objective
from autotape.models.optimizer_rows import RowStep
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.module import Holder, Parts, is_module, with_modules_opened
from autotape.runtime.rows import can_keep_rows, row_log
from autotape.runtime.state import active_recorders, current_trace
from autotape.runtime.tensor import Tensor, spec_of, specs_of
from autotape.runtime.variable import Variable, assign_all, current_values, note_rewritten

_DERIVED = ("_step", "_row_steps", "_users_code", "_seen", "_slots")
_LIKE = "Gradients must be a nest like the Variables"
_INJECT = (
    "An optax transformation cannot read a Variable. For a rate that changes, use "
    "optax.inject_hyperparams, and call optimizer.state.hyperparams[name].assign(value)."
)


class Optimizer(Holder):
    """Updates a nest of Variables with an optax `GradientTransformation`.

    The update is one op, so it joins the backward pass's program, traced or not.

    Setting a Variable's `trainable` to False freezes it: it needs no gradient and does not move,
    and the transformation sees a gradient of 0. Setting it to True trains it from the next step on.

    Args:
        optax_transform: Such as `optax.adam(1e-3)`.
        variables: The nest of Variables to update.

    >>> import optax
    >>> w = at.Variable(1.0)
    >>> optimizer = at.Optimizer(optax.sgd(0.25), w)
    >>> optimizer.apply(at.grad(at.square)(w))
    >>> w.item()
    0.5
    """

    _structure: Any
    _slots: tuple[list[Variable], Any]  # The state, flattened, before the user replaced any of it
    _modules: Any = None  # The nest as it was given, if it had Modules
    _key_kinds: Any  # A tensor cannot hold a JAX random key, so the state keeps its data.
    _seen: Any = None  # The surroundings of the user's functions in it, when `_step` was traced
    # For each leaf of `_modules`, the Variables by path that have no state, since they were frozen
    _waiting: Sequence[dict[str, Variable]] = ()
    # The numbers of the Variables that were listed though not trainable, for a tape to `watch`
    _watched: frozenset[int] = frozenset()

    def __init__(self, optax_transform: Any, variables: Any) -> None:
        if not all(callable(getattr(optax_transform, name, None)) for name in ("init", "update")):
            raise InvalidArgumentError(
                f"Optimizer needs an optax transformation, such as optax.adam(1e-3), but got "
                f"{optax_transform!r}."
            )
        if (opened := with_modules_opened(variables)) is not variables:
            self._modules, variables = variables, opened
        self._variables, self._structure = jax.tree.flatten(variables)
        if not all(isinstance(v, Variable) and spec_of(v).inexact for v in self._variables):
            raise InvalidArgumentError(
                "Optimizer updates float or complex Variables, and no others. "
                + PLAIN_OBJECT_REMEDY
            )
        if len({variable._identity for variable in self._variables}) != len(self._variables):
            raise InvalidArgumentError("A Variable is listed twice. List a shared one once.")

        self._transform = optax_transform
        self._state, self._key_kinds = _new_state(optax_transform, variables)
        self._slots = jax.tree.flatten(self._state)
        self._watched = frozenset(i for i, v in enumerate(self._variables) if not v.trainable)
        self._waiting = _frozen_in(self._modules)

    @functools.cached_property
    def _users_code(self) -> list[Any]:
        return users_code(self._transform)

    @functools.cached_property
    def _step(self) -> Callable[..., Any]:
        transform, key_kinds = self._transform, self._key_kinds

        def step(nests: _Nests, leaves: list[Any], extra: dict[str, Any]) -> list[Any]:
            count = nests.variables.num_leaves
            frozen = {number: leaves[count + number] for number in nests.frozen}
            zeros = jax.tree.map(jax.numpy.zeros_like, frozen)
            gradients, values = (
                nests.variables.unflatten(leaves[i : i + count]) for i in (0, count)
            )
            if frozen:
                gradients, extra = _with_leaves(gradients, zeros), dict(extra)
                if "grad" in extra:
                    extra["grad"] = _with_leaves(extra["grad"], zeros)
                if isinstance(objective := extra.get("value_fn"), Objective):
                    extra["value_fn"] = dataclasses.replace(objective, frozen=frozen)
            state = nests.state.unflatten(leaves[2 * count :])
            keyed = jax.tree.map(with_key, state, key_kinds)
            try:
                updates, keyed = transform.update(gradients, keyed, values, **extra)
                moved = jax.tree.map(
                    lambda x, change: jax.numpy.asarray(x + change), values, updates
                )
            except AutotapeError as error:
                error.add_note(_INJECT)
                raise
            new_state = jax.tree.map(without_key, keyed)
            new = _with_leaves(moved, frozen), new_state
            return jax.tree.leaves(jax.tree.map_with_path(_in_dtype_of, new, (values, state)))

        return lift(step)

    @functools.cached_property
    def _row_steps(self) -> dict[Any, RowStep]:
        return {}

    def _autotape_parts(self) -> Parts:
        self._take_replaced_state()
        self._admit_unfrozen()
        return [("state", self._state)]

    def _admit_unfrozen(self) -> None:
        """Gives state to the Modules' Variables that are trainable for the first time."""
        if not any([v.trainable for part in self._waiting for v in part.values()]):
            return
        outer: Any = jax.tree.structure(self._modules)
        parts = outer.flatten_up_to(self._structure.unflatten(self._variables))
        for number, waiting in enumerate(self._waiting):
            if unfrozen := {path: v for path, v in waiting.items() if v.trainable}:
                parts[number] = parts[number] | unfrozen
        nest = outer.unflatten(parts)
        try:
            state, key_kinds = _new_state(self._transform, nest)
            state = _continuing(state, self._state)
        except (LookupError, TypeError, ValueError) as error:
            raise InvalidArgumentError(
                "A Variable that was frozen when this Optimizer was made is now trainable, but the "
                f"transformation's state cannot be extended to it ({error}). Freeze it only after "
                "making the Optimizer, or make a new one."
            ) from error
        watched = {id(self._variables[number]) for number in self._watched}
        self._variables, self._structure = jax.tree.flatten(nest)
        self._watched = frozenset(i for i, v in enumerate(self._variables) if id(v) in watched)
        self._waiting = [{k: v for k, v in x.items() if not v.trainable} for x in self._waiting]
        self._state, self._key_kinds, self._slots = state, key_kinds, jax.tree.flatten(state)
        self._forget_steps()

    def _forget_steps(self) -> None:
        vars(self).pop("_step", None)
        vars(self).pop("_row_steps", None)

    def _frozen(self, gradients: list[Any]) -> tuple[int, ...]:
        """The numbers of the Variables that this step leaves as they are."""
        idle = [number for number, v in enumerate(self._variables) if not v.trainable]
        if self._watched:  # One that has been trainable since is like any other.
            self._watched = self._watched.intersection(idle)
        return tuple([i for i in idle if i not in self._watched or gradients[i] is None])

    def _gradient_leaves(self, gradients: Any) -> list[Any]:
        """One for each Variable. A dict by path, as for a Module, lacks the frozen ones."""

        def is_by_path(part: Any) -> bool:
            return isinstance(part, dict) and all(isinstance(v, Variable) for v in part.values())

        def completed(own: Any, given: Any) -> Any:
            if not (isinstance(own, dict) and isinstance(given, dict)):
                return given
            return {path: None for path, v in own.items() if not v.trainable} | given

        if not all([variable.trainable for variable in self._variables]):
            nest = self._structure.unflatten(self._variables)
            parts, outer = jax.tree.flatten(nest, is_by_path)
            given = mirrored(outer, gradients, _LIKE)
            gradients = jax.tree.unflatten(outer, map(completed, parts, given))
        return mirrored(self._structure, gradients, _LIKE)

    def _take_replaced_state(self) -> None:
        """Turns optax's `state.hyperparams[name] = value` into an assignment to that Variable."""
        (variables, structure), (leaves, now) = self._slots, jax.tree.flatten(self._state)
        if now == structure and all(map(operator.is_, leaves, variables)):
            return
        leaves = mirrored(structure, self._state, "optimizer.state must keep its structure")
        paths = [path for path, _ in jax.tree.leaves_with_path(structure.unflatten(variables))]
        for number, (path, value) in enumerate(zip(paths, leaves, strict=True)):
            if isinstance(value, Variable):
                variables[number] = value
                continue
            if current_trace() is not None:
                place = f"optimizer.state{jax.tree_util.keystr(path)}"
                raise InvalidArgumentError(
                    f"{place} was replaced by a value, which a traced step would keep for good. "
                    f"Write {place}.assign(value) instead."
                )
            _put(self._state, path, variables[number].assign(value))

    def _refuse_replaced_variables(self) -> None:
        """The gradient of a Module's new Variable would go to the old one of the same path."""
        nest = with_modules_opened(self._modules)
        now, structure = jax.tree.flatten(nest)
        if structure != self._structure:  # Some are frozen.
            by_path = dict(jax.tree.leaves_with_path(nest))
            own = jax.tree.leaves_with_path(self._structure.unflatten(self._variables))
            now = [by_path.get(path, variable) for path, variable in own]
        if any(is_new := list(map(operator.is_not, now, self._variables))):
            raise InvalidArgumentError(
                f"{self._place(is_new.index(True))} was replaced after this Optimizer was made. "
                "Assign to the old Variable, or make a new Optimizer."
            )

    def _place(self, number: int) -> str:
        paths = jax.tree.leaves_with_path(self._structure.unflatten(self._variables))
        return f"variables{jax.tree_util.keystr(paths[number][0])}"

    def __getstate__(self) -> dict[str, Any]:
        self._take_replaced_state()
        state = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        return state | {"_transform": _Closures(self._transform)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._slots = jax.tree.flatten(self._state)

    def __copy__(self) -> Self:
        copied = type(self).__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    @property
    def state(self) -> Any:
        """The transformation's state, as its nest of Variables. Set it to a like nest of values."""
        return self._state

    @state.setter
    def state(self, values: Any) -> None:
        self._take_replaced_state()
        variables, structure = self._slots
        leaves = mirrored(structure, values, "The state must be a nest like optimizer.state")
        assign_all(variables, leaves)

    def apply(self, gradients: Any, **extra: Any) -> None:
        """Takes one step, given a nest of gradients like the Variables.

        Keyword arguments go to the transformation's `update`. A line search's `value_fn` may be
        written in autotape's ops or in JAX's. It gets a Module wherever the Optimizer did.
        """
        self._take_replaced_state()
        self._admit_unfrozen()
        with wide_enough(specs_of(self._variables)):
            self._apply(gradients, extra)

    def _apply(self, gradients: Any, extra: dict[str, Any]) -> None:
        if self._modules is not None:
            self._refuse_replaced_variables()
        if (trace := current_trace()) is not None:
            trace.dependencies.add(_Settings(self))
        leaves = self._gradient_leaves(gradients)
        recorders, tables, frozen = active_recorders(), [], self._frozen(leaves)
        # The step puts zeros in place of these, so any tensor of the right spec will do.
        unused = dict(
            zip(frozen, current_values([self._variables[i] for i in frozen]), strict=True)
        )
        for number, (variable, gradient) in enumerate(zip(self._variables, leaves, strict=True)):
            if number in unused:
                leaves[number] = unused[number]
                continue
            gradient = None if gradient is None else to_tensor(gradient)
            if gradient is None or spec_of(gradient).shape != spec_of(variable).shape:
                raise _bad_gradient(
                    f"{variable._label()} ({self._place(number)})", variable, gradient
                )
            for recorder in recorders:
                recorder.note_assign(variable, gradient)
            if (log := row_log(gradient)) and log.spec is spec_of(variable) and can_keep_rows():
                tables.append(number)
                leaves[number] = gradient
            else:
                leaves[number] = gradient._alias()
        if frozen and "grad" in extra:  # A line search's copy of the gradients
            given = self._gradient_leaves(extra["grad"])
            extra["grad"] = self._structure.unflatten(unused.get(i, x) for i, x in enumerate(given))
        if self._users_code and (seen := surroundings(self._users_code)) != self._seen:
            self._seen = seen  # A schedule may read a rate that the training loop sets.
            self._forget_steps()
        updated = [*self._variables, *self._slots[0]]
        nests = _Nests(self._structure, self._slots[1], frozen)
        if not (tables and not extra and self._apply_to_rows(nests, leaves, updated, tables)):
            self._apply_to_all(nests, leaves, updated, extra)
        for step in self._row_steps.values():
            for number in step.refused:
                note_rewritten(self._variables[number])

    def _apply_to_all(
        self, nests: "_Nests", leaves: list[Tensor], updated: list[Variable], extra: dict[str, Any]
    ) -> None:
        current = current_values(updated)
        if callable(value_fn := extra.get("value_fn")):
            values = self._structure.unflatten(current[: len(leaves)])
            extra["value_fn"] = traced_objective(
                value_fn, values, extra, self._variables, self._modules
            )
        step = self._step
        if any(callable(given) and name != "value_fn" for name, given in extra.items()):
            step = lift(step.__wrapped__)  # type: ignore[attr-defined]  # It may read new data.
        assign_all(updated, step(nests, leaves + current, extra))

    def _apply_to_rows(
        self, nests: "_Nests", gradients: list[Tensor], updated: list[Variable], tables: list[int]
    ) -> bool:
        """`tables` numbers the gradients that are kept as rows. False if it has changed nothing."""
        specs = specs_of([*gradients, *updated])
        key = specs, current_settings(), nests.frozen, *tables
        if (step := self._row_steps.get(key)) is None:
            if any([spec.axes or spec.device for spec in specs]):
                return False
            whole = functools.partial(self._step, nests, extra={})
            step = self._row_steps[key] = RowStep(whole, specs, tables, len(gradients))
        return step.apply(gradients, updated)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Nests:
    """The step takes flat lists, since building and flattening nests would double its cost."""

    variables: Any
    state: Any
    frozen: tuple[int, ...]


class _Settings:
    """Makes a traced step stale when a part of the state, or what a schedule reads, is replaced."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._state, self._code = optimizer.state, optimizer._users_code
        self._waiting = [v for part in optimizer._waiting for v in part.values()]

    @property
    def _version(self) -> Any:
        return (
            list(map(id, jax.tree.leaves(self._state))),
            self._code and surroundings(self._code),
            [variable.trainable for variable in self._waiting],
        )


class _Closures:
    """Copies an optax transformation, whose functions are closures that pickle cannot name."""

    def __init__(self, transform: Any) -> None:
        self._transform = transform

    def __deepcopy__(self, memo: dict) -> Any:
        return self._transform

    def __reduce__(self) -> tuple:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self._transform),)


def _new_state(transform: Any, variables: Any) -> tuple[Any, Any]:
    """The transformation's first state as Variables, and which of them are random keys."""
    leaves, structure = jax.tree.flatten(variables)
    kinds = []

    def start(values: Any) -> Any:
        state = transform.init(values)
        kinds.append(jax.tree.map(key_kind, state))
        return jax.tree.map(without_key, state)

    with wide_enough(specs_of(leaves)):
        initial = lift(start)(jax.tree.unflatten(structure, current_values(leaves)))
    return jax.tree.map(lambda x: Variable(x, trainable=False), initial), kinds[0]


def _continuing(new: Any, old: Any) -> Any:
    """The state `new`, with the Variables of `old` at their paths."""
    kept, fresh = (dict(jax.tree.leaves_with_path(state)) for state in (old, new))
    for path, variable in kept.items():
        if path not in fresh or fresh[path].shape != variable.shape:
            raise ValueError(f"state{jax.tree_util.keystr(path)} would change its shape")
    return jax.tree.map_with_path(kept.get, new)


def _frozen_in(nest: Any) -> list[dict[str, Variable]]:
    """For each leaf, a Module's frozen Variables by path. A shared one goes to the first."""
    leaves = jax.tree.leaves(nest)
    seen, parts = set(map(id, leaves)), []
    for leaf in leaves:
        held = leaf.variables() if is_module(leaf) else {}
        frozen = {path: v for path, v in held.items() if spec_of(v).inexact and not v.trainable}
        parts.append({path: v for path, v in frozen.items() if id(v) not in seen})
        seen.update(map(id, frozen.values()))
    return parts


def _with_leaves(nest: Any, by_number: dict[int, Any]) -> Any:
    leaves, structure = jax.tree.flatten(nest)
    return jax.tree.unflatten(structure, [by_number.get(i, x) for i, x in enumerate(leaves)])


def _in_dtype_of(path: tuple, new: Any, old: Any) -> Any:
    """A Variable keeps its dtype. That may round a value, but must not drop a part of it."""
    if isinstance(new, jax.core.Tracer) and new.dtype == old.dtype and not new.weak_type:
        return new
    if kind_rank(dtype := jax.numpy.result_type(new)) > kind_rank(old.dtype):
        is_state, place = path[0].idx, jax.tree_util.keystr(path[1:])
        raise InvalidArgumentError(
            f"{'optimizer.state' if is_state else 'variables'}{place} has the dtype {old.dtype}, "
            f"which cannot hold the {dtype} value that the transformation gives it. Start it in "
            "that dtype: in `init`, write 0.0 or jnp.zeros_like(params) in place of 0."
        )
    return jax.numpy.asarray(new, old.dtype)


def _put(nest: Any, path: tuple, value: Any) -> None:
    """In place, since the user may keep a part of the nest."""
    key, *rest = path
    if isinstance(key, jax.tree_util.GetAttrKey):
        name, get, put = key.name, getattr, setattr
    else:
        name = key.idx if isinstance(key, jax.tree_util.SequenceKey) else key.key
        get, put = operator.getitem, operator.setitem  # type: ignore[assignment]
    if rest:
        _put(get(nest, name), tuple(rest), value)
    else:
        put(nest, name, value)


def _bad_gradient(label: str, variable: Variable, gradient: Tensor | None) -> Exception:
    if gradient is not None:
        return InvalidArgumentError(
            f"{label} has shape {variable.shape}, but its gradient has shape {gradient.shape}. "
            "Pass the gradients in the order of the Variables."
        )
    why = why_unconnected(variable)
    return InvalidArgumentError(
        f"The gradient of {label} is None, so the loss does not depend on it. Leave it out of the "
        'optimizer, or pass unconnected_gradients="zero" if that is meant.'
        + (f"\nFrom the last tape that gave None for it:\n{why}" if why else "")
    )
