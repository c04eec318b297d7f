import contextlib

import jax
import pytest

import autotape as at
from autotape.gradients.batching import open_batch
from autotape.runtime.tensor import spec_of
from autotape.runtime.trace_cache import Replay, TraceCache, Traced


@pytest.mark.parametrize(
    "context", [lambda: jax.enable_x64(True), lambda: open_batch(2), at.detect_anomalies]
)
def test_each_context_has_a_trace_of_its_own(context):
    cache, found = TraceCache("a test's", 8), []
    for enter in (contextlib.nullcontext, context) * 2:
        with enter():
            found.append(cache.get("key", Traced))
    assert found[0] is not found[1] and found[:2] == found[2:]


def test_trace_is_stale_once_a_registry_that_it_used_has_changed():
    cache, parent = TraceCache("a test's", 8), at.GradientRegistry()
    child = at.GradientRegistry(parent)
    first, same = (cache.get("key", lambda: Traced([child])) for _ in range(2))
    parent.register_not_differentiable("Any")
    assert same is first and cache.get("key", Traced) is not first


def test_replay_calls_the_ops_without_the_python(execution):
    def function(arguments):
        traces.append(arguments[1])
        return [None, arguments[0] * 2.0]

    traces, x = [], at.asarray(1.0)
    replay = Replay.of("Double", function, [spec_of(x), None])
    assert [replay([value]) for value in (x, x + 2.0)] == [[None, 2], [None, 6]]
    assert traces == [None]
