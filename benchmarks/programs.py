"""Whole programs that change from step to step. Each has one source, and gives its losses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.libraries import Library

Program = Callable[[Library, float], list[float]]


def _weights(lib: Library, rng: np.random.Generator, *shapes: tuple[int, ...]) -> list[Any]:
    return [lib.parameter(_normal(rng, *shape) * shape[0] ** -0.5) for shape in shapes]


def _normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _times(count: int, scale: float) -> range:
    return range(max(2, round(count * scale)))


def _random_tree(rng: np.random.Generator, leaves: int) -> Any:
    if leaves == 1:
        return int(rng.integers(100))
    left = int(rng.integers(1, leaves))
    return _random_tree(rng, left), _random_tree(rng, leaves - left)


def tree(lib: Library, scale: float) -> list[float]:
    """A recursive network of width 32 on 500 trees of 5 to 40 leaves."""
    rng = np.random.default_rng(0)
    words, w, b, out = parameters = _weights(lib, rng, (100, 32), (64, 32), (32,), (32,))

    def encode(node: Any) -> Any:
        if isinstance(node, int):
            return words[node]
        return lib.tanh(lib.concat([encode(node[0]), encode(node[1])]) @ w + b)

    def loss(sentence: Any) -> Any:
        return (encode(sentence) @ out - 1.0) ** 2

    trees = [_random_tree(rng, int(rng.integers(5, 41))) for _ in _times(500, scale)]
    return [lib.descend(parameters, 0.001, loss, sentence) for sentence in trees]


def graphs(lib: Library, scale: float) -> list[float]:
    """Three rounds of message passing, of width 64, on 400 batches of 100 to 900 nodes."""
    rng = np.random.default_rng(0)
    *layers, out = parameters = _weights(lib, rng, *[(64, 64)] * 3, (64,))

    def loss(h: Any, senders: Any, receivers: Any) -> Any:
        for w in layers:
            h = lib.relu((h + 0.25 * lib.segment_sum(h[senders], receivers, len(h))) @ w)
        return lib.mean((h @ out - 1.0) ** 2)

    losses = []
    for _ in _times(400, scale):
        nodes = int(rng.integers(100, 901))
        batch = _normal(rng, nodes, 64), *rng.integers(nodes, size=(2, 3 * nodes))
        losses.append(lib.descend(parameters, 0.001, loss, *map(lib.array, batch)))
    return losses


def policy(lib: Library, scale: float) -> list[float]:
    """A policy gradient that reads its action at each of 10 to 150 steps, for 120 episodes."""
    rng = np.random.default_rng(0)
    w, b, out = parameters = _weights(lib, rng, (4, 32), (32,), (32, 2))

    def loss(steps: int) -> Any:
        state, chosen = _normal(rng, 4), []
        for _ in range(steps):
            log_p = lib.log_softmax(lib.tanh(lib.array(state) @ w + b) @ out, -1)
            action = int(rng.random() > np.exp(lib.numpy(log_p)[0]))
            chosen.append(log_p[action])
            state = 0.9 * state + np.float32(action - 0.5)
        return -lib.mean(lib.stack(chosen) * lib.array(np.linspace(1, 0, steps, dtype="f4")))

    lengths = rng.integers(10, 151, len(_times(120, scale))).tolist()
    return [lib.descend(parameters, 0.01, loss, steps) for steps in lengths]


def decode(lib: Library, scale: float) -> list[float]:
    """Attention over a cache that grows to 300 tokens, 4 times."""
    rng = np.random.default_rng(0)
    wq, wk, wv = (lib.array(_normal(rng, 32, 32) * 32**-0.5) for _ in range(3))
    results = []
    for _ in range(4):
        x = keys = values = lib.array(_normal(rng, 1, 32))
        for _ in _times(300, scale):
            keys, values = lib.concat([keys, x @ wk]), lib.concat([values, x @ wv])
            x = lib.tanh(lib.softmax((x @ wq) @ keys.T * 32**-0.5, -1) @ values + x)
            largest = lib.numpy(x).max()
        results.append(float(largest))
    return results


def adaptive(lib: Library, scale: float) -> list[float]:
    """An ODE fit whose step control reads the error of Heun's method: 120 solves."""
    rng = np.random.default_rng(0)
    (w,) = parameters = _weights(lib, rng, (8, 8))

    def loss(y: Any) -> Any:
        time, step = 0.0, 0.1
        while time < 4:
            first = lib.tanh(y @ w)
            second = lib.tanh((y + step * first) @ w)
            error = step * lib.mean(abs(second - first)).item()
            if error < 4e-3:
                y, time = y + (first + second) * (step / 2), time + step
            # Powers of two keep the engines on the same steps, whatever their rounding.
            step *= 0.5 if error >= 4e-3 else 2.0 if error < 5e-4 and step < 0.4 else 1.0
        return lib.mean(y * y)

    starts = [lib.array(_normal(rng, 8)) for _ in _times(120, scale)]
    return [lib.descend(parameters, 0.001, loss, start) for start in starts]


def notebook(lib: Library, scale: float) -> list[float]:
    """300 small expressions of new shapes, each differentiated once."""
    rng = np.random.default_rng(0)
    expressions = [
        lambda x, w: lib.sum(lib.tanh(x @ w) ** 2),
        lambda x, w: lib.mean(lib.log_softmax(x @ w, -1)[:, 0]),
        lambda x, w: lib.sum(lib.sigmoid(x) * lib.sin(lib.sum(w, 1)) / (1.0 + x * x)),
    ]
    losses = []
    for number in _times(300, scale):
        rows, inner, columns = rng.integers(2, 40, 3).tolist()
        x, w = pair = _weights(lib, rng, (rows, inner), (inner, columns))
        losses.append(lib.descend(pair, 0.1, expressions[number % 3], x, w))
    return losses


def short(lib: Library, scale: float) -> list[float]:
    """A fixed small network, for 300 steps."""
    rng = np.random.default_rng(0)
    w, b, out = parameters = _weights(lib, rng, (8, 32), (32,), (32, 1))
    x, y = lib.array(_normal(rng, 64, 8)), lib.array(_normal(rng, 64, 1))

    def loss() -> Any:
        return lib.mean((lib.tanh(x @ w + b) @ out - y) ** 2)

    return [lib.descend(parameters, 0.05, loss) for _ in _times(300, scale)]


PROGRAMS: dict[str, Program] = {
    program.__name__: program
    for program in (tree, graphs, policy, decode, adaptive, notebook, short)
}
