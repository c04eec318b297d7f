"""Applies an optax transformation to Variables."""

import dataclasses
import functools
import operator
import pickle
from collections.abc import Callable
from typing import Any, Self

import jax

from autotape.debug.inspector import why_unconnected
from autotape.errors import InvalidArgumentError
from autotape.gradients.arguments import PLAIN_OBJECT_REMEDY, mirrored
from autotape.gradients.keys import key_kind, with_key, without_key
from autotape.gradients.lift import lift
from autotape.ir.settings import current_settings, wide_enough
from autotape.ir.surroundings import surroundings, users_code
from autotape.models.functional_call import kind_rank
from autotape.models.objective import traced_objective
from autotape.models.optimizer_rows import RowStep
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.module import Holder, Parts, with_modules_opened
from autotape.runtime.rows import can_keep_rows, row_log
from autotape.runtime.state import active_recorders, current_trace
from autotape.runtime.tensor import Tensor, spec_of, specs_of
from autotape.runtime.variable import Variable, assign_all, current_values, note_rewritten

_DERIVED = ("_step", "_row_steps", "_users_code", "_seen", "_slots")


class Optimizer(Holder):
    """Updates a nest of Variables with an optax `GradientTransformation`.

    The update is one op, so it joins the backward pass's program, traced or not.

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
        kinds = []

        def start(values: Any) -> Any:
            state = optax_transform.init(values)
            kinds.append(jax.tree.map(key_kind, state))
            return jax.tree.map(without_key, state)

        with wide_enough(specs_of(self._variables)):
            initial = lift(start)(self._structure.unflatten(current_values(self._variables)))
        self._key_kinds = kinds[0]
        self._state = jax.tree.map(lambda x: Variable(x, trainable=False), initial)
        self._slots = jax.tree.flatten(self._state)

    @functools.cached_property
    def _users_code(self) -> list[Any]:
        return users_code(self._transform)

    @functools.cached_property
    def _step(self) -> Callable[..., Any]:
        transform, key_kinds = self._transform, self._key_kinds

        def step(nests: _Nests, leaves: list[Any], extra: dict[str, Any]) -> list[Any]:
            count = nests.variables.num_leaves
            gradients, values = (
                nests.variables.unflatten(leaves[i : i + count]) for i in (0, count)
            )
            state = nests.state.unflatten(leaves[2 * count :])
            keyed = jax.tree.map(with_key, state, key_kinds)
            updates, keyed = transform.update(gradients, keyed, values, **extra)
            new_state = jax.tree.map(without_key, keyed)
            new = jax.tree.map(lambda x, update: x + update, values, updates), new_state
            return jax.tree.leaves(jax.tree.map_with_path(_in_dtype_of, new, (values, state)))

        return lift(step)

    @functools.cached_property
    def _row_steps(self) -> dict[Any, RowStep]:
        return {}

    def _autotape_parts(self) -> Parts:
        self._take_replaced_state()
        return [("state", self._state)]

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
        now, structure = jax.tree.flatten(with_modules_opened(self._modules))
        is_new = list(map(operator.is_not, now, self._variables))
        if any(is_new) and structure == self._structure:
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
        with wide_enough(specs_of(self._variables)):
            self._apply(gradients, extra)

    def _apply(self, gradients: Any, extra: dict[str, Any]) -> None:
        if self._modules is not None:
            self._refuse_replaced_variables()
        self._take_replaced_state()
        if (trace := current_trace()) is not None:
            trace.dependencies.add(_Settings(self._state, self._users_code))
        leaves = mirrored(self._structure, gradients, "Gradients must be a nest like the Variables")
        recorders, tables = active_recorders(), []
        for number, (variable, gradient) in enumerate(zip(self._variables, leaves, strict=True)):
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
        if self._users_code and (seen := surroundings(self._users_code)) != self._seen:
            self._seen = seen  # A schedule may read a rate that the training loop sets.
            vars(self).pop("_step", None)
            vars(self).pop("_row_steps", None)
        updated = [*self._variables, *self._slots[0]]
        nests = _Nests(self._structure, self._slots[1])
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
        if (step := self._row_steps.get(key := (specs, current_settings(), *tables))) is None:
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


class _Settings:
    """Makes a traced step stale when a part of the state, or what a schedule reads, is replaced."""

    def __init__(self, state: Any, code: list[Any]) -> None:
        self._state, self._code = state, code

    @property
    def _version(self) -> Any:
        return list(map(id, jax.tree.leaves(self._state))), self._code and surroundings(self._code)


class _Closures:
    """Copies an optax transformation, whose functions are closures that pickle cannot name."""

    def __init__(self, transform: Any) -> None:
        self._transform = transform

    def __deepcopy__(self, memo: dict) -> Any:
        return self._transform

    def __reduce__(self) -> tuple:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self._transform),)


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
