"""Traces a Python function once for each signature, and runs it as one compiled program."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.ir.attributes import freeze_any
from autotape.runtime.convert import DATA_TYPES
from autotape.runtime.dispatch import Now, to_tensor
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, spec_of
from autotape.runtime.trace_cache import TraceCache, Traced
from autotape.runtime.variable import Variable
from autotape.support.portable import Portable
from autotape.transforms.inspection import TracedProgram, inspect_function
from autotape.transforms.nests import Template, flatten_in_order
from autotape.transforms.open_trace import OpenTrace
from autotape.transforms.retracing import Retracing
from autotape.transforms.subgraph import Subgraph

MAX_TRACES = 64


class _Static:
    """Hides an argument from flattening."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Traced(Traced):
    """One trace, and what must not have changed for it to be reused."""

    successor: "_Traced | None" = None  # For later calls, if this one created Variables
    changed_arguments = False  # If so, the key that was made of them no longer describes them.

    def __init__(
        self,
        f: Callable[..., Any],
        name: str,
        leaves: list[Any],
        structure: Any,
        arguments: Sequence[Tensor],
    ) -> None:
        """`arguments` become parameters; any other tensor among the leaves is captured."""
        trace = OpenTrace(f"the traced function {name}")
        parameters = {id(x): trace.parameter(x) for x in arguments}
        leaves = [parameters.get(id(x), x) for x in leaves]
        given = list(parameters.values())
        self._template = Template()
        self._body = Subgraph(
            "Function",
            trace,
            given,
            lambda _: self._template.extract(_call(f, leaves, structure), given),
            Now.AS_A_LOG,
        )
        self.captured = frozenset(map(id, self._body.captures))
        self.created_variables = trace.created_variables
        super().__init__(trace.dependencies)
        self._variables = [
            (use.variable, spec_of(use.initial), use.variable.trainable) for use in self._body.uses
        ]

    def compile_if_it_has_state(self) -> None:
        """A run that is resumed from saved Variables must round as the whole run would have.

        So what a step computes may not depend on how often it was called before.
        """
        if self._body.assigned:
            self._body.now = Now.COMPILED

    def is_current(self) -> bool:
        for variable, spec, trainable in self._variables:
            if spec_of(variable) is not spec or variable.trainable != trainable:
                return False
        return super().is_current()

    def for_later_calls(self) -> "_Traced | None":
        return None if self.changed_arguments else self.successor or self

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        return self._template.fill(self._body(tensors), tensors)


def _call(f: Callable[..., Any], leaves: list[Any], structure: Any) -> Any:
    args, kwargs = structure.unflatten([x.value if type(x) is _Static else x for x in leaves])
    return f(*args, **kwargs)


