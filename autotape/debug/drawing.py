"""Shows what a tape recorded: as a table, as a Graphviz graph, or in a notebook."""

import collections
import dataclasses
import html
import shutil
import subprocess
from collections.abc import Sequence
from typing import Any

from autotape.backends.compile_log import listed
from autotape.core import Node
from autotape.debug.outline import Outline
from autotape.errors import InvalidArgumentError
from autotape.gradients.budget import tensors_in
from autotape.gradients.plan import LEAF, NotDifferentiablePlan, Output
from autotape.ir.spec import Spec
from autotape.runtime.tensor import is_dropped, spec_of, storage_key
from autotape.support.location import line_of

MAX_OPS = 40
_MAX_LABEL = 60
_STYLES = {
    "source": 'fillcolor="#d7e8fa", shape=ellipse, style=filled',
    "op": 'fillcolor="#f5f5f5"',
    "cut": 'fillcolor="#fbdcd9", color="#c0392b"',
    "fold": 'fillcolor="#fdf2d0", shape=box3d, style=filled',
}


@dataclasses.dataclass(eq=False)
class _Box:
    kind: str  # A key of `_STYLES`
    name: str
    detail: str = ""
    inputs: list["_Box"] = dataclasses.field(default_factory=list)
    held: int | None = 0  # Bytes; None for a gradient function's closure, which cannot be seen
    note: str = ""
    dropped: int = 0  # Bytes that will be computed again

    @property
    def remarks(self) -> str:
        again = f"recomputes {_size(self.dropped)}" if self.dropped else ""
        return ", ".join(filter(None, [self.note, again]))


class Drawing:
    """`nodes` hold the saved values. One that several ops hold counts for the first."""

    def __init__(
        self, outline: Outline, nodes: Sequence[Node], max_ops: int, may_drop: bool
    ) -> None:
        if not isinstance(max_ops, int) or max_ops < 1:
            raise InvalidArgumentError(f"max_ops must be a positive integer, not {max_ops!r}.")
        boxes = _boxes(outline, *_saved_bytes(nodes, may_drop))
        sources = sum(box.kind == "source" for box in boxes)
        held = _size(sum(box.held or 0 for box in boxes))
        state = "its saved values were freed" if outline.is_released else f"holds {held}"
        if dropped := sum(box.dropped for box in boxes):
            state += f", and will recompute {_size(dropped)}"
        self._title = (
            f"Tape of {_count(len(boxes) - sources, 'op')} on {_count(sources, 'source')}; {state}"
        )
        self._numbers = {box: number for number, box in enumerate(_folded(boxes, max_ops))}

    def as_text(self) -> str:
        rows = [("#", "Op", "Inputs", "Result", "Holds", "")]
        for box, number in self._numbers.items():
            inputs = " ".join(str(self._numbers[x]) for x in box.inputs)
            rows.append((str(number), box.name, inputs, box.detail, _size(box.held), box.remarks))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([self._title, *lines])

    def as_dot(self) -> str:
        font = 'fontname="Helvetica", fontsize=11'
        lines = [
            f"graph [label={_quoted([self._title])}, labelloc=t, ranksep=0.25, {font}]",
            f'node [shape=box, style="rounded,filled", color="#666666", {font}]',
            'edge [color="#666666", arrowsize=0.7]',
        ]
        for box, number in self._numbers.items():
            held = "" if box.held == 0 else f"holds {_size(box.held)}"
            label = _quoted([box.name, box.detail, held, box.remarks])
            lines.append(f"n{number} [label={label}, {_STYLES[box.kind]}]")
            style = ' [style=dashed, color="#c0392b"]' if box.kind == "cut" else ""
            lines += [f"n{self._numbers[x]} -> n{number}{style}" for x in box.inputs]
        return "digraph tape {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"

    def as_html(self) -> str:
        """The graph if Graphviz is installed and can draw it, or else the table."""
        if (program := shutil.which("dot")) is not None:
            drawn = subprocess.run(
                [program, "-Tsvg"], input=self.as_dot(), capture_output=True, encoding="utf-8"
            )
            if drawn.returncode == 0:
                return drawn.stdout[drawn.stdout.index("<svg") :]
        return f"<pre>{html.escape(self.as_text())}</pre>"


