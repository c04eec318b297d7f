"""Shows a custom gradient's `backward` the values that its body computed with.

Python looks a name up when `backward` runs, by when a loop may have moved on, a buffer may hold the
next batch, and a Variable may have been updated. What only `backward` uses is left as it is, since
that is how a program tunes a gradient after the forward pass. So is what a `backward` changes.
"""

import dis
import functools
import inspect
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from autotape.ir.caches import memoized
from autotape.runtime.mutable import Mutable
from autotape.runtime.variable import Variable, read_as
from autotape.support.contexts import context

_UNBOUND: Any = object()
_NESTS = (tuple, list, dict)
# By id, the arrays and Variables in which some `backward` keeps state
_kept_by_backward: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@memoized("names in custom gradients", 1024)
def _names(code: types.CodeType, action: str) -> frozenset[str]:
    """The globals and closure variables that the code loads or stores, with its comprehensions."""
    kinds = f"{action}_DEREF", f"{action}_GLOBAL"
    own = {each.argval for each in dis.get_instructions(code) if each.opname in kinds}
    inner = [c for c in code.co_consts if isinstance(c, types.CodeType)]
    comprehensions = [c for c in inner if c.co_name.endswith(("comp>", "<genexpr>"))]
    return frozenset(own).union(*(_names(c, action) for c in comprehensions))


def _bound_value(home: types.CellType | dict[str, Any], name: str) -> Any:
    try:
        return home[name] if isinstance(home, dict) else home.cell_contents
    except (KeyError, ValueError):
        return _UNBOUND


class _Binding:
    """A global or a closure variable, with what it holds now."""

    def __init__(self, home: types.CellType | dict[str, Any], name: str) -> None:
        self._home, self._name = home, name
        self._value = self.get()
        leaves = jax.tree.leaves(self._value) if isinstance(self._value, _NESTS) else [self._value]
        self._copies = [(x, x.copy()) for x in leaves if isinstance(x, np.ndarray)]
        self._versions = [
            (x, x._storage._version, x._read_as_operand()) for x in leaves if isinstance(x, Mutable)
        ]

    def get(self) -> Any:
        return _bound_value(self._home, self._name)

    def set(self, value: Any) -> None:
        if isinstance(self._home, dict):
            self._home[self._name] = value
        else:
            self._home.cell_contents = value

    def changed_arrays(self) -> list[Any]:
        return [x for x, copy in self._copies if x.tobytes() != copy.tobytes()] + [
            x for x, version, _ in self._versions if x._storage._version != version
        ]

    def as_it_was(self, changed: Iterable[Any]) -> Any:
        stale = {id(x) for x in changed if id(x) not in _kept_by_backward}
        earlier = {id(x): copy for x, copy in self._copies if id(x) in stale}
        earlier |= {id(x): x._like(tensor) for x, _, tensor in self._versions if id(x) in stale}
        return (
            jax.tree.map(lambda x: earlier.get(id(x), x), self._value) if earlier else self._value
        )


def _shared_bindings(body: Callable[..., Any], backward: Callable[..., Any]) -> Iterator[_Binding]:
    """The names that `backward` uses, if they are the body's arguments or the body used them."""
    body, backward = inspect.unwrap(body), inspect.unwrap(backward)
    if not (hasattr(body, "__code__") and isinstance(backward, types.FunctionType)):
        return
    shared = _names(body.__code__, "LOAD").union(body.__code__.co_cellvars)
    functions = [backward]
    seen: set[str] = set()
    for function in functions:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name in (shared & _names(code, "LOAD")) - _names(code, "STORE") - seen:
            seen.add(name)
            home = cells.get(name, function.__globals__)
            value = _bound_value(home, name)
            if value is not _UNBOUND and not isinstance(value, types.ModuleType):
                yield _Binding(home, name)
            if isinstance(value, types.FunctionType) and name in body.__code__.co_cellvars:
                functions.append(value)


@context
def _rebound(values: list[tuple[_Binding, Any]]) -> Iterator[Any]:
    def bind(pairs: list[tuple[_Binding, Any]]) -> None:
        for binding, value in pairs:
            binding.set(value)

    present = [(binding, binding.get()) for binding, _ in values]
    yield functools.partial(bind, [pair for pair in present if pair[1] is not _UNBOUND])
    bind(values)


def seeing_the_present(
    body: Callable[..., Any], backward: Callable[..., Any], variables: Iterable[Variable]
) -> Callable[..., Any]:
    """`backward`, for which `variables` and what it shares with the body stay as they are now."""
    bindings = list(_shared_bindings(body, backward))
    values = [(variable, variable._current()) for variable in variables]

    @functools.wraps(backward, updated=())
    def later(*args: Any, **kwargs: Any) -> Any:
        changed = [binding.changed_arrays() for binding in bindings]
        earlier = [(b, b.as_it_was(arrays)) for b, arrays in zip(bindings, changed, strict=True)]
        held = [variable._tensor for variable, _ in values]
        stale = [(binding, value) for binding, value in earlier if value is not binding.get()]
        if stale or values:
            with _rebound(stale), read_as([p for p in values if id(p[0]) not in _kept_by_backward]):
                gradients = backward(*args, **kwargs)
        else:
            gradients = backward(*args, **kwargs)
        written = [v for (v, _), old in zip(values, held, strict=True) if v._tensor is not old]
        for binding, before in zip(bindings, changed, strict=True):
            written += [x for x in binding.changed_arrays() if id(x) not in map(id, before)]
        for x in written:
            _kept_by_backward[id(x)] = x
        return gradients

    return later
