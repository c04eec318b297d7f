"""Traces a Python function once for each signature, and runs it as one compiled program."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autotape.backends.policy import gains_much
from autotape.errors import FailedPreconditionError, InvalidArgumentError
from autotape.gradients.keys import key_kind
from autotape.gradients.traced_key import as_nest
from autotape.ir.attributes import freeze_any
from autotape.ir.surroundings import Guard
from autotape.runtime.convert import is_labelled
from autotape.runtime.dispatch import Now, to_tensor
from autotape.runtime.module import ModuleBase
from autotape.runtime.mutable import Mutable, lowered
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, spec_of
from autotape.runtime.trace_cache import TraceCache, Traced
from autotape.runtime.user_op import classes_in, is_data
from autotape.runtime.variable import Variable
from autotape.support.portable import Portable
from autotape.transforms.array_calls import HOST_DATA, OuterWrites, as_argument, write_back
from autotape.transforms.holdings import module_key
from autotape.transforms.nests import Template, flatten_in_order
from autotape.transforms.tracing.inspection import TracedProgram, inspect_function
from autotape.transforms.tracing.open_trace import OpenTrace
from autotape.transforms.tracing.residuals import KeepingResiduals
from autotape.transforms.tracing.retracing import Retracing
from autotape.transforms.tracing.subgraph import Subgraph

MAX_TRACES = 64
MAX_VARIANTS = 4  # Traces of one signature, for a flag such as `training` that goes back and forth
_ARRAYS = (Mutable, *HOST_DATA)


class _Static:
    """Hides an argument from flattening."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Traced(Traced):
    """One trace, and what must not have changed for it to be reused."""

    successor: "_Traced | None" = None  # For later calls, if this one created Variables
    changed_arguments = False  # If so, the key that was made of them no longer describes them.
    variants: "tuple[_Traced, ...]" = ()  # Earlier traces, for other values in the same objects

    def __init__(
        self,
        f: Callable[..., Any],
        name: str,
        leaves: list[Any],
        structure: Any,
        arguments: Sequence[Tensor],
        arrays: dict[int, Mutable],
        guard: Guard,
    ) -> None:
        """`arguments` become parameters; any other tensor among the leaves is captured.

        The leaves at the positions in `arrays` arrive as mutable arrays.
        """
        trace = OpenTrace(f"the traced function {name}")
        parameters = {id(x): trace.parameter(x) for x in arguments}
        leaves = [parameters.get(id(x), x) for x in leaves]
        given = list(parameters.values())
        self._template = Template()
        self._outer_writes = OuterWrites(trace)

        def results() -> list[Tensor]:
            inner = {i: x._like(leaves[i])._in_order(x._axis_order) for i, x in arrays.items()}
            result = _call(f, [inner.get(i, x) for i, x in enumerate(leaves)], structure)
            written = {i: lowered(x) for i, x in inner.items() if x._storage.was_written}
            self._written = list(written)
            nest = (result, written) if written else result
            return self._template.extract(nest, [*given, *inner.values()])

        self._body = Subgraph(
            "Function", trace, given, lambda _: self._outer_writes.results_of(results), Now.AS_A_LOG
        )
        self.guard, self._is_repeatable = guard, guard.survived_tracing()
        self._run = KeepingResiduals(self._body)
        self._closed_over = set(trace.dependencies)
        self.captured = frozenset(map(id, self._body.captures))
        self.created_variables = trace.created_variables
        super().__init__(trace.dependencies)
        self._variables = [
            (use.variable, spec_of(use.initial), use.variable.trainable) for use in self._body.uses
        ]

    def fix_tier_if_it_has_state(self) -> None:
        """A run that is resumed from saved Variables must round as the whole run would have.

        So what a step computes may not depend on how often it was called before.
        """
        if self._body.assigned:
            call: Any = self._body.call
            self._body.now = Now.COMPILED if gains_much(call) else Now.INTERPRETED

    def is_current(self) -> bool:
        for variable, spec, trainable in self._variables:
            if variable.trainable != trainable:
                return False
            if spec_of(variable) is not spec:
                replacement = variable._replacement()
                if replacement is None or spec_of(replacement.value) is not spec:
                    return False
        return super().is_current() and self.guard.holds()

    def for_later_calls(self) -> "_Traced | None":
        if self.changed_arguments or self._outer_writes.happened:
            return None
        lasting = self.successor or self
        return lasting if lasting._is_repeatable else None

    def misses_overlap(self, arrays: dict[int, Any]) -> bool:
        """Whether it writes into one of two arrays that it took to be apart, and that are not."""
        shared = {i for i, x in arrays.items() if getattr(x, "_storage", 0) in self._closed_over}
        overlaps = any(
            i in shared
            or any(j != i and np.may_share_memory(arrays[i], x) for j, x in arrays.items())
            for i in self._written
        )
        if self._outer_writes.happened and (shared or overlaps):
            raise FailedPreconditionError(
                "A traced function writes into an array that it closes over, while an argument "
                "shares memory with that array or another. Pass every array as an argument."
            )
        return overlaps

    def __call__(
        self, tensors: Sequence[Tensor], given: dict[int, Any], arrays: dict[int, Any]
    ) -> Any:
        """`given` are the caller's arrays, and `arrays` the same with a proxy for NumPy's own."""
        outputs = self._outer_writes.commit(self._run(tensors))
        returnable = [given[i] if i in self._written else x for i, x in arrays.items()]
        result = self._template.fill(outputs, [*tensors, *returnable])
        if not self._written:
            return result
        for position, value in result[1].items():
            write_back(given[position], value)
        return result[0]


