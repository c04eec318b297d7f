"""Rolled loops give what running op by op gives, and compile once for many lengths."""

from unittest import mock

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings, strategies as st

import autotape as at
from autotape.backends import policy
from autotape.backends.xla.loops.rolling import roll
from autotape.ir.caches import Cache

RNG = np.random.default_rng(0)
X, W = RNG.uniform(-1, 1, (2, 3))
SEQUENCE = RNG.uniform(-1, 1, (70, 3))
OPS = [
    lambda a, b: at.tanh(a + b),
    lambda a, b: at.sin(a) * b,
    lambda a, b: (a - b) * 0.5,
    lambda a, b: at.where(a > 0.1, a, b),
    lambda a, b: at.identity_n([a, at.sin(b)])[1],
    lambda a, b: a[::-1] * at.cos(b[1]),
]


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def with_gradients(model):
    def differentiated(*inputs):
        with at.Tape() as tape:
            tape.watch(inputs)
            outputs = model(*inputs)
        return outputs, tape.gradient(outputs, inputs)

    return differentiated


def compare_with_eager(model, inputs, mode="deferred", tolerance=1e-9):
    """Gives the graphs that were rolled."""
    rolled = []

    def spy(graph):
        result = roll(graph)
        rolled.extend([result.graph] if result else [])
        return result

    runs = at.stats().program_runs
    with mock.patch.multiple(policy, roll=spy, _accounts=Cache("accounts", 10**6)):
        got = at.testing.run_model(model, inputs, mode)
    assert at.stats().program_runs > runs
    want = at.testing.run_model(model, inputs, "eager")
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a.astype(float), b.astype(float), tolerance, tolerance)
    return rolled


STEPS = st.tuples(st.integers(0, len(OPS) - 1), st.integers(0, 20), st.integers(0, 20))


