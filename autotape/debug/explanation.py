"""Says why a gradient is None, or which way it goes."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from autotape.debug.notes import MAX_NOTES, Exit
from autotape.debug.outline import End, Outline
from autotape.debug.paths import Paths, Vertex
from autotape.gradients.plan import MissingPlan, NotDifferentiablePlan
from autotape.runtime.observer import Way
from autotape.support.location import Site, line_of

_MAX_FINDINGS = 8
_MAX_PATH = 12


class Explanation(str):
    """A report to print. `connected` says whether a gradient reaches the source."""

    connected: bool

    def __new__(cls, text: str, connected: bool = False) -> Self:
        report = super().__new__(cls, text)
        report.connected = connected
        return report

    def __repr__(self) -> str:
        return str(self)


class _Finding(NamedTuple):
    what: str
    remedy: str
    certain: bool = True


def explain(
    outline: Outline, targets: Sequence[End], source: End, gave_none: bool = False
) -> Explanation:
    """`gave_none` says that a backward pass has already found no gradient."""
    paths = Paths(outline, targets, source)
    pair = f"the source ({_label(source)}) from the target ({', '.join(map(_label, targets))})"
    path = paths.path()
    findings = [*map(_cut, paths.cuts()), *_exits(outline, paths, targets)]
    connected = path is not None and not gave_none
    if connected:
        lines = [f"A gradient reaches {pair}.", f"Path: {_path_text(path or [])}"]
        lines += dict.fromkeys(_rule_notes(path or []))
        lines += _listed(findings, "Cut branch", "Suspected cut branch")
    else:
        if not source.nodes:
            findings = [*_untracked_source(outline, source), *findings]
        findings = [*_wrong_targets(targets), *findings]
        if path is not None:
            findings += _silent_rules(paths)
        elif not any(finding.certain for finding in findings):
            findings += _suspects(outline, paths, targets, source)
        lines = [f"No gradient reaches {pair}.", *_listed(findings, "Cause", "Suspected")]
    if outline.notes.overflowed:
        lines.append(f"Only the first {MAX_NOTES} events of each kind were noted.")
    return Explanation("\n".join(lines), connected)


def _label(end: End) -> str:
    return " ".join(filter(None, [end.kind, end.name and repr(end.name), str(end.spec or "")]))


def _listed(findings: Iterable[_Finding], certain: str, suspected: str) -> Iterator[str]:
    distinct = sorted(dict.fromkeys(findings), key=lambda finding: not finding.certain)
    for finding in distinct[:_MAX_FINDINGS]:
        yield f"{certain if finding.certain else suspected}: {finding.what}."
        yield f"  Remedy: {finding.remedy}."
    if len(distinct) > _MAX_FINDINGS:
        yield f"And {len(distinct) - _MAX_FINDINGS} more."


def _path_text(path: Sequence[Vertex]) -> str:
    runs = itertools.groupby(vertex.plan.name for vertex in path if vertex.plan)
    names = [name if (n := len([*run])) == 1 else f"{name} ({n} times)" for name, run in runs]
    if len(names) > _MAX_PATH:
        names[_MAX_PATH // 2 : -_MAX_PATH // 2] = [f"... ({len(path)} ops in all)"]
    return " -> ".join(["source", *names, "target"])


def _rule_notes(path: Sequence[Vertex]) -> Iterator[str]:
    for plan, *_ in path:
        if isinstance(plan, MissingPlan):
            yield f"{plan.name} has no gradient rule, so gradient raises. Register one."
        elif plan is not None and not plan.pure:
            yield f"That holds unless {_with_origin(plan.name, plan.origin)} gives None."


def _with_origin(name: str, origin: str) -> str:
    return f"the rule of {name} ({origin})" if origin else f"the body of {name}"


def _at(site: Site | None, op_name: str = "") -> str:
    """The line, and the function that was called there if the op is only a part of it."""
    if site is None:
        return "in a traced function"
    called = site[2]
    # The core has no frames, so what it calls back seems to be called by the user.
    is_other = called.replace("_", "") not in (op_name.lower(), "function", "applycall")
    shown = op_name and is_other and called[:1].isalpha()
    return f"at {line_of(site)}" + (f" (in {called})" if shown else "")


def _cut(vertex: Vertex) -> _Finding:
    assert vertex.plan is not None
    name, site = vertex.plan.name, vertex.origin and vertex.origin.site
    if name == "StopGradient":
        return _Finding(
            f"stop_gradient {_at(site or None, name)} cuts the path",
            "if a gradient should flow there, use the value from before stop_gradient",
        )
    if not isinstance(vertex.plan, NotDifferentiablePlan):
        return _Finding(
            f"the path ends in an input of {name} that is not differentiable",
            "use the source in one of the op's other inputs; if the target is a derivative of a "
            "piecewise linear op such as relu, use a smooth op such as tanh",
        )
    return _Finding(f"{name} {_at(site or None, name)} is not differentiable", _SMOOTH)


_SMOOTH = "use a smooth op in its place, or give it a gradient with at.custom_gradient"
_USE_THE_WHOLE = "take the gradient by the tensor that the target uses, and slice the result"


def _exits(outline: Outline, paths: Paths, targets: Sequence[End]) -> Iterator[_Finding]:
    """The tape cannot see where such a value went next, so most are only suspected."""
    for exit, from_source in paths.exits():
        value = f"a value that {'depends' if from_source else 'may depend'} on the source"
        if exit.way is Way.EXPORT:
            yield _Finding(
                f"{value} left for NumPy or Python through {exit.site[2].strip('_')}() "
                f"{_at(exit.site)}",
                "compute with tensors and autotape's ops, or wrap the code with at.lift or "
                "at.define_host_op",
                certain=False,
            )
        elif exit.way is Way.ASSIGN:
            yield _Finding(
                f"{value} went into a Variable by assign {_at(exit.site)}, and no gradient flows "
                "through an assignment",
                "compute with the assigned tensor itself, not with the Variable",
                certain=from_source and _is_read_later(outline, paths, targets, exit),
            )
        elif exit.way is Way.COPY:
            yield _Finding(
                f"{value} was copied into a new Variable {_at(exit.site)}, and no gradient flows "
                "through that",
                "compute with the tensor itself; tape.watch and at.grad take tensors too",
                certain=from_source and _is_read_later(outline, paths, targets, exit),
            )
        elif exit.way is Way.DELETE:
            yield _Finding(
                f"{value} was untracked by delete_trace {_at(exit.site)}",
                "delete its trace only after the gradient is taken",
                certain=False,
            )
        elif exit.way == "Cast":
            yield _Finding(
                f"{value} was cast to an integer or boolean dtype {_at(exit.site)}",
                "keep it in a float dtype",
                certain=False,
            )
        else:
            yield _Finding(
                f"{value} went into {exit.way} {_at(exit.site, str(exit.way))}, which gives "
                "integers or booleans and is not differentiable",
                _SMOOTH,
                certain=False,
            )


def _is_read_later(outline: Outline, paths: Paths, targets: Sequence[End], exit: Exit) -> bool:
    """Whether the target uses a read of the assigned Variable from after the assignment."""
    reads = outline.variables[exit.variable][2] if exit.variable in outline.variables else ()
    later = [index for index in reads if index >= exit.time]
    return paths.target_uses(later) or any(target.variable == exit.variable for target in targets)


def _wrong_targets(targets: Sequence[End]) -> Iterator[_Finding]:
    if any(target.nodes for target in targets):
        return
    for target in targets:
        if target.spec is None or target.spec.host_scalar:
            yield _Finding(
                "the target is a NumPy, JAX or Python value, not a tensor",
                "differentiate the tensor that it was read from",
            )
        elif not target.spec.inexact:
            yield _Finding(
                f"the target has dtype {target.spec.dtype}, and integers and booleans carry no "
                "gradient",
                "differentiate a float",
            )


def _untracked_source(outline: Outline, source: End) -> Iterator[_Finding]:
    notes = outline.notes
    if source.spec is None:
        yield _Finding(
            f"the source is a {source.kind}, which has no identity for a tape to follow",
            "write x = at.asarray(x), watch that, and compute with it",
        )
    elif not source.spec.inexact:
        yield _Finding(
            f"the source has dtype {source.spec.dtype}, and integers and booleans carry no "
            "gradient",
            "create it with a float dtype, as in at.asarray(3.0)",
        )
    elif source.variable in outline.variables or (source.trainable and outline.watches_variables):
        return
    elif source.variable is not None and not source.trainable:
        yield _Finding(
            f"the Variable is not trainable, and {_tape(outline)} never watched it",
            "create it with trainable=True, or call tape.watch on it",
        )
    elif source.variable is not None:
        yield _Finding(
            f"the Variable was never watched: {_tape(outline)} has watch_accessed_variables=False",
            "call tape.watch on it before it is used",
        )
    elif _watch_of(outline, source) and (
        deleted := [exit for exit in notes.exits if exit.way is Way.DELETE]
    ):
        yield _Finding(
            f"the source was watched, and then untracked by delete_trace {_at(deleted[-1].site)}",
            "delete its trace only after the gradient is taken",
        )
    else:
        since = f" since it was reset {_at(notes.reset)}" if notes.reset else ""
        yield _Finding(
            f"the source was never watched by {_tape(outline)}{since}, nor computed on it from "
            "something watched",
            "call tape.watch on it before it is used",
        )
        yield from _pauses(outline, "the source")
        yield _Finding(
            "if it is a slice or a reshape of an input, such as x[:, 0], that is a new tensor",
            _USE_THE_WHOLE,
            certain=False,
        )
        yield _Finding(
            "if it is meant to be a Variable, its name was rebound to a tensor, as by w = w - step",
            "update a Variable in place, with w.assign_sub(step)",
            certain=False,
        )


def _tape(outline: Outline) -> str:
    entered = outline.notes.entered
    return f"the tape entered {_at(entered)}" if entered else "this tape"


def _watch_of(outline: Outline, source: End) -> tuple[Site, bool] | None:
    """Where the source was watched, and whether ops had already run by then."""
    tensor = source.tensor()
    for site, late, variables, tensors in outline.notes.watches:
        if source.variable in variables or (
            tensor is not None and any(x() is tensor for x in tensors)
        ):
            return site, late
    return None


def _pauses(outline: Outline, subject: str) -> Iterator[_Finding]:
    for site in outline.notes.pauses:
        yield _Finding(
            f"{subject} was computed under stop_recording {_at(site)}",
            "move that computation out of the stop_recording block",
            certain=False,
        )


def _silent_rules(paths: Paths) -> list[_Finding]:
    """There is a path, so a rule on it gave None."""
    plans = {vertex.plan: None for vertex in paths.between() if vertex.plan}
    suspects = [plan for plan in plans if not plan.pure] or [*plans]
    return [
        _Finding(
            f"{_with_origin(plan.name, plan.origin)} gave None for the input that the source feeds",
            "return a gradient for that input, or look for a cut inside it",
            certain=len(suspects) == 1,
        )
        for plan in suspects
    ]


def _suspects(
    outline: Outline, paths: Paths, targets: Sequence[End], source: End
) -> Iterator[_Finding]:
    """The causes that leave no record, because the tape was not looking."""
    if outline.notes.entered is None:
        yield _Finding("this tape was never entered", "compute the target inside `with tape:`")
        return
    watch = _watch_of(outline, source)
    if watch is not None and watch[1]:
        yield _Finding(
            "the source was watched too late: ops had already run before the watch "
            + _at(watch[0]),
            "call tape.watch before the source is first used",
            certain=False,
        )
    yield from _pauses(outline, "a step between the two")
    if (maker := paths.made_beside_the_target()) is not None:
        yield _Finding(
            f"the source is a new tensor made by {maker.name}, and the target uses that op's "
            "input, not its result",
            _USE_THE_WHOLE,
            certain=False,
        )
    is_recorded = any(target.nodes for target in targets)
    subject = "a step between the two" if is_recorded else "the target, which is not on the tape,"
    reset = outline.notes.reset
    outside = _Finding(
        f"{subject} was computed outside {_tape(outline)}"
        + (f", or before its reset {_at(reset)}" if reset else ""),
        "compute every step from the source to the target inside the tape's `with` block",
        certain=False,
    )
    use = "the ops recorded on it lead elsewhere" if paths.source_is_used() else "it is unused"
    unused = _Finding(
        f"the target does not depend on the source: {use}",
        'check that this is the object that the code uses; if so, unconnected_gradients="zero" '
        "gives zeros",
        certain=False,
    )
    yield from (unused, outside) if is_recorded else (outside, unused)
