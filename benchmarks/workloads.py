"""The models. To add one, write a function of integer sizes and list it in `WORKLOADS`."""

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks.namespace import Namespace

Arrays = dict[str, Any]


class Workload(NamedTuple):
    """A step is `loss` and its gradients for `parameters`, on the next of `batches`, in a cycle."""

    loss: Callable[[Namespace, Arrays, Arrays], Any]
    parameters: Arrays
    batches: Sequence[Arrays]
    long: bool = False  # Whether a step has tens of thousands of ops


def _normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _dense(rng: np.random.Generator, name: str, inputs: int, outputs: int) -> Arrays:
    return {
        f"{name}.w": _normal(rng, inputs, outputs) * inputs**-0.5,
        f"{name}.b": _normal(rng, outputs) * 0.1,
    }


def _apply_dense(p: Arrays, name: str, x: Any) -> Any:
    return x @ p[f"{name}.w"] + p[f"{name}.b"]


def ode(*, size: int = 16, steps: int = 100) -> Workload:
    """Pendulums, integrated over one unit of time by a Python loop."""
    dt = 1 / steps

    def loss(xp: Namespace, p: Arrays, data: Arrays) -> Any:
        q, v, k = p["q"], p["v"], p["k"]
        for _ in range(steps):
            v = v - xp.sin(q) * k * dt
            q = q + v * dt
        return xp.sum(q * q)

    rng = np.random.default_rng(0)
    return Workload(loss, {name: _normal(rng, size) for name in "qvk"}, [{}], steps > 1000)


def mlp_logits(xp: Namespace, p: Arrays, x: Any) -> Any:
    """The network of `mlp`, without its loss."""
    x = xp.tanh(_apply_dense(p, "0", x))
    x = xp.tanh(_apply_dense(p, "1", x))
    return _apply_dense(p, "2", x)


def mlp(*, inputs: int = 64, hidden: int = 128, classes: int = 10, batch: int = 64) -> Workload:
    """A classifier with two tanh layers."""

    def loss(xp: Namespace, p: Arrays, data: Arrays) -> Any:
        return xp.cross_entropy(mlp_logits(xp, p, data["x"]), data["labels"])

    rng = np.random.default_rng(0)
    parameters: Arrays = {}
    for layer, shape in enumerate(itertools.pairwise([inputs, hidden, hidden, classes])):
        parameters |= _dense(rng, str(layer), *shape)
    data = {"x": _normal(rng, batch, inputs), "labels": rng.integers(classes, size=batch)}
    return Workload(loss, parameters, [data])


def _recurrent(inputs: int, hidden: int, batch: int, lengths: Sequence[int]) -> Workload:
    def loss(xp: Namespace, p: Arrays, data: Arrays) -> Any:
        xs, h, c = data["xs"], data["zeros"], data["zeros"]
        w, b, recurrent = p["input.w"], p["input.b"], p["recurrent"]
        for t in range(xs.shape[0]):
            gates = xs[t] @ w + h @ recurrent + b
            write = xp.sigmoid(gates[:, :hidden])
            keep = xp.sigmoid(gates[:, hidden : 2 * hidden])
            show = xp.sigmoid(gates[:, 2 * hidden : 3 * hidden])
            c = keep * c + write * xp.tanh(gates[:, 3 * hidden :])
            h = show * xp.tanh(c)
        return xp.sum(h * h)

    rng = np.random.default_rng(0)
    parameters = _dense(rng, "input", inputs, 4 * hidden)
    parameters["recurrent"] = _normal(rng, hidden, 4 * hidden) * hidden**-0.5
    zeros = np.zeros((batch, hidden), np.float32)
    batches = [{"xs": _normal(rng, length, batch, inputs), "zeros": zeros} for length in lengths]
    return Workload(loss, parameters, batches)


def lstm(*, inputs: int = 32, hidden: int = 64, batch: int = 16, steps: int = 30) -> Workload:
    """A hand-written LSTM cell in a Python loop, with its gates taken by slicing."""
    return _recurrent(inputs, hidden, batch, [steps])


