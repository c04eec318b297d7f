import gc
import weakref

import numpy as np
import pytest

import autotape as at
from autotape.debug.notes import MAX_NOTES
from tests.lines import line

pytestmark = pytest.mark.usefixtures("execution")
# A trace keeps all its tensors.
UNTRACED = pytest.mark.parametrize("execution", ["eager", "deferred"], indirect=True)


@pytest.fixture
def x():
    return at.asarray([1.5, 2.5])


def first_finding(tape, target, source):
    """The report's first finding, which must be the same before and after the backward pass."""
    before = tape.explain(target, source)
    assert tape.gradient(target, source) is None
    after = tape.explain(target, source)
    assert before == after and not after.connected
    headline, finding, remedy, *_ = after.splitlines()
    assert headline.startswith("No gradient reaches") and remedy.startswith("  Remedy: ")
    return finding


def test_never_watched(x):
    with at.Tape() as tape:  # tape
        y = x * x
    assert first_finding(tape, y, x).startswith(
        f"Cause: the source was never watched by the tape entered at {line('tape')},"
    )


def test_watched_too_late(x):
    with at.Tape() as tape:
        y = x * x
        tape.watch(x)  # watch
    assert first_finding(tape, y, x) == (
        "Suspected: the source was watched too late: ops had already run before the watch at "
        f"{line('watch')}."
    )


def test_computed_outside(x):
    with at.Tape() as tape:  # tape
        tape.watch(x)
        y = x * x
    y = at.sum(y)
    assert first_finding(tape, y, x).endswith(f"outside the tape entered at {line('tape')}.")


def test_computed_under_stop_recording(x):
    with at.Tape() as tape:
        tape.watch(x)
        with tape.stop_recording():
            pass
        with tape.stop_recording():  # pause
            square = x * x
        y = at.sum(square)
    assert first_finding(tape, y, x).endswith(f"under stop_recording at {line('pause')}.")


def test_never_entered(x):
    tape = at.Tape()
    tape.watch(x)
    assert first_finding(tape, x * x, x) == "Cause: this tape was never entered."


def test_reset(x):
    with at.Tape() as tape:
        tape.watch(x)
        tape.reset()  # reset
        y = x * x
    assert f"since it was reset at {line('reset')}," in first_finding(tape, y, x)


def test_delete_trace(x):
    with at.Tape() as tape:
        tape.watch(x)
        square = x * x
        tape.delete_trace(square)  # delete
        y = at.sum(square)
    assert first_finding(tape, y, x).endswith(f"delete_trace at {line('delete')}.")


def test_integer_source_or_target(x):
    count = at.Variable(3)
    with at.Tape(persistent=True) as tape:
        tape.watch(x)
        y, index = x * count, at.argmax(x)  # argmax
    assert first_finding(tape, y, count).startswith("Cause: the source has dtype int32")
    assert first_finding(tape, index, x).startswith("Cause: the target has dtype int32")
    assert f"ArgMax at {line('argmax')}," in tape.explain(index, x)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function, at.checkpoint])
@pytest.mark.parametrize(
    "cut, verdict",
    [
        (at.stop_gradient, "Cause: stop_gradient at {} cuts the path."),
        (at.floor, "Cause: Floor at {} is not differentiable."),
        (lambda x: x.astype(int), "cast to an integer or boolean dtype at"),
    ],
)
def test_cut_by_an_op(x, wrap, cut, verdict):
    def f(x):
        hidden = cut(at.sin(x) * 2.0)  # cut
        return hidden * 3.0

    with at.Tape() as tape:
        tape.watch(x)
        y = at.sum(wrap(f)(x))
    assert verdict.format(line("cut")) in first_finding(tape, y, x)


def test_integer_cast(x):
    with at.Tape() as tape:
        tape.watch(x)
        whole = at.astype(x * 2.0, at.int32)  # cast
        y = whole * 1.5
    assert first_finding(tape, y, x) == (
        "Suspected: a value that depends on the source was cast to an integer or boolean dtype at "
        f"{line('cast')}."
    )


