"""A tool that the package does not know sees the engine through the observer interface alone."""

import jax.numpy as jnp

import autotape as at
from autotape.runtime.control import observing
from autotape.runtime.observer import Observer


class Listener(Observer):
    watches_passes = True

    def __init__(self):
        self.events = []

    def op_ran(self, call, inputs, outputs):
        self.events.append(f"ran {call.op.name}")

    def op_recorded(self, node):
        self.events.append(f"recorded {node.plan.name}")

    def node_reached(self, node, gradient):
        self.events.append(f"reached {node.plan.name}")
        return gradient

    def rule_gave(self, plan, position, result, gradients, saved):
        self.events.append(f"{plan.name} gave {result.item()}")


def test_observer_of_a_thread_sees_a_step_that_the_core_and_the_caches_know(execution):
    slope, listener, x = at.grad(at.exp), Listener(), jnp.zeros(())
    assert [slope(x).item() for _ in range(3)] == [1, 1, 1]
    with observing(listener):
        assert slope(x).item() == 1
    slope(x)
    assert listener.events == [
        "ran Exp",
        "recorded Exp",
        "ran Ones",
        "reached Exp",
        "ran Mul",
        "Exp gave 1.0",
        "reached Leaf",
    ]
