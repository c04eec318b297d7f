"""Random programs for the differential test. As a script, it pickles what each of them gives."""

import contextlib
import pickle
import random
import sys

import jax.numpy as jnp
import numpy as np

import autotape as at
from autotape.runtime.control import in_mode
from autotape.runtime.state import local

# In float32, these lie on both sides of 8 bytes, of 1024 bytes and of 8192 elements.
SHAPES = [(1, 1), (1, 2), (3, 1), (3, 4), (16, 16), (16, 17), (64, 128), (65, 128)]
SEEDS = range(64)

sin_and_cos = at.define_op("SinAndCos", lambda x: (jnp.sin(x), jnp.cos(x)))


def sin_and_cos_factory(op):
    sin, cos = op.outputs
    return lambda g, h: g * cos if h is None else g * cos - h * sin


def new_registry():
    """It has no plans yet, and so no templates."""
    registry = at.GradientRegistry(parent=at.default_registry)
    registry.register("SinAndCos", sin_and_cos_factory, none_indices=[1])
    registry.register("Cos", lambda op: lambda g: -g * at.sin(op.inputs[0]))
    return registry


class Run:
    """One run of a program. Every step takes two values of one shape, and gives another."""

    def __init__(self, seed, shape, registry):
        self.random, self.shape, self.registry = random.Random(seed), shape, registry
        self.data = np.random.default_rng(seed)
        self.seen = {}

    def array(self, *shape):
        return self.data.uniform(-1, 1, shape).astype(np.float32)

    def index(self, axis):
        return int(self.random.random() * self.shape[axis])

    def indices(self):
        return self.data.integers(-self.shape[0], self.shape[0], self.shape[0])

    def see(self, name, value):
        self.seen[f"{len(self.seen)}: {name}"] = value

    def read(self, a, b):
        self.see("read", a.numpy())
        return a * b

    def read_a_number(self, a, b):
        self.see("item", np.float32(at.mean(a).item()))
        return a - b

    def by_hand(self, a, b):
        y = at.stop_gradient(a * b)
        self.tapes[-1].record_operation([a, b], [y], lambda g: (g * b, g * a))
        return y

    def by_hand_after_its_use(self, a, b):
        y, other = a + b, a - b
        used = at.sin(y)
        self.tapes[-1].record_operation([a, b], [y, other], lambda g, h: (2 * g + h, g - h))
        return used * other

    def delete(self, a, b):
        y = a * b
        before = at.sin(y)
        self.tapes[-1].delete_trace(y)
        if self.random.random() < 0.5:
            self.tapes[-1].watch(y)
        return before + y * a

    def pause(self, a, b):
        with self.random.choice(self.tapes).stop_recording():
            y = a * b
        return y + at.sin(a)

    def write_rows(self, a, b):
        y = a * 1.0
        for _ in range(3):
            y = y.at[self.index(0)].set(y[self.index(0)] * b[self.index(0)])
        return y

    def inner_gradient(self, a, b):
        with at.Tape(registry=self.registry) as tape:
            tape.watch(a)
            y = at.sin(a * b) * sin_and_cos(a)[0]
        self.ran_a_rule = True
        return tape.gradient(y, a)

    BUILT_IN_STEPS = [
        lambda run, a, b: a + b,
        lambda run, a, b: a * b,
        lambda run, a, b: a * at.tanh(b),
        lambda run, a, b: a * a,
        lambda run, a, b: a / (b * b + 1.0),
        lambda run, a, b: 2.5 - a,
        lambda run, a, b: 2 * a * True,
        lambda run, a, b: a + run.array(run.shape[1]),
        lambda run, a, b: a - [1] * run.shape[1],
        lambda run, a, b: a * run.w,
        lambda run, a, b: run.w - b * run.bias,
        lambda run, a, b: run.w.assign(at.stop_gradient(at.tanh(a))) * b,
        lambda run, a, b: at.exp(-abs(a)),
        lambda run, a, b: at.nn.sigmoid(a) + at.nn.relu(b),
        lambda run, a, b: at.nn.softmax(a) * b,
        lambda run, a, b: at.floor(a) + b,
        lambda run, a, b: (a > b) * a,
        lambda run, a, b: at.where(a > 0.1, a, b),
        lambda run, a, b: a[run.index(0)] * b,
        lambda run, a, b: a[run.index(0), run.index(1)] * b,
        lambda run, a, b: a[::-1, ::-1],
        lambda run, a, b: a.at[:, run.index(1)].add(b[:, 0]),
        lambda run, a, b: a.at[::-2].set(b[::2]),
        lambda run, a, b: a[run.indices()] * b,
        lambda run, a, b: a.at[run.indices()].add(b),
        lambda run, a, b: at.concat([a[:, :1], b, a], axis=1)[:, : run.shape[1]],
        lambda run, a, b: at.mean(at.stack([a, b, a, a, b], axis=1), axis=1),
        lambda run, a, b: a.T.reshape(run.shape) * b,
        lambda run, a, b: at.broadcast_to(a[:, :1], run.shape),
        lambda run, a, b: at.sum(a, axis=0) / run.shape[0] + b,
        lambda run, a, b: at.max(a, axis=1, keepdims=True) * b,
        lambda run, a, b: at.tanh(a @ b.T) @ a / run.shape[0],
        lambda run, a, b: (a.astype(at.float16) * b.astype(at.float16)).astype(at.float32),
        lambda run, a, b: a.astype(at.float16) * b,
        lambda run, a, b: (a * 3.0).astype(at.int32) * b,
        lambda run, a, b: at.real(a * (b + 1j)),
        lambda run, a, b: at.identity_n([a, b])[1] * a,
        lambda run, a, b: at.stop_gradient(a) * b,
        read,
        read_a_number,
        delete,
        pause,
        write_rows,
    ]
    USERS_STEPS = [
        lambda run, a, b: at.cos(a),
        lambda run, a, b: sin_and_cos(a)[0],
        lambda run, a, b: sin_and_cos(a)[1],
        lambda run, a, b: at.add(*sin_and_cos(a)),
        by_hand,
        by_hand_after_its_use,
        inner_gradient,
    ]

    def step(self, values):
        a, b = self.random.choice(values), self.random.choice(values[-2:])
        values.append(self.random.choice(self.steps)(self, a, b))
        if self.random.random() < 0.4:
            del values[self.random.randrange(len(values) - 1)]

    def see_structure(self, name):
        """Templates log the same values by other steps, so the name says if any rule has run."""
        name = f"{name} {'after' if self.ran_a_rule else 'before'} rules"
        steps, outputs, inputs, _, _ = local.state.log.export()
        # The compiled core copies a value of up to 8 bytes, where the reference shares one input.
        large = [~n for n, value in enumerate(inputs) if np.size(value) > 2]
        names = {~n: "small" for n in range(len(inputs))}
        names |= {slot: f"input {number}" for number, slot in enumerate(large)}
        graph = [
            step and (repr(step[0]), repr(step[0].outputs), *map(names.get, step[1:], step[1:]))
            for step in steps
        ]
        self.see(f"graph {name}", (graph, sorted(map(str, map(names.get, outputs, outputs)))))
        for tape in self.tapes:
            recording = tape._recording
            keys = [(plan.name, *indices) for plan, *indices in recording.skeleton().keys()]
            self.see(f"skeleton {name}", keys)
            saved = [node.saved for node in recording.nodes_from(0)]
            self.see(f"saved {name}", [callable(s) or [x.shape for x in s] for s in saved])
            exits = [(str(way), *rest) for way, _, *rest, _ in recording.exits.entries]
            self.see(f"exits {name}", (exits, recording.exits.parents()))

    def outcome(self):
        """All that the program showed, by name: arrays, and structures that must be equal."""
        with in_mode("interpreted"):
            at.sync()
            self.run()
        return self.seen

    def run(self):
        x, y, seed = (at.asarray(self.array(*self.shape)) for _ in range(3))
        self.w, self.bias = at.Variable(self.array(*self.shape)), at.Variable(0.5)
        at.sync()
        sources, values, self.ran_a_rule = [x, y, self.w, self.bias], [x, y], False
        persistent, is_nested = self.random.random() < 0.5, self.random.random() < 0.5
        # The compiled core has a shortcut for a gradient of built-in rules, with no seed.
        is_plain = self.random.random() < 0.4
        self.steps = self.BUILT_IN_STEPS + ([] if is_plain else 2 * self.USERS_STEPS)
        inner = at.Tape(persistent, registry=self.registry)
        outer = at.Tape(registry=self.registry)
        self.tapes = [outer, inner] if is_nested else [inner]
        with outer if is_nested else contextlib.nullcontext():
            outer.watch([x, y])
            with inner:
                inner.watch([x, y][: self.random.randint(1, 2)])
                for _ in range(self.random.randint(4, 14)):
                    self.step(values)
                target = values[-1] * values[-2] + x
            self.see_structure("of the program")
            gradients = inner.gradient(target, [*sources, values[0]], None if is_plain else seed)
            penalty = sum(at.sum(g * g) for g in gradients if g is not None)
        self.ran_a_rule = True
        self.see_structure("of its gradient")
        if persistent:
            gradients += inner.gradient(values, sources)
        if is_nested:
            gradients += outer.gradient(penalty, sources)
        self.w.assign_sub(0.5 * x).assign_add(y)
        for value in [*values, self.w]:
            self.see("value", value.numpy())
        for gradient in gradients:
            self.see("gradient", gradient if gradient is None else gradient.numpy())


def shapes_for(seed):
    """The second makes new sizes of calls and plans that the first has made known."""
    return SHAPES[seed % len(SHAPES)], SHAPES[(seed + 1 + seed // len(SHAPES)) % len(SHAPES)]


if __name__ == "__main__":
    assert not at.stats().native
    outcomes = {
        (seed, shape): Run(seed, shape, new_registry()).outcome()
        for seed in SEEDS
        for shape in shapes_for(seed)
    }
    pickle.dump(outcomes, sys.stdout.buffer)