@UNTRACED
def test_comparison_of_a_value_whose_history_was_freed_may_depend(x):
    with at.Tape() as tape:
        tape.watch(x)
        y = at.where(at.sin(at.sin(at.sin(at.sin(x)))) > 0, 1.0, 0.0)  # compare
    assert f"may depend on the source went into Greater at {line('compare')}" in first_finding(
        tape, y, x
    )


def test_assign(x):
    v = at.Variable([0.0, 0.0], trainable=False)
    with at.Tape() as tape:
        tape.watch([x, v])
        v.assign(x * x)  # assign
        y = at.sum(v)
    finding = first_finding(tape, y, x)
    assert finding.startswith("Cause:") and f"by assign at {line('assign')}," in finding


@pytest.mark.parametrize("name", ["numpy", "item", "jax", "tolist"])
def test_leaving_by_a_method(x, name):
    with at.Tape() as tape:
        tape.watch(x)
        value = getattr(at.sum(at.sin(x * x)), name)()  # leave
        y = at.asarray(value) * 2.0
    assert first_finding(tape, y, x) == (
        "Suspected: a value that depends on the source left for NumPy or Python through "
        f"{name}() at {line('leave')}."
    )


def test_variable_leaving_by_item():
    w = at.Variable(2.0)
    with at.Tape() as tape:
        y = at.sin(w.item())  # leave
    assert first_finding(tape, y, w).endswith(f"through item() at {line('leave')}.")


def test_values_that_are_not_tensors(x):
    with at.Tape() as tape:
        tape.watch(x)
        y = at.sum(x)
    assert "Cause: the target is a NumPy, JAX or Python value" in tape.explain(y.item(), x)
    assert "Cause: the source is a ndarray" in tape.explain(y, np.ones(2))
    with pytest.raises(at.errors.InvalidArgumentError, match="needs the target"):
        tape.explain(None, x)


def test_variable_that_is_not_trainable():
    w = at.Variable(2.0, trainable=False)
    with at.Tape() as tape:  # tape
        y = w * w
    assert first_finding(tape, y, w) == (
        f"Cause: the Variable is not trainable, and the tape entered at {line('tape')} never "
        "watched it."
    )


def test_variable_on_a_tape_that_does_not_watch_them():
    w = at.Variable(2.0)
    with at.Tape(watch_accessed_variables=False) as tape:
        y = w * w
    assert "has watch_accessed_variables=False" in first_finding(tape, y, w)


def test_variable_rebound_to_a_tensor():
    w = at.Variable(2.0)
    w = w - 0.1
    with at.Tape() as tape:
        y = w * w
    assert "Suspected: if it is meant to be a Variable, its name was rebound" in tape.explain(y, w)


def test_unused_source_is_not_blamed_on_the_cuts_of_others(x):
    unused, w = at.Variable(1.0), at.Variable(2.0)
    with at.Tape() as tape:
        y = at.sum(at.stop_gradient(w) * x * (w * w).item() * w * (w > 0))
        y.item()
    assert first_finding(tape, y, unused).endswith("does not depend on the source: it is unused.")


def test_rule_that_gives_none(x):
    registry = at.GradientRegistry(at.default_registry)
    registry.register("Sin", lambda op: lambda g: None)  # rule
    with at.Tape(registry=registry) as tape:
        tape.watch(x)
        y = at.sum(at.sin(x))
    rule = f"the rule of Sin (registered at {line('rule')})"
    assert f"That holds unless {rule} gives None." in tape.explain(y, x)
    assert tape.gradient(y, x) is None
    assert f"Cause: {rule} gave None" in tape.explain(y, x)


@pytest.mark.parametrize("consumed", [False, True])
def test_connected_pair_shows_its_path_and_cut_branches(x, consumed):
    with at.Tape() as tape:
        tape.watch(x)
        hidden = at.sin(at.sin(x))
        y = at.sum(hidden * at.stop_gradient(x))  # cut
        y.item()
    if consumed:
        tape.gradient(y, x)
    report = tape.explain(y, x)
    assert report.connected
    assert report.splitlines()[1:-1] == [
        "Path: source -> Sin (2 times) -> Mul -> Sum -> target",
        f"Cut branch: stop_gradient at {line('cut')} cuts the path.",
    ]
    assert tape.explain(y, hidden).splitlines()[1:] == ["Path: source -> Mul -> Sum -> target"]


