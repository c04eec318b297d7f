"""A tape's debugging tools in one place. They outlive its nodes, through an outline."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autotape.debug.drawing import Drawing
from autotape.debug.explanation import Explanation, explain
from autotape.debug.hooks import Hook, Hooks
from autotape.debug.notes import Notes
from autotape.debug.outline import Outline
from autotape.errors import InvalidArgumentError
from autotape.gradients.recording import Recording
from autotape.runtime.module import with_modules_opened
from autotape.runtime.tensor import Tensor, spec_of
from autotape.runtime.variable import Variable

# By a live Variable's identity: makes the report of the last tape that gave None for it
_last_reports: dict[int, Callable[[], str]] = {}


def why_unconnected(variable: Variable) -> str | None:
    """For an optimizer, which is given a None and never sees the tape."""
    report = _last_reports.get(variable._identity)
    return None if report is None else report()


class Inspector:
    """It is handed the recording each time, so that what it keeps never keeps the nodes."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._hooks: Hooks | None = None
        self._last_outline: Outline | None = None  # What is left once the tape is used up
        # The last `gradient` call that gave None: its targets, and the sources that got None
        self._gave_none: tuple[list[Any], list[Any]] = ([], [])

    def pausing(self) -> Callable[[], None]:
        """Gives what to call when the pause ends."""
        mark = self._notes.mark()
        return lambda: self._notes.pause(*mark)

    def last_pass_ended(self, recording: Recording, rows: Sequence[Sequence[Any]]) -> None:
        """The recording is about to be released. Its last passes gave these gradients."""
        any_none = recording.has_functions and any(g is None for row in rows for g in row)
        self._keep_outline(recording, keep_bodies=any_none)
        self._hooks, recording.observers = None, (self._notes,)

    def _keep_outline(self, recording: Recording, keep_bodies: bool) -> None:
        outline = Outline(recording, self._notes, recording.last_skeleton)
        outline.is_released = True
        self._last_outline = outline.without_values(keep_bodies)

    def hook(self, recording: Recording, operand: Any, function: Callable[..., Any]) -> Hook:
        if self._hooks is None:
            self._hooks = Hooks()
            recording.observers += (self._hooks,)
        return self._hooks.add(recording, operand, function)

    def explain(self, recording: Recording, target: Any, source: Any) -> Explanation:
        targets, sources = jax.tree.leaves(target), jax.tree.leaves(with_modules_opened(source))
        if not targets:
            raise InvalidArgumentError(
                "explain needs the target that was differentiated, such as the loss, but got "
                f"{target!r}."
            )
        if not sources:
            raise InvalidArgumentError(f"explain needs a source, but got {source!r}.")
        outline = self._outline(recording)
        ends = [*map(outline.end, targets)]
        asked, unreached = ([id(known()) for known in part] for part in self._gave_none)
        unreached = unreached if asked == [*map(id, targets)] else []
        reports = [explain(outline, ends, outline.end(x), id(x) in unreached) for x in sources]
        return Explanation("\n\n".join(reports), all(report.connected for report in reports))

    def refuse_none(
        self, recording: Recording, targets: list[Tensor], sources: list[Any], found: list[Any]
    ) -> None:
        for number, (source, gradient) in enumerate(zip(sources, found, strict=True)):
            if gradient is None:
                outline = self._outline(recording)
                report = explain(outline, [*map(outline.end, targets)], outline.end(source), True)
                raise InvalidArgumentError(
                    f"The target is not connected to source {number} ({spec_of(source)}) on this "
                    f"tape.\n{report}"
                )

    def note_none(
        self, recording: Recording, targets: list[Tensor], sources: list[Any], found: list[Any]
    ) -> None:
        unreached = [x for x, gradient in zip(sources, found, strict=True) if gradient is None]
        if not unreached:
            return
        self._gave_none = [*map(weakref.ref, targets)], [*map(weakref.ref, unreached)]
        if variables := [x for x in unreached if isinstance(x, Variable)]:
            outline = self._outline(recording, keep_bodies=True)
            ends = [*map(outline.end, targets)]
            for variable in variables:
                key, source = variable._identity, outline.end(variable)
                if key not in _last_reports:
                    weakref.finalize(variable, _last_reports.pop, key, None)
                _last_reports[key] = functools.partial(explain, outline, ends, source, True)

    def drawing(self, recording: Recording, max_ops: int) -> Drawing:
        may_drop = recording.budget is not None and recording.budget.history is not None
        return Drawing(self._outline(recording), recording.nodes_from(0), max_ops, may_drop)

    def _outline(self, recording: Recording, keep_bodies: bool = False) -> Outline:
        if self._last_outline is None and recording.last_skeleton is not None:
            self._keep_outline(recording, keep_bodies)
        return self._last_outline or Outline(recording, self._notes).without_values(keep_bodies)
