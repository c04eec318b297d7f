"""Times a Jacobian, a Hessian-vector product and per-example gradients beside torch.func."""

import argparse
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import autotape as at
from benchmarks.command import in_fresh_process, positive, row, timing_cells, timing_header
from benchmarks.engines import AUTOTAPE, BASELINE, ENGINES, Step, torch_namespace
from benchmarks.measure import measure_steps
from benchmarks.namespace import Namespace
from benchmarks.workloads import Arrays, mlp, mlp_logits


class Transforms(NamedTuple):
    """One engine's functions, and its transformations of functions."""

    xp: Namespace
    tensor: Callable[..., Any]
    grad: Callable[..., Any]
    jacobian: Callable[..., Any]
    hvp: Callable[..., Any]  # (f, primal nest, tangent nest)
    vmap: Callable[..., Any]  # (f, axes)


def _torch() -> Transforms:
    import torch
    from torch.func import grad, jacrev, jvp, vmap

    def hvp(f: Callable[..., Any], primal: Any, tangent: Any) -> Any:
        return jvp(grad(f), (primal,), (tangent,))[1]

    return Transforms(torch_namespace(), torch.tensor, grad, jacrev, hvp, vmap)


TRANSFORMS: dict[str, Callable[[], Transforms]] = {
    "torch": _torch,
    "autotape": lambda: Transforms(AUTOTAPE, at.asarray, at.grad, at.jacobian, at.hvp, at.vmap),
}


def jacobian(engine: Transforms, size: int = 256) -> Callable[[], Arrays]:
    """The square Jacobian of an mlp's logits by its input."""
    workload = mlp(inputs=size, hidden=size, classes=size, batch=1)
    p, x = jax.tree.map(engine.tensor, (workload.parameters, workload.batches[0]["x"][0]))
    differentiate = engine.jacobian(functools.partial(mlp_logits, engine.xp, p))
    return lambda: {"jacobian": differentiate(x)}


def hvp(engine: Transforms, **sizes: int) -> Callable[[], Arrays]:
    """The Hessian of the mlp's loss by its parameters, times a random direction."""
    workload, rng = mlp(**sizes), np.random.default_rng(1)
    v = jax.tree.map(lambda p: rng.standard_normal(p.shape, np.float32), workload.parameters)
    p, v, data = jax.tree.map(engine.tensor, (workload.parameters, v, workload.batches[0]))
    return lambda: engine.hvp(lambda p: workload.loss(engine.xp, p, data), p, v)


def per_example(engine: Transforms, **sizes: int) -> Callable[[], Arrays]:
    """The gradient of each example's loss by the mlp's parameters."""
    workload = mlp(**sizes)
    batches_of_one = jax.tree.map(lambda x: x[:, None], workload.batches[0])
    p, data = jax.tree.map(engine.tensor, (workload.parameters, batches_of_one))
    differentiate = engine.vmap(engine.grad(functools.partial(workload.loss, engine.xp)), (None, 0))
    return lambda: differentiate(p, data)


TASKS: dict[str, Callable[..., Callable[[], Arrays]]] = {
    "jacobian": jacobian,
    "hvp": hvp,
    "per_example": per_example,
}


def make_step(task: str, engine: str, **sizes: int) -> Step:
    """A step that computes the task's derivative, and reads it into NumPy."""
    compute = TASKS[task](TRANSFORMS[engine](), **sizes)
    return lambda _: {name: value.numpy() for name, value in compute().items()}


def rows_for(task: str, engines: Sequence[str], rounds: int, block: int) -> list[str]:
    """Checks that the engines agree on one task, times them, and gives their rows."""
    results = measure_steps({name: make_step(task, name) for name in engines}, 1, rounds, block)
    return [row(task, name, *timing_cells(result)) for name, result in results.items()]


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints the table as its rows are measured."""
    parser = argparse.ArgumentParser("python -m benchmarks.derivatives", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--rounds", type=positive, default=12, help="timed blocks for each engine")
    parser.add_argument("--block", type=positive, default=15, help="steps in a block")
    options = parser.parse_args(arguments)
    if not ENGINES[BASELINE].installed():
        parser.error('PyTorch is not installed. Run pip install ".[benchmark]".')
    print(*timing_header("Task", BASELINE), sep="\n", flush=True)
    for task in options.tasks:
        rows = in_fresh_process(rows_for, task, list(TRANSFORMS), options.rounds, options.block)
        print(*rows, sep="\n", flush=True)


if __name__ == "__main__":
    main()
