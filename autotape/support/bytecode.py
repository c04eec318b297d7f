"""What a function's code does: the names that it uses."""

import dis
import itertools
import types
from typing import NamedTuple

_LIST_UPDATES = frozenset({".append", ".appendleft", ".extend", ".pop", ".popleft"})
UNSEEDED = "default_rng()"  # Among the observed names of code that seeds a generator anew
GLOBAL_DRAW = "random.*"  # Likewise for a call such as `np.random.normal`
_NO_DRAWS = frozenset({".default_rng", ".Generator", ".RandomState", ".SeedSequence"})


class Names(NamedTuple):
    """Globals and closure variables are spelled `name`, and attributes `.name`."""

    read: frozenset[str]
    assigned: frozenset[str]
    updated: frozenset[str]  # As by `name.append(x)` and `name[i] = x`, which do not count as reads
    mentioned: frozenset[str]  # All of those
    called: frozenset[str]  # With local variables
    shared_locals: frozenset[str]  # Local variables that inner functions close over
    # Those whose values it uses, which `count += 1` does not, and `name.pop()` does. Each comes
    # with `name:key` for a use as `name["key"]`, and with `name[` for any other.
    observed: frozenset[str]


def names_in(code: types.CodeType, without: types.CodeType | None = None) -> Names:
    """Those of the code and its inner functions.

    Unless the code calls `without`, that is left out, and so is any function that only it uses.
    """
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    read, assigned, updated = {"__class__"}.intersection(code.co_freevars), set(), set()
    for position, instruction in enumerate(instructions):
        if (name := _name_of(instruction)) is None:
            continue
        if not instruction.opname.startswith("LOAD"):
            assigned.add(name)
        elif _is_update(instructions[position + 1 : position + 3]):
            updated.add(name)
        else:
            read.add(name)

    called, observed = _called(instructions), read & {"__class__"} | _observed(instructions)
    if without is not None and _stored_name(instructions, without) in called:
        without = None
    local_names = frozenset(code.co_cellvars)
    shared_locals = set(local_names)
    inner = [c for c in code.co_consts if isinstance(c, types.CodeType) and c != without]
    # An inner function whose name is in a cell can only be called by code that reads that name.
    while reached := [c for c in inner if c.co_name not in local_names - read]:
        inner = [c for c in inner if c not in reached]
        for names in (names_in(c, without) for c in reached):
            read |= names.read
            assigned |= names.assigned
            updated |= names.updated
            called |= names.called
            observed |= names.observed
            shared_locals |= names.shared_locals
    return Names(
        frozenset(read - local_names),
        frozenset(assigned - local_names),
        frozenset(updated - local_names),
        frozenset((read | assigned | updated) - local_names),
        frozenset(called),
        frozenset(shared_locals),
        frozenset(observed - local_names),
    )


def _observed(instructions: list[dis.Instruction]) -> set[str]:
    observed = set()
    for position, instruction in enumerate(instructions):
        name, following = _name_of(instruction), instructions[position + 1 : position + 5]
        if name is None or not instruction.opname.startswith("LOAD") or _is_count(name, following):
            continue
        if _is_update(following[:2]) and _name_of(following[0]) not in (".pop", ".popleft"):
            continue
        first, *rest = [each for each in following if each.opname != "PUSH_NULL"] or [instruction]
        is_subscript = bool(rest) and (rest[0].opname == "BINARY_SUBSCR" or rest[0].argrepr == "[]")
        has_key = is_subscript and first.opname == "LOAD_CONST" and type(first.argval) is str
        observed |= {name, f"{name}:{first.argval}" if has_key else f"{name}["}
        member = _name_of(first) or ""
        if name == ".rvs" or (name == ".random" and member[:1] == "." and member not in _NO_DRAWS):
            observed.add(GLOBAL_DRAW)
        if name.lstrip(".") in ("default_rng", "RandomState"):
            if first.opname in ("PRECALL", "CALL") and first.arg == 0:
                observed.add(UNSEEDED)
    return observed


def _is_count(name: str, following: list[dis.Instruction]) -> bool:
    """Whether the value that was just loaded only goes back to its name, as in `name += 1`."""
    steps = [each for each in following if each.opname != "SWAP"]
    return (
        len(steps) >= 3
        and steps[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        and steps[1].opname == "BINARY_OP"
        and steps[1].argrepr.endswith("=")
        and steps[2].opname.startswith("STORE")
        and _name_of(steps[2]) == name
    )


def _name_of(instruction: dis.Instruction) -> str | None:
    if instruction.opname.endswith(("_ATTR", "_METHOD")) and isinstance(instruction.argval, str):
        return f".{instruction.argval}"
    if instruction.opname.endswith(("DEREF", "_GLOBAL", "LOAD_NAME")):
        return instruction.argval
    return None


def _called(instructions: list[dis.Instruction]) -> set[str]:
    """Python pushes a NULL with what it is about to call: before it, or from 3.13 on, after it."""
    return {
        _name_of(each) or each.argval
        for before, each, after in zip(
            instructions, instructions[1:], instructions[2:], strict=False
        )
        if each.opname.startswith("LOAD") and isinstance(each.argval, str)
        if each.opname == "LOAD_METHOD"
        or "NULL" in each.argrepr
        or "PUSH_NULL" in (before.opname, after.opname)
    }


def _stored_name(instructions: list[dis.Instruction], inner: types.CodeType | None) -> str | None:
    """The variable that an inner function is assigned to, by `def` or `name = lambda`."""
    following = itertools.dropwhile(lambda each: each.argval != inner, instructions)
    for each in itertools.islice(following, 1, None):
        if "FUNCTION" not in each.opname:
            name = each.argval[0] if isinstance(each.argval, tuple) else each.argval
            return name if each.opname.startswith("STORE") else None
    return None


def _is_update(following: list[dis.Instruction]) -> bool:
    """Whether these two instructions only write into the value that was just loaded."""
    if len(following) < 2 or not following[0].opname.startswith("LOAD"):
        return False
    name, last = _name_of(following[0]) or "", following[1]
    if name.startswith("."):
        return name in _LIST_UPDATES
    is_augmented = last.opname == "COPY" and last.arg == 2
    return is_augmented or last.opname in ("STORE_SUBSCR", "DELETE_SUBSCR")
