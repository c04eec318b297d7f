"""Every backend gives the same values for a graph."""

import numpy as np
import pytest

import autotape as at
from autotape.backends.interpreter import backend as interpreter
from autotape.backends.xla import kernel_by_kernel, whole_graph
from autotape.ir.spec import make_spec
from autotape.runtime.trace import ClosedTrace


@pytest.mark.parametrize("backend", [interpreter, kernel_by_kernel, whole_graph])
def test_runner_takes_new_inputs_on_each_run(backend):
    trace = ClosedTrace()
    x, y = (trace.placeholder(make_spec((3,), np.dtype(np.float32))) for _ in range(2))
    with trace.active():
        first, second = at.identity_n([at.sin(x) * y, x + 2.0])
    run = backend.prepare(trace.graph([second, y, first]).flattened())
    for a, b in np.random.default_rng(0).normal(size=(2, 2, 3)).astype(np.float32):
        np.testing.assert_allclose(run([a, b]), [a + 2, b, np.sin(a) * b], rtol=1e-6)