@settings(
    max_examples=20,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
@given(
    body=st.lists(STEPS, min_size=1, max_size=4),
    trips=st.integers(24, 34),
    glitches=st.dictionaries(st.integers(0, 33), STEPS, max_size=2),
    kept=st.sampled_from(["last", "some", "all"]),
    mode=st.sampled_from(["deferred", "traced"]),
)
def test_random_loops_and_nearly_repeating_ones(body, trips, glitches, kept, mode):
    def model(x, w, sequence):
        history = [x, w, x * w]
        for t in range(trips):
            # Carried values of several lags, constants, moving indices and changing numbers
            pool = [history[-1], history[-2], history[-3], w, sequence[t], sequence[-2 * t - 1]]
            pool.append(history[-1] * (1 / (t + 1)))
            for op, a, b in [glitches.get(t, body[0]), *body[1:]]:
                pool.append(OPS[op](pool[a % len(pool)], pool[b % len(pool)]))
            history.append(at.tanh(pool[-1] + history[-1]))
        return {"last": history[-1], "some": history[::7], "all": at.stack(history, -1)}[kept]

    rolled = compare_with_eager(with_gradients(model), [X, W, SEQUENCE], mode)
    assert rolled or glitches


def pendulums(q, k, trips=30):
    v = k
    for _ in range(trips):
        v = v - at.sin(q) * k * 0.1
        q = q + v * 0.1
    return at.sum(q * q)


def nested(q, k):
    for _ in range(5):
        q = at.tanh(q * pendulums(q, k, 12))
    return q


def same_calls_with_alternating_wiring(a, b):
    for _ in range(40):
        a, b = a + b, b + b
    return a


def a_value_of_the_first_trip_is_reused(x, w):
    first = None
    for _ in range(30):
        y = at.sin(x)
        first = y if first is None else first
        x = y * first + w
    return x


def a_list_of_inputs(x, w):
    for row in SEQUENCE[:30]:
        x = at.tanh(x * w + row)
    return x


@pytest.mark.parametrize(
    "model",
    [
        pendulums,
        nested,
        same_calls_with_alternating_wiring,
        a_value_of_the_first_trip_is_reused,
        a_list_of_inputs,
        lambda x, w: at.vmap(pendulums, (0, None))(at.stack([x, w]), w),
        lambda x, w: at.grad(pendulums)(x, w),
    ],
)
def test_a_loop_and_its_backward_pass_are_rolled(model):
    graphs = compare_with_eager(with_gradients(model), [X, W])  # An inner gradient ends one.
    assert sum(call.op.name == "Loop" for graph in graphs for call in graph.calls()) >= 2


def test_weakly_typed_values_do_not_widen_half_precision():
    def model(x):
        for t in range(20):
            x = at.sin(x * at.where(x > 0, 1.0, 0.5) + t * 0.01)
        return x

    assert compare_with_eager(with_gradients(model), [X.astype(at.bfloat16)], tolerance=0.05)


def test_the_program_does_not_grow_with_the_trip_count():
    def size(trips):
        model = with_gradients(lambda q, k: pendulums(q, k, trips))
        (graph,) = compare_with_eager(model, [X, W])
        return sum(call.weight for call in graph.calls())

    assert size(40) == size(400)


def test_sequences_of_many_lengths_share_one_program():
    def model(h, w, sequence):
        with at.Tape() as tape:
            tape.watch(w)
            for row in sequence:
                h = at.tanh(h * w + row)
        return tape.gradient(h, w)

    compare_with_eager(model, [X, W, SEQUENCE[:40]])
    compilations = at.stats().compilations
    for length in (41, 47, 59):
        compare_with_eager(model, [X, W, SEQUENCE[:length]])
    assert at.stats().compilations == compilations


@pytest.mark.parametrize("mode", ["eager", "deferred"])
def test_a_sliced_input_that_is_also_a_result_gets_no_spare_rows(mode):
    sequence = at.Variable(SEQUENCE[:19])

    @at.function
    def model(h):
        rows = sequence.read()
        for row in rows:
            h = at.tanh(h + row)
        return h, rows

    _, rows = at.testing.run_model(model, [X], mode)
    np.testing.assert_array_equal(rows, SEQUENCE[:19], strict=True)


@pytest.mark.parametrize("first", [0, 5])
def test_a_sliced_input_that_is_one_of_many_gets_no_spare_rows(first):
    def model(h, *sequences):
        for row in sequences[first]:
            h = at.sin(h * 0.5 + row)
        for sequence in sequences:
            h = at.tanh(h * sequence[0] + sequence[1]) * 0.9
        return h

    sequences = [SEQUENCE[i : i + 19] for i in range(12)]
    assert compare_with_eager(model, [X, *sequences])


def test_a_loop_over_sequences_that_an_inner_loop_slices():
    def model(h, *sequences):
        for sequence in sequences:
            for row in sequence:
                h = at.tanh(h + row)
            h = at.cos(h)
        return h

    assert compare_with_eager(model, [X, *(SEQUENCE[i : i + 12] for i in range(10))])


TYPED_STARTS = [
    lambda: at.multiply(0.1, 1.0),
    lambda: at.add(2, 1),
    lambda: at.asarray(np.float16([0.1, 0.3])),
    lambda: at.asarray([0.1, 0.3], at.bfloat16),
    lambda: at.asarray(np.float32(0.1)),
    lambda: at.asarray(np.int8([1, 2])),
    lambda: at.asarray([True, False]),
]
# They only compare and select, so every mode must give the same bits.
TYPED_OPS = [
    lambda a, b: a * 1,
    lambda a, b: at.maximum(a, b),
    lambda a, b: at.where(a >= b, a, 0.1),
    lambda a, b: at.where(a == b, 1, b),
    lambda a, b: at.minimum(a, 0.3),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_loops_of_weak_types_and_mixed_dtypes(seed):
    rng = np.random.default_rng(seed)
    starts = rng.choice(len(TYPED_STARTS), 3, replace=False)
    body = rng.integers(0, [len(TYPED_OPS), 3, 3, 3], (4, 4))

    def model():
        values, kept = [TYPED_STARTS[start]() for start in starts], []
        for _ in range(30):
            for op, a, b, target in body:
                values[target] = TYPED_OPS[op](values[a], values[b])
                kept.append(values[target] >= np.float16(0.1))
        return values, kept

    assert compare_with_eager(model, [], "deferred" if seed % 2 else "traced", tolerance=0)