def test_path_leads_through_a_traced_function_that_reads_a_variable(x):
    w = at.Variable(2.0)
    with at.Tape() as tape:
        y, other = at.function(lambda x: (at.sin(w) * x, x * x))(x)
    assert tape.explain(y, w).splitlines()[1:] == ["Path: source -> Sin -> Mul -> target"]
    assert not tape.explain(other, w).connected


def test_report_survives_a_later_tape_on_the_same_tensors(x):
    with at.Tape() as tape:
        tape.watch(x)
        y = at.floor(x)
    tape.gradient(y, x)
    report = tape.explain(y, x)
    at.Tape().watch([x, y])
    assert tape.explain(y, x) == report and "Floor" in report


@pytest.mark.parametrize("wrap", [lambda f: f, at.checkpoint])
@UNTRACED
def test_report_holds_no_saved_value(x, no_gc, wrap):
    w = at.Variable(2.0)
    with at.Tape() as tape:
        saved = x * w
        y = wrap(lambda z: at.stop_gradient(at.sin(z)) * (z > 0) * z.numpy())(saved)
    saved = weakref.ref(saved)
    assert tape.gradient(y, w) is None
    assert "stop_gradient" in tape.explain(y, w)
    del y
    if wrap is at.checkpoint:
        gc.collect()  # A trace and its tensors refer to each other.
    assert saved() is None
    w = weakref.ref(w)
    del tape
    assert w() is None


def test_notes_are_bounded(x):
    with at.Tape() as tape:
        tape.watch(x)
        for _ in range(3 * MAX_NOTES):
            y = at.where(x > 0, 1.0, 0.0)
    assert len(tape._inspector._notes.exits) == MAX_NOTES
    report = tape.explain(y, x)
    assert report.count("Greater") == 1 and f"Only the first {MAX_NOTES}" in report


def test_raise_carries_the_report(x):
    with at.Tape() as tape:
        tape.watch(x)
        y = at.floor(x)
    report = tape.explain(y, x)
    with pytest.raises(at.errors.InvalidArgumentError) as caught:
        tape.gradient(y, x, unconnected_gradients="raise")
    assert report in str(caught.value)


def test_optimizer_carries_the_report_after_the_tape_is_gone():
    optax = pytest.importorskip("optax")
    w = at.Variable(1.5, name="w")
    with at.Tape() as tape:
        y = at.floor(w)  # cut
    gradients = tape.gradient(y, [w])
    del tape, y
    with pytest.raises(at.errors.InvalidArgumentError) as caught:
        at.Optimizer(optax.sgd(0.1), [w]).apply(gradients)
    assert f"Cause: Floor at {line('cut')} is not" in str(caught.value)


def test_tape_inside_a_traced_function(x):
    @at.function
    def f(x):
        with at.Tape() as tape:
            tape.watch(x)
            y = at.stop_gradient(x)  # cut
        return tape.gradient(y, x, unconnected_gradients="raise")

    with pytest.raises(at.errors.InvalidArgumentError) as caught:
        f(x)
    assert f"stop_gradient at {line('cut')} cuts" in str(caught.value)


def test_copied_into_a_new_variable():
    w = at.Variable(2.0)
    with at.Tape() as tape:
        fast = at.Variable(w)  # copy
        y = fast * fast
    assert first_finding(tape, y, w).startswith(
        "Cause: a value that depends on the source was copied into a new Variable at "
        + line("copy")
    )


def test_a_slice_that_the_target_does_not_use(x):
    with at.Tape() as tape:
        tape.watch(x)
        y, first = x * x, x[0]
    assert "made by Slice, and the target uses that op's input" in first_finding(tape, y, first)
    assert "such as x[:, 0]" in tape.explain(y, x[1])


def test_arithmetic_on_a_missing_gradient_points_to_explain(x):
    with pytest.raises(at.errors.InvalidArgumentError, match="tape.explain"):
        at.multiply(x, None)
