"""A gradient never silently skips an assignment to a trainable Variable."""

import optax
import pytest

import autotape as at


def slope(w):
    with at.Tape() as tape:
        loss = w**2
    return tape.gradient(loss, w)


def by_hand(w, cut):
    return lambda: w.assign_sub(0.25 * cut(slope(w))) is None


def by_an_optimizer(w, cut):
    optimizer = at.Optimizer(optax.sgd(0.25), w)
    return lambda: optimizer.apply(cut(slope(w)))


def then_read(update, w):
    update()
    return w**2


def in_a_loop(update, w):
    def step(carry, _):
        before = w**2
        update()
        return before, None

    return at.scan(step, at.zeros(()), at.zeros(2))[0]


PROGRAMS = {
    "plain": then_read,
    "traced update": lambda update, w: then_read(at.function(update), w),
    "traced whole": lambda update, w: at.function(lambda: then_read(update, w))(),
    "traced twice": lambda update, w: at.function(lambda: then_read(at.function(update), w))(),
    "loop": in_a_loop,
}


@pytest.mark.parametrize("make_update", [by_hand, by_an_optimizer])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_read_after_an_update_raises_unless_the_cut_is_meant(program, make_update):
    def gradient(cut):
        w = at.Variable(1.0)
        update = make_update(w, cut)
        with at.Tape() as tape:
            y = PROGRAMS[program](update, w)
        return tape.gradient(y, w)

    with pytest.raises(at.errors.InvalidArgumentError, match="through an assignment"):
        gradient(lambda g: g)
    assert gradient(at.stop_gradient) == 1  # Of w**2, at 0.5


def by_a_carry(w, x):
    def step(carry, _):
        w.assign(carry)
        return 2 * x, None

    at.scan(step, at.zeros(()), at.zeros(2))


BY_ARGUMENTS = {
    "function": lambda w, x: at.function(lambda x: w.assign(2 * x) is None)(x),
    "cond": lambda w, x: at.function(at.cond)(x > 0, lambda x: +w.assign(x), lambda x: x, x),
    "scan": lambda w, x: at.function(lambda: at.scan(lambda c, x: (c, +w.assign(x)), x, x[None]))(),
    "carry": lambda w, x: at.function(lambda: by_a_carry(w, x))(),
    "checkpoint": lambda w, x: at.checkpoint(lambda x: x if w.assign(x) is w else x)(x),
}


@pytest.mark.parametrize("update", BY_ARGUMENTS)
def test_an_update_may_come_from_an_argument(update):
    w, x = at.Variable(1.0), at.asarray(3.0)
    with pytest.raises(at.errors.InvalidArgumentError, match="through an assignment"):
        with at.Tape() as tape:
            tape.watch(x)
            BY_ARGUMENTS[update](w, x)
            y = w * x
        tape.gradient(y, x)


def test_a_read_that_the_target_does_not_depend_on_is_no_obstacle(execution):
    w, mean = at.Variable(3.0), at.Variable(0.0, trainable=False)
    with at.Tape() as tape:
        y = w**2
        mean.assign(y)
        w.assign(y)
        logged = w + 1
        y = y * mean * at.stop_gradient(w)
    assert logged == 10 and tape.gradient(y, w) == 6 * 9 * 9
