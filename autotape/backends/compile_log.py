"""Says what is compiled, why, and from which line."""

import collections
import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any

from autotape.ir.attributes import freeze_any
from autotape.ir.call import Call
from autotape.ir.graph import Graph
from autotape.support.contexts import context
from autotape.support.location import user_location

_MAX_NAMES = 6
_logger = logging.getLogger("autotape.compile")
_ALWAYS_ON = os.environ.get("AUTOTAPE_LOG_COMPILES", "0") not in ("", "0")
_switches: set[object] = set()


@context
def log_compiles() -> Iterator[Any]:
    """A context in which each compilation, in any thread, is logged with its cause and line.

    Messages are warnings of the logger "autotape.compile". AUTOTAPE_LOG_COMPILES=1 also turns
    them on.
    """
    switch = object()
    yield lambda: _switches.discard(switch)
    _switches.add(switch)


def is_on() -> bool:
    return _ALWAYS_ON or bool(_switches)


def report(action: str, cause: str) -> None:
    _logger.warning("%s at %s: %s.", action, user_location(), cause)


def report_kernel(call: Call, earlier: Iterable[Call]) -> None:
    alike = [other for other in earlier if other.op is call.op]
    cause = _change(alike[-1], call) if alike else "it is the first use of this op"
    report(f"Compiling the kernel {call}", cause)


def report_program(graph: Graph, earlier: Iterable[Graph]) -> None:
    names = _names(graph)
    # Of equally close programs, the latest is the likeliest to be the same code.
    closest = max(reversed([*earlier]), key=lambda g: _overlap(names, _names(g)), default=None)
    if closest is None or _overlap(names, _names(closest)) < 0.5:
        cause = "no cached program is like it"
    else:
        cause = _difference(closest, graph)
    report(f"Compiling a program of {names.total()} ops ({listed(names)})", cause)


def listed(names: collections.Counter[str]) -> str:
    """The commonest names, with their counts."""
    parts = [name if n == 1 else f"{n} {name}" for name, n in names.most_common(_MAX_NAMES)]
    return ", ".join(parts + ["..."] * (len(names) > _MAX_NAMES))


def _names(graph: Graph) -> collections.Counter[str]:
    return collections.Counter(call.op.name for call in graph.calls())


def _overlap(first: collections.Counter[str], second: collections.Counter[str]) -> float:
    return (first & second).total() / max(1, (first | second).total())


def _difference(old: Graph, new: Graph) -> str:
    before, after = list(old.calls()), list(new.calls())
    for number, (was, call) in enumerate(zip(before, after, strict=False)):
        if was.op.name != call.op.name:
            return f"op {number} is {call.op.name}, where the closest program has {was.op.name}"
        if was is not call:
            return _change(was, call)
    if len(before) != len(after):
        return f"the closest program has {len(before)} ops"
    if old.steps != new.steps:
        return "the closest program has the same ops, on other operands"
    return "the closest program has the same ops, but other results were still alive when it ran"


def _change(old: Call, new: Call) -> str:
    name = new.op.name
    if len(old.inputs) != len(new.inputs):
        return f"{name} has {len(new.inputs)} inputs, not {len(old.inputs)}"
    for number, (was, spec) in enumerate(zip(old.inputs, new.inputs, strict=True)):
        if str(was) != str(spec):
            return f"input {number} of {name} changed from {was} to {spec}"
    for key in new.attrs | old.attrs:
        before, after = old.attrs.get(key), new.attrs.get(key)
        if freeze_any(before) != freeze_any(after):
            return f"the attribute {key} of {name} changed from {before!r} to {after!r}"
    if old.settings is not new.settings:
        return "one of JAX's settings changed"
    for number, (was, spec) in enumerate(zip(old.inputs, new.inputs, strict=True)):
        if was is not spec:
            return f"input {number} of {name} changed its device, its batch or its weak type"
    return f"{name} runs other code than before"
