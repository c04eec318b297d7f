"""The loss of an LSTM with diagonal weights that predicts characters' bits, and its gradient."""

from typing import Any

import numpy as np

from benchmarks.gradbench.problem import Functions, Problem, gradient_problem


def _cell(xp: Functions, weight: Any, bias: Any, hidden: Any, cell: Any, x: Any) -> tuple[Any, Any]:
    n = len(hidden)
    gates = xp.concat([x, hidden, x, hidden]) * weight + bias
    keep, admit, emit = (xp.sigmoid(gates[i * n : (i + 1) * n]) for i in range(3))
    cell = cell * keep + admit * xp.tanh(gates[3 * n :])
    return emit * xp.tanh(cell), cell


def _objective(xp: Functions, state: Any, text: Any, layers: Any, ends: Any) -> Any:
    total, x = 0.0, text[0]
    for t in range(1, len(text)):
        following = xp.detached_copy(state)
        x = x * ends[0]
        for i in range(0, len(state), 2):
            hidden, cell = _cell(xp, layers[i], layers[i + 1], state[i], state[i + 1], x)
            following = xp.set_item(following, i, hidden)
            following = xp.set_item(following, i + 1, cell)
            x = following[i]
        state, logits, x = following, x * ends[1] + ends[2], text[t]
        # As in GradBench, these are Python's sums, which read each element, and one starts at 2.
        total = total + sum(x * (logits - xp.log(sum(xp.exp(logits), 2))))
    return -total / ((len(text) - 1) * len(x))


def lstm(*, layers: int = 2, characters: int = 128, bits: int = 7) -> Problem:
    """Each layer has two rows of parameters, weight and bias, and two of state, hidden and cell."""
    rng = np.random.default_rng(0)
    parameters = {"layers": rng.random((2 * layers, 4 * bits)), "ends": rng.random((3, bits))}
    text = rng.integers(2, size=(characters, bits)).astype(np.float64)
    return gradient_problem(_objective, parameters, rng.random((2 * layers, bits)), text)
