"""Contexts that are left in another order than they were entered, as asyncio's tasks do."""

import math

import pytest

import autotape as at


def overlap(first, second, between):
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    try:
        between()
    finally:
        second.__exit__(None, None, None)


def test_anomaly_detection():
    def still_on():
        with pytest.raises(at.errors.NumericsError):
            at.log(-1.0)

    overlap(at.detect_anomalies(), at.detect_anomalies(), still_on)
    assert math.isnan(at.log(-1.0).item())


def is_deferred():
    y = at.sin(1.0)
    return y is not None and at.stats().pending_ops > 0


def test_execution_mode():
    seen = []
    with at.execution_mode("deferred"):
        modes = at.execution_mode("eager"), at.execution_mode("eager")
        overlap(*modes, lambda: seen.append(is_deferred()))
        assert seen == [False] and is_deferred()


def test_stop_recording():
    x, during = at.Variable(2.0), []
    with at.Tape(persistent=True) as tape:
        overlap(tape.stop_recording(), tape.stop_recording(), lambda: during.append(x * x))
        after = x * x
    assert tape.gradient(during, x) is None and tape.gradient(after, x) == 4
