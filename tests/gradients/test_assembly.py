"""An assembled backward pass has the steps that tracing the plain pass gives."""

import numpy as np
import pytest
from autotape.gradients.assembly import Assembly
from autotape.runtime.hot_path import keys_of, new_node
from hypothesis import given, settings, strategies as st

import autotape as at
from autotape.gradients.backward import BackwardPass, Request
from autotape.runtime.tensor import spec_of, specs_of
from autotape.runtime.trace import ClosedTrace

STEPS = [
    lambda a, b, w: a + b,
    lambda a, b, w: a * a,
    lambda a, b, w: a * b - w,
    lambda a, b, w: w.read() * at.tanh(a) / b,
    lambda a, b, w: a[1] * b[::-1],
    lambda a, b, w: a[np.array([2, 0, 2])],
    lambda a, b, w: at.stack([a, b, a])[2],
    lambda a, b, w: at.concat([a[:1], b[1:]]),
    lambda a, b, w: at.identity_n([a, b])[1],
    lambda a, b, w: sum(at.identity_n([a, b])),
    lambda a, b, w: at.floor(a) * at.sum(b),
    lambda a, b, w: at.where(a > b, a, 0),
    lambda a, b, w: at.vmap(lambda x: x * b[0])(a),
]
_number = st.integers(0, 20)
PROGRAMS = st.lists(st.tuples(st.sampled_from(STEPS), _number, _number), min_size=1, max_size=10)


def traced(nodes, request, seeds):
    trace = ClosedTrace()
    copies = [
        new_node(None, node.key, (), [*map(trace.placeholder, specs_of(node.saved))])
        for node in nodes
    ]
    given = [seed and trace.placeholder(seed) for seed in seeds]
    inputs = len(trace.input_specs)
    with trace.active():
        gradients = BackwardPass(copies, request).run(given, consume=True)
    graph = trace.graph([g for g in gradients if g is not None])
    return inputs, graph, [g is not None for g in gradients], list(trace.integers)


def expressions(graph, inputs, integers):
    """The outputs as nested calls, whatever the order of the steps."""
    leaves = [*range(inputs), *(("integer", number) for number in integers)]
    return graph.evaluate(
        leaves, lambda call, *xs: [hash((call, i, xs)) for i in range(len(call.outputs))]
    )


@pytest.mark.parametrize("dtype", [at.float32, at.bfloat16, at.complex64])
@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(PROGRAMS, st.lists(_number, min_size=1, max_size=3), _number, st.booleans())
def test_assembled_pass_is_the_traced_one(dtype, program, targets, source, nan_safe):
    with at.execution_mode("deferred"), at.Tape(nan_safe=nan_safe) as tape:
        x, w = at.ones(3, dtype), at.Variable(np.ones(3, dtype))
        tape.watch(x)
        values = [x, w.read(), at.ones(3, dtype)]
        for step, a, b in program:
            if dtype != at.complex64 or step not in STEPS[10:12]:
                values.append(step(values[a % len(values)], values[b % len(values)], w))
    recording = tape._recording
    roots = [y for y in (values[-1 - i % len(values)] for i in targets) if recording.tracks(y)]
    request = Request(
        tuple((recording.node_of(y).index, spec_of(y)) for y in roots),
        tuple(map(recording.indices_of, [x, w, values[source % len(values)]])),
        tape._options,
    )
    nodes, seeds = (
        recording.live_nodes(),
        [spec_of(y) if i % 2 else None for i, y in enumerate(roots)],
    )
    inputs, graph, connected, integers = traced(nodes, request, seeds)
    assembly = Assembly(request, inputs)
    assembled, reached = assembly.graph(keys_of(nodes), seeds)
    assert reached == connected
    assert expressions(assembled, inputs, assembly.integers) == expressions(graph, inputs, integers)