def _saved_bytes(
    nodes: Sequence[Node], may_drop: bool
) -> tuple[dict[int, int | None], dict[int, int]]:
    """By each node's index: what it holds, and what was dropped."""
    held: dict[int, int | None] = {}
    dropped: dict[int, int] = {}
    counted: set[Any] = set()
    for node in nodes:
        if not isinstance(node.saved, tuple):
            held[node.index] = None
            continue
        tensors = [x for x in tensors_in(node.saved) if not spec_of(x).host_scalar]
        are_dropped = [may_drop and is_dropped(x) for x in tensors]  # That can change a key.
        saved = dict(
            zip(map(storage_key, tensors), zip(tensors, are_dropped, strict=True), strict=True)
        )
        new = [pair for storage, pair in saved.items() if storage not in counted]
        dropped[node.index] = sum(spec_of(x).nbytes for x, is_gone in new if is_gone)
        held[node.index] = sum(spec_of(x).nbytes for x, is_gone in new if not is_gone)
        counted.update(saved)
    return held, dropped


def _boxes(outline: Outline, held: dict[int, int | None], dropped: dict[int, int]) -> list[_Box]:
    by_index: dict[int, _Box] = {}
    for name, spec, reads in outline.variables.values():
        box = _Box("source", f"Variable {_printable(name)}" if name else "Variable", str(spec))
        by_index.update(dict.fromkeys(reads, box))
    specs: dict[int, Spec] = {
        parent: spec
        for plan, _, *parents in outline.keys
        for parent, spec in zip(parents, plan.inputs, strict=False)
    }
    boxes: dict[_Box, None] = {}
    for plan, index, *parents in outline.keys:
        if plan is LEAF:
            box = by_index.get(index) or _Box("source", "watched", str(specs.get(index, "")))
        elif type(plan) is Output:
            box = by_index[parents[0]]
        else:
            inputs = [by_index[parent] for parent in parents if parent >= 0]
            detail = _printable(", ".join(map(str, plan.outputs)))
            box = _Box("op", _printable(plan.name), detail, inputs, held.get(index, 0))
            box.dropped = dropped.get(index, 0)
            if isinstance(plan, NotDifferentiablePlan):
                site = index in outline.origins and outline.origins[index].site
                box.kind, box.note = "cut", f"cut at {_short(line_of(site))}" if site else "cut"
        by_index[index] = box
        boxes[box] = None
    return list(boxes)


def _folded(boxes: list[_Box], max_ops: int) -> list[_Box]:
    """Keeps the first and last ops and some cuts, with one box for each stretch between them."""
    ops = [box for box in boxes if box.kind != "source"]
    sources = [box for box in boxes if box.kind == "source"]
    quarter = max(1, max_ops // 4)
    kept = set(ops)
    if len(ops) > max_ops:
        cuts = [box for box in ops if box.kind == "cut"]
        kept = {*ops[:quarter], *ops[-quarter:], *cuts[:quarter]}
    kept.update(sources if len(sources) <= 2 * quarter else sources[:quarter])
    groups: list[list[_Box]] = [[box] for box in sources if box in kept]
    groups.append([box for box in sources if box not in kept])
    for previous, box in zip([None, *ops], ops, strict=False):
        if box in kept or previous is None or previous in kept:
            groups.append([])
        groups[-1].append(box)
    shown: dict[_Box, _Box] = {}
    for group in filter(None, groups):
        box = group[0] if len(group) == 1 else _fold(group)
        inputs = dict.fromkeys(shown[x] for member in group for x in member.inputs if x in shown)
        box.inputs[:] = inputs
        shown.update(dict.fromkeys(group, box))
    return list(dict.fromkeys(shown.values()))


def _fold(group: list[_Box]) -> _Box:
    if group[0].kind == "source":
        return _Box("source", f"{len(group):,} more sources")
    names = listed(collections.Counter(box.name for box in group))
    cuts = sum(box.kind == "cut" for box in group)
    held = sum(box.held or 0 for box in group)
    note, dropped = _count(cuts, "cut") if cuts else "", sum(box.dropped for box in group)
    return _Box("fold", _count(len(group), "op"), names, [], held, note, dropped)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _size(count: int | None) -> str:
    if count is None:
        return "a closure"
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def _short(location: str) -> str:
    return _printable(location.replace("\\", "/").rpartition("/")[2])


def _printable(text: Any) -> str:
    """One short line."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
    return line if len(line) <= _MAX_LABEL else line[: _MAX_LABEL - 3] + "..."


def _quoted(lines: Sequence[str]) -> str:
    """A DOT string. Graphviz reads both backslash escapes and HTML entities in it."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines if line) + '"'
