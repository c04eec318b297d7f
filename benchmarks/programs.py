"""Whole programs that change from step to step. Each has one source, and gives its losses."""

import itertools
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


def _layer(lib: Library, rng: np.random.Generator, inputs: int, outputs: int) -> list[Any]:
    return [*_weights(lib, rng, (inputs, outputs)), lib.parameter(np.zeros(outputs, np.float32))]


def gpt(lib: Library, scale: float) -> list[float]:
    """4 blocks of width 144, with dropout and exact GELU: 50 steps of 2 batches of 512 tokens."""
    rng, width, heads, tokens, words = np.random.default_rng(0), 144, 4, 64, 96
    shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    blocks = [[_layer(lib, rng, *shape) for shape in shapes] for _ in range(4)]
    norms = [[lib.parameter(np.full(width, n, np.float32)) for n in (1, 0)] for _ in range(9)]
    embedding, positions = tables = _weights(lib, rng, (words, width), (tokens, width))
    head = _layer(lib, rng, width, words)
    parameters = [p for part in [*sum(blocks, []), *norms, tables, head] for p in part]
    seen = lib.array(np.tri(tokens, dtype=bool))

    def attention(x: Any) -> Any:
        parts = (x[..., at : at + width] for at in range(0, 3 * width, width))
        q, k, v = (part.reshape(len(x), tokens, heads, -1).swapaxes(1, 2) for part in parts)
        scores = lib.where(seen, q @ k.mT * (width // heads) ** -0.5, -np.inf)
        mixed = lib.dropout(lib.softmax(scores, -1), 0.1) @ v
        return mixed.swapaxes(1, 2).reshape(len(x), tokens, width)

    def loss(inputs: Any, labels: Any) -> Any:
        x = lib.dropout(embedding[inputs] + positions, 0.1)
        for (qkv, mix, up, down), first, second in zip(blocks, norms, norms[4:], strict=False):
            mixed = attention(lib.linear(lib.layer_norm(x, *first), *qkv))
            x = x + lib.dropout(lib.linear(mixed, *mix), 0.1)
            inner = lib.gelu(lib.linear(lib.layer_norm(x, *second), *up))
            x = x + lib.dropout(lib.linear(inner, *down), 0.1)
        return lib.cross_entropy(lib.linear(lib.layer_norm(x, *norms[-1]), *head), labels)

    def batch() -> tuple[Any, Any]:
        text = rng.integers(words, size=(8, tokens + 1))
        return lib.array(text[:, :-1]), lib.array(text[:, 1:])

    step = lib.adamw(parameters, 3e-4)
    return [step(loss, batch(), batch()) for _ in _times(50, scale)]


def pinn(lib: Library, scale: float) -> list[float]:
    """Burgers' equation on 2,000 points, by a network of 6 layers of 24: 200 steps."""
    rng = np.random.default_rng(0)
    *layers, last = (_layer(lib, rng, *pair) for pair in itertools.pairwise([2, *[24] * 6, 1]))
    points = rng.uniform(-1, 1, (2000, 2)).astype(np.float32)
    inside, start = lib.array(points), lib.array(points[:200] * np.float32([1, 0]))

    def solution(x: Any) -> Any:
        for layer in layers:
            x = lib.tanh(lib.linear(x, *layer))
        return lib.linear(x, *last)

    def loss() -> Any:
        u, first, u_xx = lib.slopes(solution, inside)
        residual = first[:, 1] + u * first[:, 0] - 0.01 * u_xx
        misfit = solution(start)[:, 0] + lib.sin(np.pi * start[:, 0])
        return lib.mean(residual**2) + lib.mean(misfit**2)

    step = lib.adamw([p for layer in [*layers, last] for p in layer], 1e-3)
    return [step(loss, ()) for _ in _times(200, scale)]


def cnn(lib: Library, scale: float) -> list[float]:
    """3 convolutions with pooling, on batches of 32 images of five sizes: 100 steps."""
    rng, layers = np.random.default_rng(0), []
    for inputs, outputs in itertools.pairwise([3, 16, 32, 64]):
        w = lib.filters(_normal(rng, 3, 3, inputs, outputs) * (9 * inputs) ** -0.5)
        layers.append([w, lib.parameter(np.zeros(outputs, np.float32))])
    head = _layer(lib, rng, 64, 10)

    def loss(x: Any, labels: Any) -> Any:
        for layer in layers:
            x = lib.max_pool(lib.relu(lib.conv(x, *layer)))
        return lib.cross_entropy(lib.linear(lib.mean_over_space(x), *head), labels)

    def batch(side: int) -> tuple[Any, Any]:
        return lib.images(_normal(rng, 32, side, side, 3)), lib.array(rng.integers(10, size=32))

    step = lib.adamw([p for layer in [*layers, head] for p in layer], 1e-3)
    return [step(loss, batch(24 + 4 * (number % 5))) for number in _times(100, scale)]


PROGRAMS: dict[str, Program] = {
    program.__name__: program
    for program in (tree, graphs, policy, decode, adaptive, notebook, short, gpt, pinn, cnn)
}
