import multiprocessing
import os

import jax
import numpy as np
import pytest

import autotape as at
from autotape.backends import forking

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="This platform cannot fork."),
    pytest.mark.filterwarnings("ignore:.*fork"),
]
only_compiled = at.define_op("SortedTotals", lambda x: jax.lax.top_k(x, len(x))[0].cumsum()[::-1])


def in_a_child(function):
    def work():
        try:
            queue.put(function())
        except at.errors.AutotapeError as error:
            queue.put(str(error))

    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    child = context.Process(target=work)
    child.start()
    try:
        return queue.get(timeout=60)
    finally:
        child.kill()


@pytest.mark.parametrize("mode", ["deferred", "compiled", "eager"])
def test_a_child_reads_pending_tensors_and_computes(mode):
    with at.execution_mode(mode):
        pending = only_compiled(at.ones(11))
        assert in_a_child(lambda: (pending * np.arange(1.0, 12)).tolist()[0]) == 11


def test_a_child_that_must_compile_gets_an_error():
    at.ones(2).numpy()
    assert '"spawn"' in in_a_child(lambda: only_compiled(at.ones(1237)).tolist())


def test_a_child_gets_that_error_if_only_jax_had_run(monkeypatch):
    jax.devices()
    monkeypatch.setattr(forking, "counts", {})
    monkeypatch.setattr(forking.core, "interpreted_ops", lambda: 0)
    assert in_a_child(lambda: forking.Process.can_compile) is False
