"""Shows a custom gradient's `backward` the values that its body computed with.

Python looks a name up when `backward` runs. By then a loop may have moved on, a buffer may hold the
next batch, and a Variable may have been updated. Two things are still seen as they are then: what
only `backward` uses, since that is how a program tunes a gradient after the forward pass, and the
state that a `backward` itself keeps.
"""

import functools
import inspect
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from autotape.errors import FailedPreconditionError
from autotape.ir.surroundings import Walk, home_of, names_of
from autotape.runtime.variable import Variable, read_as
from autotape.support.bytecode import Names
from autotape.transforms.snapshot import Snapshot, State, changed_keys

Function = Callable[..., Any]
_NO_NAMES = Names._make(frozenset() for _ in Names._fields)
# By an object's id, the keys of the parts that some `backward` has written. An entry lasts as long
# as a `backward` that can see the object.
_written_parts: weakref.WeakValueDictionary[int, set[Any]] = weakref.WeakValueDictionary()
_written_variables: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()


def with_forward_values(
    name: str, body: Function, arguments: Any, backward: Function, variables: Iterable[Variable]
) -> Function:
    """`backward`, for which `variables` and what it shares with the body stay as they are now."""
    subject, walk = f"The backward function of {name}", Walk(backward, _only_read).run()
    uses = _BodyUses(body, arguments, walk.first_code)
    pinned = _shared_parts(walk, uses)
    tunable = walk.names - uses.names_confirmed
    snapshot = Snapshot(subject, walk, pinned)
    written = {
        key: _written_parts.setdefault(key, set())
        for key in pinned
        if type(snapshot.items[key]) is not types.FunctionType
    }
    values = [(variable, variable._pinned()) for variable in variables]

    def is_exempt(item_id: int, key: Any) -> bool:
        return key in tunable or key in written.get(item_id, ())

    @functools.wraps(backward, updated=())
    def later(*args: Any, **kwargs: Any) -> Any:
        before = snapshot.present()
        copy = snapshot.restored(before, is_exempt)
        contents = copy.contents() if copy else []
        gradients = _with_variables(values, copy.root if copy else backward, args, kwargs)
        if copy and any(map(changed_keys, contents, copy.contents())):
            raise FailedPreconditionError(
                f"{subject} reads something that has changed since its body ran, so it was given "
                "a copy with the earlier values. It also wrote to that copy, and the write would "
                "be lost. In the body, put what changes in a local variable for backward to read."
            )
        if written:
            after = snapshot.present()
            for item_id, keys in written.items():
                keys.update(changed_keys(before[item_id], after[item_id]))
        return gradients

    return later


def _with_variables(values: list[tuple[Variable, Any]], f: Function, args: Any, kwargs: Any) -> Any:
    if not values:
        return f(*args, **kwargs)
    held = [(variable, variable._tensor) for variable, _ in values]
    with read_as([pair for pair in values if id(pair[0]) not in _written_variables]):
        result = f(*args, **kwargs)
    _written_variables.update({id(v): v for v, old in held if v._tensor is not old})
    return result


def _only_read(names: Names) -> frozenset[str]:
    return names.read - names.assigned


def _mentioned(names: Names) -> frozenset[str]:
    return names.mentioned


class _BodyUses:
    """The body's own code answers most questions. What it reaches is walked only for the rest."""

    def __init__(self, f: Function, arguments: Any, backward: types.CodeType | None) -> None:
        self._roots, self._backward = (f, arguments), backward
        code = getattr(inspect.unwrap(f), "__code__", None)
        self._own = names_of(code, backward) if isinstance(code, types.CodeType) else _NO_NAMES
        self.names_confirmed: set[str] = set()  # Those for which `uses` was true

    @functools.cached_property
    def _walk(self) -> Walk:
        walk = Walk(self._roots, _mentioned, self._backward).run()
        return Walk(self._roots, _mentioned).run() if _calls(walk, self._backward) else walk

    def reaches(self, item: Any) -> bool:
        return id(item) in self._walk.found

    def uses(self, holder: Any, name: str) -> bool:
        """Whether the body used this attribute of an object, or this variable of a function."""
        is_used = name in self._own.mentioned or (
            self._walk.follows(name) if name[0] == "." else self._uses_variable(holder, name)
        )
        if is_used:
            self.names_confirmed.add(name)
        return is_used

    def _uses_variable(self, f: types.FunctionType, name: str) -> bool:
        is_cell = not isinstance(home := home_of(f, name), dict)
        if is_cell and name in self._own.shared_locals:
            return True
        for item, parts in self._walk.found.values():
            if type(item) is types.FunctionType:
                if name in parts and home_of(item, name) is home:
                    return True
                if is_cell and name in names_of(item.__code__, self._backward).shared_locals:
                    return True
            elif isinstance(item, types.ModuleType) and vars(item) is home and f".{name}" in parts:
                return True
        return False


def _calls(walk: Walk, code: types.CodeType | None) -> bool:
    """Whether the body calls its `backward` too, as one may for a symmetric linear map."""
    functions = [item for item, _ in walk.found.values() if type(item) is types.FunctionType]
    called = {name for f in functions for name in names_of(f.__code__, code).called}
    callees = (parts[name] for _, parts in walk.found.values() for name in called & parts.keys())
    kinds = types.FunctionType | types.MethodType
    return any(isinstance(f, kinds) and getattr(f, "__code__", 0) is code for f in callees)


def _shared_parts(walk: Walk, body: _BodyUses) -> State:
    """What `backward` reaches through names that the body used, and what the body reaches too."""
    shared: State = {}
    queue, seen = [(walk.root, True)], set()
    for item, is_shared in queue:
        if id(item) not in walk.found or (id(item), is_shared) in seen:
            continue
        seen.add((id(item), is_shared))
        is_shared, parts = is_shared or body.reaches(item), walk.found[id(item)][1]
        is_function = type(item) is types.FunctionType
        pinned = {}
        if is_shared or is_function:  # A helper of `backward` may read what the body read.
            wrapped = vars(item).get("__wrapped__", item) if is_function else item
            for key, part in parts.items():
                # A library's module never changes, so the body need not be asked about it.
                is_library = isinstance(part, types.ModuleType) and id(part) not in walk.found
                is_named = key in walk.names and not is_library and part is not wrapped
                if body.uses(item, key) if is_named else is_shared:
                    pinned[key] = part
            shared[id(item)] = shared.get(id(item), {}) | pinned
        queue += [(part, key in pinned) for key, part in parts.items() if id(part) in walk.found]
    return shared
