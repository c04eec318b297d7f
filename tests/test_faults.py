"""An exception from a kernel, a rule, the allocator or a `with` block leaves the engine usable."""

import contextlib
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape import errors
from tests.faults import engine_state


class Fault(Exception):
    pass


@pytest.fixture(autouse=True)
def engine_is_usable_afterwards(execution):
    before = engine_state()
    yield
    assert engine_state() == before
    w = at.Variable(3.0)
    with at.Tape() as tape:
        loss = w * w
    assert w.assign_sub(tape.gradient(loss, w)).item() == -3


@contextlib.contextmanager
def paused_tape():
    with at.Tape() as tape, tape.stop_recording():
        yield


CONTEXTS = [
    at.Tape,
    lambda: at.Tape(persistent=True),
    paused_tape,
    lambda: at.ForwardAccumulator(at.asarray(1.0), 1.0),
    lambda: at.execution_mode("eager"),
    lambda: at.execution_mode("deferred"),
    at.detect_anomalies,
    at.log_compiles,
]


@pytest.mark.parametrize("error", [Fault, KeyboardInterrupt])
def test_exception_inside_each_pair_of_contexts(error):
    before, w = engine_state(), at.Variable(0.0)
    for count, (outer, inner) in enumerate(itertools.product(CONTEXTS, repeat=2), 1):
        with pytest.raises(error), outer(), inner():
            w.assign_add(1.0)
            raise error
        assert engine_state() == before and w.item() == count


def test_contexts_are_left_through_an_exit_stack_and_as_decorators():
    with pytest.raises(Fault), contextlib.ExitStack() as stack:
        for make in CONTEXTS:
            stack.enter_context(make())
        raise Fault

    @at.execution_mode("eager")
    def mode_at_depth(depth):
        return mode_at_depth(depth - 1) if depth else engine_state()["mode"]

    assert mode_at_depth(2) == "eager"


def test_looking_at_exit_does_not_stop_a_tape():
    w = at.Variable(3.0)
    with at.Tape() as tape:
        assert hasattr(tape, "__exit__")
        y = w * w
    assert tape.gradient(y, w).item() == 6


TRANSFORMS = {
    "function": at.function,
    "grad": at.grad,
    "vmap": lambda f: lambda x: at.vmap(f)(x[None])[0],
    "checkpoint": at.checkpoint,
    "cond": lambda f: at.function(lambda x: at.cond(x > 0, f, f, x)),
    "custom_gradient": lambda f: at.custom_gradient(lambda x: (f(x), lambda g: g)),
    "lift": at.lift,
}


def test_exception_inside_each_pair_of_transforms():
    def fails(x):
        raise Fault

    before, x = engine_state(), at.asarray(1.0)
    outers = [transform for name, transform in TRANSFORMS.items() if name != "lift"]
    for outer, inner in itertools.product(outers, TRANSFORMS.values()):
        with pytest.raises(Fault), at.Tape() as tape:
            tape.watch(x)
            outer(inner(fails))(x)
        assert engine_state() == before


square = at.define_op("FaultySquare", lambda x: x * x)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function, at.checkpoint])
@pytest.mark.parametrize("stage", ["factory", "rule", "hook"])
def test_rule_that_raises_at_each_position_of_a_chain(wrap, stage):
    def maybe_fail(here):
        if here == stage and next(calls) == failing:
            raise Fault

    registry = at.GradientRegistry(at.default_registry)

    @registry.register("FaultySquare")
    def factory(op):
        maybe_fail("factory")
        return lambda g: maybe_fail("rule") or (2.0 * g * op.inputs[0],)

    def step():
        with at.Tape(registry=registry) as tape:
            loss = model(w)
            for _ in range(3):
                tape.hook(w, lambda _: maybe_fail("hook"))
        w.assign_sub(tape.gradient(loss, w))

    before = engine_state()
    for failing in range(3):  # noqa: B007
        w, calls = at.Variable(1.0), itertools.count()
        model = wrap(lambda x: square(square(square(x))))
        with pytest.raises(Fault):
            step()
        assert engine_state() == before and w.item() == 1
        step()
        assert w.item() == 1 - 8


def _refuse_zero(x):
    if x == 0:
        raise Fault
    return np.asarray(x)


@at.define_op("NonZero")
def non_zero(x):
    return jax.pure_callback(_refuse_zero, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_kernel_that_raises_in_each_phase_of_a_step(wrap):
    w, b = at.Variable(1.0), at.Variable(1.0)

    @wrap
    def step(forward, backward, update):
        with at.Tape() as tape:
            loss = (w + b) * non_zero(forward)
        dw, db = tape.gradient(loss, [w, b], non_zero(backward))
        w.assign_add(dw)
        b.assign_add(db * non_zero(update))

    for phase in [0, 1, 2] * 2:  # Op by op, and compiled
        old = np.array([w.item(), b.item()])
        with pytest.raises(errors.InternalError, match="NonZero|Function"):
            step(*(at.asarray(float(i != phase)) for i in range(3)))
            at.sync()
        left = np.array([w.item(), b.item()])
        assert left[0] - old[0] in (0, 1) and left[1] == old[1]
        step(*(at.asarray(1.0) for _ in range(3)))
        assert [w.item(), b.item()] == [*(left + 1)]


def test_kernel_that_raises_in_a_program_with_checks():
    checked = at.function(lambda x: non_zero(x) * 2.0)
    with at.detect_anomalies():
        with pytest.raises(errors.InternalError, match="NonZero"):
            checked(0.0)
        assert checked(1.0).item() == 2


HUGE = (2**28, 2**28)  # 256 PiB of float32 is beyond any address space.
spread = at.define_op("Spread", lambda x: jnp.full(HUGE, x))


@pytest.mark.parametrize(
    "allocate",
    [
        spread,
        at.function(spread),
        lambda x: at.broadcast_to(x, HUGE) + 1.0,
        lambda _: at.zeros(HUGE),
        lambda _: at.Variable(at.ones(HUGE)),
    ],
)
def test_impossible_allocation(allocate):
    w = at.Variable(1.0)
    for count in range(2, 5):  # Op by op, and compiled
        unrelated = w.assign_add(1.0) * 2.0
        with pytest.raises(errors.ResourceExhaustedError, match="ran out of memory"):
            allocate(w.read()).jax()
        assert (w.item(), unrelated.item()) == (count, 2 * count)