def ragged(
    *, inputs: int = 32, hidden: int = 64, batch: int = 16, shortest: int = 8, longest: int = 48
) -> Workload:
    """The LSTM, on every length from `shortest` to `longest` in a shuffled order."""
    if shortest > longest:
        raise ValueError(f"shortest is {shortest}, which is more than longest, {longest}")
    lengths = np.random.default_rng(0).permutation(range(shortest, longest + 1))
    return _recurrent(inputs, hidden, batch, lengths.tolist())


def transformer(
    *, blocks: int = 2, heads: int = 4, head_width: int = 32, tokens: int = 64, batch: int = 8
) -> Workload:
    """Pre-norm encoder blocks, written from basic ops."""
    width = heads * head_width

    def normalized(xp: Namespace, x: Any) -> Any:
        x = x - xp.mean(x, axis=-1, keepdims=True)
        return x * xp.rsqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-5)

    def attention(xp: Namespace, p: Arrays, block: int, x: Any) -> Any:
        q, k, v = (
            xp.permute_dims(
                xp.reshape(x @ p[f"{block}.{name}"], (batch, tokens, heads, head_width)), axes
            )
            for name, axes in (("q", (0, 2, 1, 3)), ("k", (0, 2, 3, 1)), ("v", (0, 2, 1, 3)))
        )
        mixed = xp.softmax(q @ k * head_width**-0.5, -1) @ v
        mixed = xp.reshape(xp.permute_dims(mixed, (0, 2, 1, 3)), (batch, tokens, width))
        return _apply_dense(p, f"{block}.mix", mixed)

    def loss(xp: Namespace, p: Arrays, data: Arrays) -> Any:
        x = data["x"]
        for block in range(blocks):
            x = x + attention(xp, p, block, normalized(xp, x))
            inner = xp.relu(_apply_dense(p, f"{block}.up", normalized(xp, x)))
            x = x + _apply_dense(p, f"{block}.down", inner)
        return xp.mean(x * x)

    rng = np.random.default_rng(0)
    parameters: Arrays = {}
    for block in range(blocks):
        parameters |= {f"{block}.{n}": _normal(rng, width, width) * width**-0.5 for n in "qkv"}
        parameters |= _dense(rng, f"{block}.mix", width, width)
        parameters |= _dense(rng, f"{block}.up", width, 4 * width)
        parameters |= _dense(rng, f"{block}.down", 4 * width, width)
    return Workload(loss, parameters, [{"x": _normal(rng, batch, tokens, width)}])


def convnet(*, side: int = 28, channels: int = 16, classes: int = 10, batch: int = 32) -> Workload:
    """Two 3x3 convolutions, each followed by pooling, and a dense layer."""

    def loss(xp: Namespace, p: Arrays, data: Arrays) -> Any:
        x = data["x"]
        for layer in "01":
            x = xp.max_pool(xp.relu(xp.conv(x, p[f"{layer}.w"]) + p[f"{layer}.b"]))
        return xp.cross_entropy(_apply_dense(p, "2", xp.reshape(x, (batch, -1))), data["labels"])

    rng, side = np.random.default_rng(0), max(side, 4)
    parameters = _dense(rng, "2", (side // 4) ** 2 * 2 * channels, classes)
    for layer, (inputs, outputs) in enumerate([(3, channels), (channels, 2 * channels)]):
        parameters |= _dense(rng, str(layer), 9 * inputs, outputs)
        parameters[f"{layer}.w"] = parameters[f"{layer}.w"].reshape(3, 3, inputs, outputs)
    data = {"x": _normal(rng, batch, side, side, 3), "labels": rng.integers(classes, size=batch)}
    return Workload(loss, parameters, [data])


WORKLOADS: dict[str, Callable[..., Workload]] = {
    "ode": ode,
    "mlp": mlp,
    "lstm": lstm,
    "ragged": ragged,
    "wide": functools.partial(mlp, inputs=784, hidden=1024, batch=512),
    "transformer": transformer,
    "convnet": convnet,
    "long_ode": functools.partial(ode, steps=10_000),
}


def sizes_of(name: str, scale: float = 1.0) -> dict[str, int]:
    """A workload's default sizes, each multiplied by `scale`."""
    parameters = inspect.signature(WORKLOADS[name]).parameters
    return {key: max(1, round(size.default * scale)) for key, size in parameters.items()}