class Function(Portable):
    """What `function` returns."""

    def __init__(self, f: Callable[..., Any], static_argnames: frozenset[str]) -> None:
        super().__init__(f, functools.partial(function, f, static_argnames=static_argnames))
        self._f = f
        self._name: str = getattr(f, "__name__", type(f).__name__)
        self._static_names = static_argnames
        parameters = inspect.signature(f).parameters
        self._positional = [
            name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD
        ]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        if not takes_any and not static_argnames <= parameters.keys():
            raise InvalidArgumentError(
                f"static_argnames has {sorted(static_argnames - parameters.keys())}, but "
                f"{self._name} takes {list(parameters)}. Name only its parameters."
            )
        self._traces: TraceCache[_Traced] = TraceCache("traced functions", MAX_TRACES)
        self._retracing = Retracing(self._name, self._positional)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """As a method, each instance has traces of its own, which die with it."""
        if instance is None:
            return self
        if not hasattr(instance, "__dict__"):
            return functools.partial(self, instance)
        methods = vars(instance).setdefault("_autotape_methods", _Methods())
        if self not in methods or methods[self]._f.__self__ is not instance:
            methods[self] = Function(self._f.__get__(instance, owner), self._static_names)
        return methods[self]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = self._flatten(args, kwargs)
        tensors, signature = [], []
        for position, leaf in enumerate(leaves):
            if type(leaf) is not Tensor and isinstance(leaf, DATA_TYPES):
                leaf = leaves[position] = to_tensor(leaf)
            if type(leaf) is Tensor:
                tensors.append(leaf)
                signature.append(spec_of(leaf))
            else:
                signature.append(_static_key(leaf))
        if current_trace() is not None:
            return _call(self._f, leaves, structure)
        key = (structure, *signature)

        # A tape inside tells tensors by identity, so which of them are the same is part of the key.
        identities = set(map(id, tensors))
        if len(identities) != len(tensors):
            first = {id(x): x for x in tensors}
            places = {identity: place for place, identity in enumerate(first)}
            key = (key, "repeated", *(places[id(x)] for x in tensors))
            tensors = list(first.values())
        while True:
            trace = functools.partial(self._new_trace, signature, leaves, structure, tensors)
            traced = self._traces.get(key, trace)
            captured = traced.captured
            if identities.isdisjoint(captured):
                return traced(tensors)
            key = (key, "captured", *(id(x) in captured and freeze_any(x) for x in tensors))
            tensors = [x for x in tensors if id(x) not in captured]
            identities -= captured

    def _new_trace(
        self, signature: list[Any], leaves: list[Any], structure: Any, arguments: Sequence[Tensor]
    ) -> _Traced:
        self._retracing.note(structure.tree.unflatten(range(len(leaves))), signature)
        traced = _Traced(self._f, self._name, leaves, structure, arguments)
        if traced.created_variables:  # The first call may create them, and it alone.
            traced.successor = _Traced(self._f, self._name, leaves, structure, arguments)
            if traced.successor.created_variables:
                raise FailedPreconditionError(
                    f"{self._name} creates a Variable or a random generator on every call, but a "
                    "traced function's Python code runs only once. Create it outside, or only on "
                    "the first call."
                )
        if not self._retracing.is_repeated:
            for each in {traced, traced.successor or traced}:
                each.compile_if_it_has_state()
        traced.changed_arguments = any(
            type(leaf) is not Tensor and _static_key(leaf) != key
            for leaf, key in zip(leaves, signature, strict=True)
        )
        return traced

    def trace(self, *args: Any, **kwargs: Any) -> TracedProgram:
        """The program for arguments given as `TensorSpec`s or as values, without running it."""
        leaves, structure = self._flatten(args, kwargs)
        leaves = [to_tensor(x) if isinstance(x, DATA_TYPES) else x for x in leaves]
        return inspect_function(self._name, lambda xs: _call(self._f, xs, structure), leaves)

    def _flatten(self, args: tuple, kwargs: dict[str, Any]) -> tuple[list[Any], Any]:
        if self._static_names:
            static = {i for i, name in enumerate(self._positional) if name in self._static_names}
            args = tuple(_Static(x) if i in static else x for i, x in enumerate(args))
            kwargs = {k: _Static(x) if k in self._static_names else x for k, x in kwargs.items()}
        return flatten_in_order((args, kwargs))


class _Methods(dict[Function, Any]):
    """An instance's traced methods. A copy of the instance has its own Variables, so gets none."""

    def __reduce__(self) -> tuple:
        return dict, ()


def _static_key(leaf: Any) -> Any:
    if isinstance(leaf, Variable):
        return Variable, leaf._identity
    if type(leaf) is not _Static:
        return freeze_any(leaf)
    if isinstance(leaf.value, Tensor):
        raise InvalidArgumentError("A tensor cannot be static. Leave it out of static_argnames.")
    return freeze_any(leaf.value)


def function(f: Callable[..., Any] | None = None, *, static_argnames: Iterable[str] = ()) -> Any:
    """Decorates `f`: its Python code runs once for each signature, and its ops as one program.

    Tensors, arrays and Python floats are run-time values; everything else, and the arguments in
    `static_argnames`, is static. Variables are read and assigned afresh on every call.
    """
    names = frozenset([static_argnames] if isinstance(static_argnames, str) else static_argnames)
    if f is None:
        return functools.partial(function, static_argnames=names)
    if not callable(f):
        raise InvalidArgumentError(f"function needs something to call, but got {f!r}.")
    return Function(f, names)
