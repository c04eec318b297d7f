"""Maps op names to gradient-function factories."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from autotape.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from autotape.ir.caches import IdentityTable
from autotape.ir.op import Op
from autotape.ir.settings import MAX_CALLS
from autotape.runtime.trace_cache import Replay, TraceCache
from autotape.support.clock import tick
from autotape.support.location import user_location


@dataclasses.dataclass(frozen=True, eq=False)
class ForwardOperation:
    """What a factory is told of a recorded op.

    Args:
        op_name: The op's name in the registry.
        inputs, outputs: Its tensors.
        attrs: Its static attributes, by name.
        skip_input_indices: The inputs that the tape does not track; their gradients may be None.

    >>> x, y = at.asarray(2.0), at.asarray(3.0)
    >>> backward = at.default_registry.lookup(at.ForwardOperation("Mul", [x, y], [x * y]))
    >>> [g.item() for g in backward(at.asarray(1.0))]
    [3.0, 2.0]
    """

    op_name: str
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    skip_input_indices: Sequence[int] = ()


GradientFunction = Callable[..., Any]
Factory = Callable[[ForwardOperation], GradientFunction]


class _EveryIndex(frozenset[int]):
    def __contains__(self, index: object) -> bool:
        return True


EVERY_INDEX = _EveryIndex()  # The `none_indices` of an op with any number of outputs


class Entry(NamedTuple):
    factory: Factory
    none_indices: frozenset[int]
    location: str
    replaced_at: int = 0  # The clock's tick, if it took the place of another rule


def not_differentiable(op: ForwardOperation) -> GradientFunction:
    count = len(op.inputs)
    return lambda *gradients: (None,) * count


_alive: weakref.WeakSet[GradientRegistry] = weakref.WeakSet()


def has_a_rule_anywhere(op_name: str) -> bool:
    """Whether any tape could differentiate the op. A trace cannot know which will be around it."""
    entries = [registry._entries.get(op_name) for registry in list(_alive)]
    return any(entry is not None and entry.factory is not not_differentiable for entry in entries)


class GradientRegistry:
    """Gradient rules by op name.

    Args:
        parent: The registry that has the remaining rules. A child shadows it without changing it.

    >>> registry = at.GradientRegistry(parent=at.default_registry)
    >>> _ = registry.register("Relu", lambda op: lambda g: g)
    >>> at.grad(at.nn.relu, registry=registry)(-1.0)
    Tensor(1., shape=(), dtype=float32)
    """

    def __init__(self, parent: GradientRegistry | None = None) -> None:
        if parent is not None and not isinstance(parent, GradientRegistry):
            raise InvalidArgumentError(
                f"parent must be a GradientRegistry or None, not {parent!r}."
            )
        self._parent = parent
        self._entries: dict[str, Entry] = {}
        self._children: weakref.WeakSet[GradientRegistry] = weakref.WeakSet()
        # By call and tracked inputs. About half of all calls are a backward pass's, and need none.
        self._plans = IdentityTable[Any]("plans", MAX_CALLS // 2)
        # Kept here, since a cache of all registries' tangents would keep each registry alive
        self._tangents: TraceCache[Replay] = TraceCache("tangents", 4096)
        self._version = 0  # Traces that ran its rules are stale once this changes.
        if parent is not None:
            parent._children.add(self)
        _alive.add(self)

    def register(
        self,
        op_name: str,
        factory: Factory | None = None,
        *,
        none_indices: Iterable[int] = (),
        override: bool = False,
    ) -> Any:
        """Registers `factory(forward_op) -> gradient_function`. Without `factory`, a decorator.

        The gradient function takes one gradient per output and returns one per input. An output
        that got no gradient is passed as zeros, or as None if its index is in `none_indices`.
        """
        if not isinstance(op_name, str) or not op_name:
            raise InvalidArgumentError(
                f'An op\'s name must be a string, not {op_name!r}. Write register("Name").'
            )
        indices = none_indices if isinstance(none_indices, frozenset) else frozenset(none_indices)
        if not all(isinstance(index, int) and index >= 0 for index in indices):
            raise InvalidArgumentError(
                f"none_indices of {op_name} must be output positions from 0, not {set(indices)}."
            )
        if factory is None:
            return lambda f: self.register(op_name, f, none_indices=indices, override=override)
        if not callable(factory):
            raise InvalidArgumentError(
                f"The factory for {op_name} must be a function of the forward op, not {factory!r}."
            )
        if op_name in self._entries and not override:
            raise AlreadyExistsError(
                f"A gradient for op {op_name} was already registered at "
                f"{self._entries[op_name].location}. Pass override=True to replace it, or shadow "
                "it in GradientRegistry(parent=...)."
            )
        location = getattr(factory, "declared_at", None) or user_location()
        self._entries[op_name] = Entry(factory, indices, location, tick() if op_name in self else 0)
        self._forget_plans()
        return factory

    def register_not_differentiable(self, op_name: str, *, override: bool = False) -> None:
        """Declares that an op passes no gradient to its inputs."""
        self.register(op_name, not_differentiable, override=override)

    def lookup(self, forward_op: ForwardOperation) -> GradientFunction:
        """Runs the op's factory, and returns its gradient function."""
        entry = self._entry(forward_op.op_name)
        if entry is None:
            raise missing_rule(forward_op.op_name)
        return entry.factory(forward_op)

    def _entry(self, op_name: str) -> Entry | None:
        registry: GradientRegistry | None = self
        while registry is not None and op_name not in registry._entries:
            registry = registry._parent
        return None if registry is None else registry._entries[op_name]

    def _entry_for(self, op: Op) -> Entry | None:
        return self._entry(op.name)

    @functools.cached_property
    def _for_transposing(self) -> GradientRegistry:
        return _Transposing(self)

    def _forget_plans(self) -> None:
        self._version += 1
        self._plans.clear()
        for child in list(self._children):
            child._forget_plans()

    def __reduce__(self) -> Any:
        if self is default_registry:
            return "default_registry"
        entries = {name: entry._replace(replaced_at=0) for name, entry in self._entries.items()}
        return type(self), (self._parent,), {"_entries": entries}

    def __contains__(self, op_name: object) -> bool:
        return isinstance(op_name, str) and self._entry(op_name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*(self._parent or ()), *self._entries]))


# The rule that each built-in op was declared with, whatever has replaced it since
declared_entries: dict[Op, Entry] = {}


class _Transposing(GradientRegistry):
    """Differentiates the ops that a rule applies to its gradient, to get the rule's transpose.

    That takes their true derivatives: a replaced rule of Mul must not change the tangent of Sin.
    """

    def _entry_for(self, op: Op) -> Entry | None:
        return declared_entries.get(op) or super()._entry_for(op)


def missing_rule(op_name: str) -> Exception:
    return NotFoundError(
        f"No gradient defined for op: {op_name}. Register one with "
        f'default_registry.register("{op_name}"), or declare that it has none with '
        f'register_not_differentiable("{op_name}").'
    )


default_registry = GradientRegistry()


def checked_registry(registry: Any) -> GradientRegistry:
    """A user's `registry=` argument."""
    if registry is not None and not isinstance(registry, GradientRegistry):
        raise InvalidArgumentError(f"registry must be a GradientRegistry, not {registry!r}.")
    return default_registry if registry is None else registry
