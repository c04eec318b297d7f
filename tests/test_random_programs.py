"""Random programs, interpreted and compiled, against "eager" and `jax.grad`."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import HealthCheck, given, settings, strategies as st

import autotape as at
from autotape.runtime.control import in_mode


def times_an_array_that_then_changes(xp, a):
    array = np.float32([0.5, -1.0, 0.25])
    result = a * (array if xp is at else array.copy())
    array[:] = np.nan
    return result


def changing_function():
    scale, array = 0.5, np.zeros(3, np.float32)

    def change(new_scale, values):
        nonlocal scale
        scale, array[:] = new_scale, values

    return lambda x: jnp.sin(scale * x + array), change


_function, _change = changing_function()
_lifted = at.lift(_function)  # One function, so one program


def lifted_with_a_closure_that_then_changes(xp, a):
    if xp is not at:
        return jnp.sin(0.5 * a + np.float32([0.5, -1.0, 0.25]))
    _change(0.5, [0.5, -1.0, 0.25])
    result = _lifted(a)
    _change(np.nan, np.nan)
    return result


# Smooth and slow to grow, so that rounding stays far below the tolerance.
OPS = {
    "add": lambda xp, a, b, c: a + b,
    "subtract": lambda xp, a, b, c: a - c * b,
    "multiply": lambda xp, a, b, c: xp.tanh(a * b),
    "divide": lambda xp, a, b, c: a / (1.0 + b * b),
    "exp": lambda xp, a, b, c: xp.exp(xp.sin(a)),
    "broadcast": lambda xp, a, b, c: xp.cos(a) * xp.mean(b),
    "slice": lambda xp, a, b, c: xp.concat([a[1:], b[:1]]),
    "gather": lambda xp, a, b, c: a[np.array([2, 0, 2])] + b[1],
    "changed array": lambda xp, a, b, c: times_an_array_that_then_changes(xp, a),
    "changed closure": lambda xp, a, b, c: lifted_with_a_closure_that_then_changes(xp, a),
    "where": lambda xp, a, b, c: xp.where(np.array([True, False, True]), a, b),
}
_operand = st.integers(0, 5)
_arithmetic = st.tuples(st.sampled_from(list(OPS)), _operand, _operand)
_effect = st.tuples(st.sampled_from(["read", "assign", "variable", "stop"]), _operand, _operand)
_nested = st.recursive(
    st.tuples(st.just("tape"), _operand, st.lists(_arithmetic, min_size=1, max_size=3)),
    lambda inner: st.tuples(
        st.just("tape"), _operand, st.lists(_arithmetic | _effect | inner, min_size=1, max_size=3)
    ),
    max_leaves=2,
)
PROGRAMS = st.lists(st.one_of(_arithmetic, _effect, _nested), min_size=4, max_size=9)


class Autotape:
    xp = at
    stop = staticmethod(at.stop_gradient)

    def __init__(self, variable):
        self.variable = variable.read
        self.assign = lambda value: variable.assign(at.stop_gradient(value))

    def read(self, value):
        value.numpy()

    def derivative(self, function, x):
        x = x.copy()
        with at.Tape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x, unconnected_gradients="zero")


class Jax:
    """A Variable's gradient is that of an offset of zero, added to every read."""

    xp = jnp
    stop = staticmethod(jax.lax.stop_gradient)

    def __init__(self, value, offset):
        self.value, self.offset = value, offset

    def variable(self):
        return self.value + self.offset

    def assign(self, value):
        self.value = self.stop(value)

    def read(self, value):
        pass

    def derivative(self, function, x):
        slope, self.value = jax.grad(lambda x: (function(x).sum(), self.value), has_aux=True)(x)
        self.assign(self.value)
        return slope


def interpret(program, engine, values, constant):
    """Operands count back from the newest value, so most are shared and most reach the result."""
    values = list(values)
    for name, first, second in program:
        a = values[-1 - first % len(values)]
        if name == "tape":

            def body(x, steps=second):
                return interpret(steps, engine, [*values, x], constant)

            values.append(engine.xp.tanh(engine.derivative(body, a)))
        elif name in ("read", "assign"):
            getattr(engine, name)(a)
        elif name == "variable":
            values.append(engine.variable() * engine.xp.sin(a))
        elif name == "stop":
            values.append(engine.stop(a))
        else:
            values.append(OPS[name](engine.xp, a, values[-1 - second % len(values)], constant))
    return values[-1] * values[-2] + values[len(values) // 2]


def run_autotape(program, data, constant):
    x, y, w = at.asarray(data[0]), at.asarray(data[1]), at.Variable(data[2])
    with at.Tape() as tape:
        tape.watch([x, y])
        loss = at.sum(interpret(program, Autotape(w), [x, w.read(), y], constant) * w)
    gradients = tape.gradient(loss, [x, y, w], unconnected_gradients="zero")
    return np.hstack([value.numpy() for value in (loss, w, *gradients)])


def run_jax(program, data, constant):
    def loss(x, y, offset):
        engine = Jax(data[2], offset)
        result = interpret(program, engine, [x, engine.variable(), y], constant)
        return jnp.sum(result * engine.variable()), engine.value

    function = jax.jit(jax.value_and_grad(loss, (0, 1, 2), has_aux=True))
    return np.hstack(jax.tree.leaves(function(data[0], data[1], 0 * data[2])))


@settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(PROGRAMS)
def test_random_program_agrees_in_each_mode_with_jax(program):
    rng = np.random.default_rng(0)
    for repeat in range(4):
        # New data each time: a cached program must not have kept the last run's.
        arguments = program, rng.uniform(-1, 1, (3, 3)).astype(np.float32), 0.5 + repeat
        with at.execution_mode("eager"):
            eager = run_autotape(*arguments)
        with in_mode("interpreted"):
            np.testing.assert_allclose(run_autotape(*arguments), eager, rtol=1e-3, atol=1e-4)
        before = at.stats()
        with at.execution_mode("compiled"):
            deferred = run_autotape(*arguments)
        np.testing.assert_allclose(deferred, eager, rtol=1e-3, atol=1e-4)
    assert at.stats().program_runs > before.program_runs
    assert at.stats().compilations == before.compilations
    np.testing.assert_allclose(deferred, run_jax(*arguments), rtol=1e-3, atol=1e-4)