def _arrays_among(leaves: list[Any]) -> dict[int, Any]:
    """By position, the leaves that are to arrive as mutable arrays or proxies."""
    return {
        i: x
        for i, x in enumerate(leaves)
        if type(x) is not Tensor and (isinstance(x, _ARRAYS) or is_labelled(x))
    }


def _inlined(
    f: Callable[..., Any],
    leaves: list[Any],
    structure: Any,
    given: dict[int, Any],
    arrays: dict[int, Any],
) -> Any:
    """Inside another trace, `f` is simply called. `arrays` are what it gets for those `given`."""
    result = _call(f, [arrays.get(i, x) for i, x in enumerate(leaves)], structure)
    for position, array in arrays.items():
        if array is not given[position] and array._storage.was_written:
            write_back(given[position], lowered(array))
    return result


def _call(f: Callable[..., Any], leaves: list[Any], structure: Any) -> Any:
    args, kwargs = structure.unflatten([x.value if type(x) is _Static else x for x in leaves])
    return f(*args, **kwargs)


class Function(Portable):
    """What `function` returns."""

    def __init__(self, f: Callable[..., Any], static_argnames: frozenset[str]) -> None:
        super().__init__(f, functools.partial(function, f, static_argnames=static_argnames))
        self._name: str = getattr(f, "__name__", type(f).__name__)
        self._instance = f.__self__ if inspect.ismethod(f) else f
        # A Module is passed as the first argument, so that a change in it traces again.
        self._bound = (self._instance,) if isinstance(self._instance, ModuleBase) else ()
        if self._bound:
            f = f.__func__ if inspect.ismethod(f) else type(f).__call__
        self._f = f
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
        if self not in methods or methods[self]._instance is not instance:
            methods[self] = Function(self._f.__get__(instance, owner), self._static_names)
        return methods[self]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args = self._bound + args
        leaves, structure = self._flatten(args, kwargs)
        is_nested, given = current_trace() is not None, _arrays_among(leaves)
        arrays = {position: as_argument(leaf) for position, leaf in given.items()}
        for position, array in arrays.items():
            leaves[position] = None if is_nested else array._array._read_as_operand()
        tensors, signature = [], []
        for position, leaf in enumerate(leaves):
            if type(leaf) is not Tensor and is_data(leaf):
                leaf = leaves[position] = to_tensor(leaf)
            if type(leaf) is Tensor:
                tensors.append(leaf)
                signature.append(spec_of(leaf))
            else:
                signature.append(_static_key(leaf))
        if is_nested:
            return _inlined(self._f, leaves, structure, given, arrays)
        key = (structure, *signature)
        if arrays:
            key = (key, *((i, type(x), type(x._array), x._axis_order) for i, x in arrays.items()))

        # A tape inside tells tensors by identity, so which of them are the same is part of the key.
        identities = set(map(id, tensors))
        if len(identities) != len(tensors):
            first = {id(x): x for x in tensors}
            places = {identity: place for place, identity in enumerate(first)}
            key = (key, "repeated", *(places[id(x)] for x in tensors))
            tensors = list(first.values())
        while True:
            trace = functools.partial(
                self._for_new_surroundings, key, signature, leaves, structure, tensors, arrays
            )
            traced = self._traces.get(key, trace)
            captured = traced.captured
            if identities.isdisjoint(captured):
                if given and traced.misses_overlap(given):
                    return self._f(*args, **kwargs)
                return traced(tensors, given, arrays)
            key = (key, "captured", *(id(x) in captured and freeze_any(x) for x in tensors))
            tensors = [x for x in tensors if id(x) not in captured]
            identities -= captured

    def _for_new_surroundings(
        self, key: Any, signature: list[Any], leaves: list[Any], structure: Any, *rest: Any
    ) -> _Traced:
        """An earlier trace, if what the function reads is as it was then, or else a new one."""
        guard, last = self._guard(leaves, structure), self._traces.last(key)
        now = guard.fingerprint
        earlier = [] if last is None else [last, *last.variants]
        # A trace keeps its objects alive, so that of a sweep's previous model is dropped.
        earlier = [each for each in earlier if each.guard.fingerprint.has_the_objects_of(now)]
        traced = next((each for each in earlier if each.guard.fingerprint == now), None)
        if traced is not None:
            earlier.remove(traced)
            traced.guard = guard
        if traced is None or not traced.is_current():
            traced = self._new_trace(guard, signature, leaves, structure, *rest)
        if (lasting := traced.for_later_calls()) is not None:
            for each in earlier:
                each.variants = ()
            lasting.variants = tuple(earlier[: MAX_VARIANTS - 1])
        return traced

    def _guard(self, leaves: list[Any], structure: Any) -> Guard:
        static = [x.value if type(x) is _Static else x for x in leaves if type(x) is not Tensor]
        return Guard((self._f, *static, *classes_in(structure.tree)))

    def _new_trace(
        self,
        guard: Guard,
        signature: list[Any],
        leaves: list[Any],
        structure: Any,
        arguments: Sequence[Tensor],
        arrays: dict[int, Any],
    ) -> _Traced:
        self._retracing.note(structure.tree.unflatten(range(len(leaves))), signature)
        call = self._f, self._name, leaves, structure, arguments, arrays
        traced = _Traced(*call, guard)
        if traced.created_variables:  # The first call may create them, and it alone.
            traced.successor = _Traced(*call, self._guard(leaves, structure))
            if traced.successor.created_variables:
                raise FailedPreconditionError(
                    f"{self._name} creates a Variable or a random generator on every call, but a "
                    "traced function's Python code runs only once. Create it outside, or only on "
                    "the first call."
                )
        if not self._retracing.is_repeated:
            for each in {traced, traced.successor or traced}:
                each.fix_tier_if_it_has_state()
        traced.changed_arguments = any(
            type(leaf) is not Tensor and _static_key(leaf) != key
            for leaf, key in zip(leaves, signature, strict=True)
        )
        return traced

    def trace(self, *args: Any, **kwargs: Any) -> TracedProgram:
        """The program for arguments given as `TensorSpec`s or as values, without running it."""
        leaves, structure = self._flatten(self._bound + args, kwargs)
        arrays = {i: as_argument(leaf) for i, leaf in _arrays_among(leaves).items()}
        leaves = [lowered(arrays[i]) if i in arrays else x for i, x in enumerate(leaves)]
        leaves = [to_tensor(x) if is_data(x) else x for x in leaves]

        def call(xs: list[Any]) -> Any:
            xs = [arrays[i]._like(x) if i in arrays else x for i, x in enumerate(xs)]
            return _call(self._f, xs, structure)

        return inspect_function(self._name, call, leaves)

    def _flatten(self, args: tuple, kwargs: dict[str, Any]) -> tuple[list[Any], Any]:
        if self._static_names:
            static = {i for i, name in enumerate(self._positional) if name in self._static_names}
            args = tuple(_Static(x) if i in static else x for i, x in enumerate(args))
            kwargs = {k: _Static(x) if k in self._static_names else x for k, x in kwargs.items()}
        leaves, structure = flatten_in_order((args, kwargs))
        if any([type(x) is not Tensor and key_kind(x) is not None for x in leaves]):
            return flatten_in_order(structure.unflatten(list(map(as_nest, leaves))))
        return leaves, structure


