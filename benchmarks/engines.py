"""The engines. To add one, write a function from a workload to a step and list it in `ENGINES`."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import autotape as at
from benchmarks.namespace import Namespace
from benchmarks.workloads import Workload

# From a batch's number to the loss and each parameter's gradient, by name.
# They are NumPy's arrays, or without `to_host` the engine's own, which the device has finished.
Step = Callable[[int], dict[str, Any]]

AUTOTAPE = Namespace(
    sin=at.sin,
    tanh=at.tanh,
    rsqrt=at.rsqrt,
    sigmoid=at.nn.sigmoid,
    relu=at.nn.relu,
    softmax=at.nn.softmax,
    sum=at.sum,
    mean=at.mean,
    reshape=at.reshape,
    permute_dims=at.permute_dims,
    conv=functools.partial(at.nn.conv, padding="SAME"),
    max_pool=functools.partial(at.nn.max_pool, window_shape=2),
    cross_entropy=lambda logits, labels: at.mean(
        at.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    ),
)
JAX = Namespace(
    sin=jnp.sin,
    tanh=jnp.tanh,
    rsqrt=jax.lax.rsqrt,
    sigmoid=jax.nn.sigmoid,
    relu=jax.nn.relu,
    softmax=jax.nn.softmax,
    sum=jnp.sum,
    mean=jnp.mean,
    reshape=jnp.reshape,
    permute_dims=jnp.permute_dims,
    conv=lambda x, kernel: jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    ),
    max_pool=lambda x: jax.lax.reduce_window(
        x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
    ),
    cross_entropy=lambda logits, labels: (
        -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1))
    ),
)


def _autotape(
    workload: Workload, transform: Callable[[Any], Any] = lambda f: f, to_host: bool = True
) -> Step:
    parameters = jax.tree.map(at.Variable, workload.parameters)
    batches = jax.tree.map(at.asarray, workload.batches)

    @transform
    def differentiate(batch: Any) -> Any:
        with at.Tape() as tape:
            loss = workload.loss(AUTOTAPE, parameters, batch)
        return loss, tape.gradient(loss, parameters)

    def step(number: int) -> dict[str, Any]:
        loss, gradients = differentiate(batches[number])
        if not to_host:
            results = {"loss": loss} | gradients
            return jax.block_until_ready({name: x.jax() for name, x in results.items()})
        return {"loss": loss.numpy()} | {name: g.numpy() for name, g in gradients.items()}

    return step


def _jax(
    workload: Workload, transform: Callable[[Any], Any] = lambda f: f, to_host: bool = True
) -> Step:
    parameters, batches = jax.tree.map(jnp.asarray, (workload.parameters, workload.batches))
    differentiate = transform(jax.value_and_grad(functools.partial(workload.loss, JAX)))

    def step(number: int) -> dict[str, Any]:
        loss, gradients = differentiate(parameters, batches[number])
        if not to_host:
            return jax.block_until_ready({"loss": loss} | gradients)
        return {"loss": np.asarray(loss)} | {name: np.asarray(g) for name, g in gradients.items()}

    return step


def torch_namespace() -> Namespace:
    """PyTorch's functions. It is imported here, since it is optional."""
    import torch

    return Namespace(
        sin=torch.sin,
        tanh=torch.tanh,
        rsqrt=torch.rsqrt,
        sigmoid=torch.sigmoid,
        relu=torch.relu,
        softmax=torch.softmax,
        sum=torch.sum,
        mean=torch.mean,
        reshape=torch.reshape,
        permute_dims=torch.permute,
        # The permutations are views, which give PyTorch its faster channels-last kernels.
        conv=lambda x, kernel: torch.conv2d(
            x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), padding=1
        ).permute(0, 2, 3, 1),
        max_pool=lambda x: torch.max_pool2d(x.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1),
        cross_entropy=torch.nn.functional.cross_entropy,
    )


def torch_device() -> str:
    """PyTorch's name for JAX's GPU, if it can use it."""
    import torch

    return "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"


def _torch(workload: Workload, to_host: bool = True) -> Step:
    import torch

    xp, device = torch_namespace(), torch_device()
    tensor = functools.partial(torch.tensor, device=device)
    parameters = {n: tensor(p, requires_grad=True) for n, p in workload.parameters.items()}
    batches = jax.tree.map(tensor, workload.batches)
    sources = list(parameters.values())

    def step(number: int) -> dict[str, Any]:
        loss = workload.loss(xp, parameters, batches[number])
        gradients = zip(parameters, torch.autograd.grad(loss, sources), strict=True)
        results = {"loss": loss.detach(), **dict(gradients)}
        if device != "cpu":
            torch.cuda.synchronize()
        return (
            {name: x.numpy(force=device != "cpu") for name, x in results.items()}
            if to_host
            else results
        )

    return step


def _tensorflow(workload: Workload) -> Step:
    import tensorflow as tf

    xp = Namespace(
        sin=tf.sin,
        tanh=tf.tanh,
        rsqrt=tf.math.rsqrt,
        sigmoid=tf.sigmoid,
        relu=tf.nn.relu,
        softmax=tf.nn.softmax,
        sum=tf.reduce_sum,
        mean=tf.reduce_mean,
        reshape=tf.reshape,
        permute_dims=tf.transpose,
        conv=lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"),
        max_pool=lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"),
        cross_entropy=lambda logits, labels: tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        ),
    )
    parameters = jax.tree.map(tf.Variable, workload.parameters)
    batches = jax.tree.map(tf.constant, workload.batches)

    def step(number: int) -> dict[str, Any]:
        with tf.GradientTape() as tape:
            loss = workload.loss(xp, parameters, batches[number])
        gradients = tape.gradient(loss, parameters)
        return {"loss": loss.numpy()} | {name: g.numpy() for name, g in gradients.items()}

    return step


class Engine(NamedTuple):
    """How to make a step, and how much of the benchmark's time the engine gets."""

    make_step: Callable[..., Step]
    module: str
    slow: bool = False  # Timed on fewer steps
    takes_long: bool = True  # Whether it gets through a long workload in minutes
    max_shapes: int | None = None  # Left out of workloads with more batch shapes than this

    def installed(self) -> bool:
        """Whether the engine can be imported."""
        return importlib.util.find_spec(self.module) is not None


BASELINE = "torch"
ENGINES = {
    "torch": Engine(_torch, "torch"),
    "autotape": Engine(_autotape, "autotape"),
    "at.function": Engine(functools.partial(_autotape, transform=at.function), "autotape"),
    "jax.grad": Engine(_jax, "jax", slow=True, takes_long=False),
    # It compiles for seconds for each length of an unrolled loop.
    "jax.jit": Engine(
        functools.partial(_jax, transform=jax.jit), "jax", takes_long=False, max_shapes=4
    ),
    "tensorflow": Engine(_tensorflow, "tensorflow", slow=True),
}
