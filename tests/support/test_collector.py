import gc

import pytest

import autotape as at
from autotape.support.collector import THRESHOLD


@pytest.fixture(autouse=True)
def threshold():
    gc.collect()  # Tapes that earlier tests left in cycles
    before = gc.get_threshold()
    gc.set_threshold(555)
    yield
    gc.set_threshold(*before)


def long_tape(**options):
    x = y = at.asarray(1.0)
    with at.Tape(**options) as tape:
        tape.watch(x)
        for _ in range(200):
            y = y + x
        assert gc.get_threshold()[0] == THRESHOLD
    return tape, y, x


def test_the_threshold_returns_when_the_last_long_tape_is_done():
    (first, y, x), second = long_tape(), long_tape()
    assert first.gradient(y, x).item() == 201
    assert gc.get_threshold()[0] == THRESHOLD
    del second
    assert gc.get_threshold()[0] == 555


def test_a_very_long_tape_is_never_scanned():
    def collections():
        return sum(generation["collections"] for generation in gc.get_stats())

    x = y = at.asarray(1.0)
    with at.execution_mode("deferred"), at.Tape() as tape:
        tape.watch(x)
        for step in range(50_000):
            y = y * x
            if step == 1000:
                before = collections()
    assert collections() == before
    assert tape.gradient(y, x).item() == 50_001
    assert gc.get_threshold()[0] == 555


def test_a_persistent_tape_lets_go_when_it_is_left():
    tape, y, x = long_tape(persistent=True)
    assert gc.get_threshold()[0] == 555
    with tape:
        assert gc.get_threshold()[0] == THRESHOLD
    assert gc.get_threshold()[0] == 555
    assert tape.gradient(y, x).item() == 201


def test_a_threshold_that_the_user_sets_meanwhile_stays():
    tape, y, x = long_tape()
    gc.set_threshold(777)
    tape.gradient(y, x).item()
    assert gc.get_threshold()[0] == 777


@pytest.mark.parametrize("transform", [at.function, at.checkpoint])
def test_a_long_trace_holds_the_threshold_until_its_code_returns(transform):
    seen = []

    def f(x):
        for _ in range(200):
            x = x + 1.0
        seen.append(gc.get_threshold()[0])
        return x * x

    assert at.grad(transform(f))(1.0).item() == 402
    assert seen == [THRESHOLD]
    assert gc.get_threshold()[0] == 555


def test_a_long_trace_that_raises_lets_go():
    @at.function
    def f(x):
        for _ in range(200):
            x = x + 1.0
        raise KeyError

    with pytest.raises(KeyError) as kept:
        f(1.0)
    assert kept.traceback
    assert gc.get_threshold()[0] == 555