class _Methods(dict[Function, Any]):
    """An instance's traced methods. A copy of the instance has its own Variables, so gets none."""

    def __reduce__(self) -> tuple:
        return dict, ()


def _static_key(leaf: Any) -> Any:
    if isinstance(leaf, Variable):
        return Variable, leaf._identity
    if isinstance(leaf, ModuleBase):
        return module_key(leaf)
    if type(leaf) is not _Static:
        return freeze_any(leaf)
    if isinstance(leaf.value, Tensor):
        raise InvalidArgumentError("A tensor cannot be static. Leave it out of static_argnames.")
    return module_key(leaf.value) if isinstance(leaf.value, ModuleBase) else freeze_any(leaf.value)


def function(f: Callable[..., Any] | None = None, *, static_argnames: Iterable[str] = ()) -> Any:
    """Decorates `f`: its Python code runs once for each signature, and its ops as one program.

    Tensors, arrays and Python floats are run-time values; everything else, and the arguments in
    `static_argnames`, is static. Variables are read and assigned afresh on every call. It
    traces again after a change in a global, a closure variable or an attribute that it reads.

    Args:
        f: The function or method. Without it, the result is a decorator.
        static_argnames: Arguments that reach `f` as they are. A new value of one traces again.

    >>> @at.function
    ... def double(x):
    ...     print("tracing")
    ...     return 2 * x
    >>> double(1.0).item(), double(5.0).item()
    tracing
    (2.0, 10.0)
    """
    names = frozenset([static_argnames] if isinstance(static_argnames, str) else static_argnames)
    if f is None:
        return functools.partial(function, static_argnames=names)
    if not callable(f):
        raise InvalidArgumentError(f"function needs something to call, but got {f!r}.")
    return Function(f, names)
