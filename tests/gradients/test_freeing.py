import pytest

import autotape as at
from tests.probes import probe

pytestmark = pytest.mark.usefixtures("no_gc")


@pytest.mark.parametrize("function", [at.sin, at.exp, lambda x: at.identity_n([x, x])[0]])
@pytest.mark.parametrize("nested", [False, True])
def test_ops_are_freed_with_the_last_tensor_that_they_reach(untraced, function, nested):
    x = at.asarray(1.0)
    with at.Tape() as outer, at.Tape() as tape:
        tape.watch(x)
        outer.watch([x] if nested else [])
        saved = x + 1.0
        y = function(at.sin(saved))
        saved = probe(saved)
        assert saved() is not None
        del y
        assert saved() is None


@pytest.mark.parametrize("how", ["gradient", "reset", "drop the tape", "delete_trace"])
def test_saved_values_are_freed_while_the_target_lives(untraced, how):
    x = at.asarray(1.0)
    with at.Tape() as tape:
        tape.watch(x)
        saved = x + 1.0
        y = at.sin(saved)
    saved = probe(saved)
    assert saved() is not None
    if how == "gradient":
        tape.gradient(y, x)
    elif how == "reset":
        tape.reset()
    elif how == "delete_trace":
        tape.delete_trace(y)
    else:
        del tape
    assert saved() is None


def test_saved_values_are_freed_as_the_pass_goes(untraced):
    x, alive = at.asarray(1.0), []

    def backward(g):
        at.sync()  # Until it has run, the sine's gradient needs the value.
        alive.append(saved() is not None)
        return g

    with at.Tape() as tape:
        tape.watch(x)
        first = x + 1.0
        tape.record_operation([x], [first], backward)
        middle = first + 1.0
        y = at.sin(middle)
    saved = probe(middle)
    del middle
    tape.gradient(y, x)
    assert alive == [False]


def test_delete_trace_untracks_one_tensor(check):
    def model(x):
        with at.Tape() as tape:
            tape.watch(x)
            square = x * x
            before = square * x
            tape.delete_trace(square)
            y = before + square * x
        return tape.gradient(y, [x, square])

    check(model, [3.0], [18, None])


def test_new_tensor_at_a_freed_address_is_not_tracked(untraced):
    x = at.asarray(1.0)
    with at.Tape() as tape:
        tape.watch(x)
        dropped = [x * 2.0 for _ in range(1000)]
        addresses = set(map(id, dropped))
        del dropped
        fresh = [at.asarray(1.0) for _ in range(20_000)]
    assert not addresses.isdisjoint(map(id, fresh))
    assert not tape.should_record(fresh)


# Each eager op is a kernel launch; 20,000 is still far beyond Python's recursion limit.
@pytest.mark.parametrize("mode, length", [("deferred", 1_000_000), ("eager", 20_000)])
def test_long_chain_is_differentiated_and_freed_without_recursion(mode, length):
    with at.execution_mode(mode):
        x = y = at.asarray(1.0)
        with at.Tape(persistent=True) as tape:
            tape.watch(x)
            y = saved = x * 3.0
            y = y * y
            for _ in range(length):
                y = y + 1.0
        assert tape.gradient(y, x).item() == 18
        saved = probe(saved)
        del y
        assert saved() is None
