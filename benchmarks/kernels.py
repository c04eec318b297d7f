"""Times the forward and backward pass of single heavy float32 kernels beside PyTorch's own."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import autotape as at
from benchmarks.engines import Step
from benchmarks.suite import Suite, main

Shape = tuple[int, ...]


class Kernel(NamedTuple):
    """One function in each library. PyTorch's takes its module first, since that is optional."""

    inputs: Sequence[np.ndarray]
    output_shape: Shape
    autotape: Callable[..., Any]
    jax: Callable[..., Any]
    torch: Callable[..., Any]


def _normal(*shapes: Shape) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def _distinct(shape: Shape) -> list[np.ndarray]:
    """An input without ties, at which the libraries' gradients differ."""
    count = math.prod(shape)
    return [(np.random.default_rng(0).permutation(count) / count).astype(np.float32).reshape(shape)]


def conv(*, batch: int = 32, side: int = 28, channels: int = 64, groups: int = 1) -> Kernel:
    """A 3x3 convolution that keeps the size and the number of channels."""
    shape, layout = (batch, side, side, channels), ("NHWC", "HWIO", "NHWC")
    return Kernel(
        _normal(shape, (3, 3, channels // groups, channels)),
        shape,
        lambda x, w: at.nn.conv(x, w, padding="SAME", groups=groups),
        lambda x, w: jax.lax.conv_general_dilated(
            x, w, (1, 1), "SAME", dimension_numbers=layout, feature_group_count=groups
        ),
        # The permutations are views, which give PyTorch its faster channels-last kernels.
        lambda torch, x, w: torch.conv2d(
            x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), padding=1, groups=groups
        ).permute(0, 2, 3, 1),
    )


def depthwise(*, batch: int = 32, side: int = 28, channels: int = 64) -> Kernel:
    """A 3x3 convolution of each channel alone."""
    return conv(batch=batch, side=side, channels=channels, groups=channels)


def attention(*, batch: int = 1, tokens: int = 1024, heads: int = 12, width: int = 64) -> Kernel:
    """Causal attention."""
    shape = batch, tokens, heads, width
    return Kernel(
        _normal(shape, shape, shape),
        shape,
        functools.partial(at.nn.dot_product_attention, is_causal=True),
        functools.partial(jax.nn.dot_product_attention, is_causal=True),
        lambda torch, *qkv: torch.nn.functional.scaled_dot_product_attention(
            *(x.transpose(1, 2) for x in qkv), is_causal=True
        ).transpose(1, 2),
    )


def sort(*, rows: int = 256, length: int = 4096) -> Kernel:
    """Each row, sorted."""
    shape = rows, length
    return Kernel(_distinct(shape), shape, at.sort, jnp.sort, lambda torch, x: torch.sort(x)[0])


def top_k(*, rows: int = 64, length: int = 32768, k: int = 50) -> Kernel:
    """The largest values of each row."""
    return Kernel(
        _distinct((rows, length)),
        (rows, k),
        lambda x: at.top_k(x, k)[0],
        lambda x: jax.lax.top_k(x, k)[0],
        lambda torch, x: torch.topk(x, k)[0],
    )


def max_pool(*, batch: int = 32, side: int = 56, channels: int = 64) -> Kernel:
    """Overlapping 3x3 windows with stride 2, padded by 1."""
    pooled, padding = (side + 1) // 2, ((0, 0), (1, 1), (1, 1), (0, 0))
    return Kernel(
        _distinct((batch, side, side, channels)),
        (batch, pooled, pooled, channels),
        lambda x: at.nn.max_pool(x, 3, 2, 1),
        lambda x: jax.lax.reduce_window(
            x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding
        ),
        lambda torch, x: torch.max_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1),
    )


KERNELS: dict[str, Callable[..., Kernel]] = {
    kernel.__name__: kernel for kernel in (conv, depthwise, attention, sort, top_k, max_pool)
}

# Gives the output, then each input's gradient.
Passes = Callable[[], Sequence[Any]]


def _torch(kernel: Kernel, seed: np.ndarray) -> Passes:
    import torch

    inputs = [torch.tensor(x, requires_grad=True) for x in kernel.inputs]
    gradient = torch.tensor(seed)

    def passes() -> Sequence[Any]:
        output = kernel.torch(torch, *inputs)
        return output.detach(), *torch.autograd.grad(output, inputs, gradient)

    return passes


def _autotape(kernel: Kernel, seed: np.ndarray) -> Passes:
    inputs, gradient = [at.Variable(x) for x in kernel.inputs], at.asarray(seed)

    def passes() -> Sequence[Any]:
        with at.Tape() as tape:
            output = kernel.autotape(*inputs)
        return output, *tape.gradient(output, inputs, gradient)

    return passes


def _jit(kernel: Kernel, seed: np.ndarray) -> Passes:
    @jax.jit
    def passes(gradient: Any, *inputs: Any) -> Sequence[Any]:
        output, backward = jax.vjp(kernel.jax, *inputs)
        return output, *backward(gradient)

    return functools.partial(passes, *map(jnp.asarray, (seed, *kernel.inputs)))


PASSES = {"torch": _torch, "autotape": _autotape, "jax.jit": _jit}


def make_step(name: str, engine: str, **sizes: int) -> Step:
    """A step that runs both passes, from a random output gradient, and reads them into NumPy."""
    kernel = KERNELS[name](**sizes)
    seed = np.random.default_rng(1).standard_normal(kernel.output_shape, np.float32)
    passes = PASSES[engine](kernel, seed)
    names = ["output", *(f"gradient {i}" for i in range(len(kernel.inputs)))]
    return lambda _: dict(zip(names, map(np.asarray, passes()), strict=True))


if __name__ == "__main__":
    main(Suite(list(KERNELS), make_step), "python -m benchmarks.kernels", __doc__)
