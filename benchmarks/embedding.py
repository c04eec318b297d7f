"""A training step that reads 1,024 rows of a large table, against PyTorch's sparse gradients."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import optax

import autotape as at
from benchmarks.command import positive, row

WIDTH, BATCH, RATE = 64, 1024, 0.1
UPDATES = "assign_sub", "sgd", "adagrad"
Step = Callable[[np.ndarray], float]


def ours(update: str, size: int) -> Step:
    table = at.Variable(np.zeros((size, WIDTH), np.float32))
    if update != "assign_sub":
        optimizer = at.Optimizer(getattr(optax, update)(RATE), table)

    def step(ids: np.ndarray) -> float:
        with at.Tape() as tape:
            loss = at.sum((table[ids] - 1) ** 2)
        gradient = tape.gradient(loss, table)
        if update == "assign_sub":
            table.assign_sub(RATE * gradient)
        else:
            optimizer.apply(gradient)
        return loss.item()

    return step


def theirs(update: str, size: int) -> Step:
    import torch

    table = torch.zeros(size, WIDTH, requires_grad=True)
    adagrad = functools.partial(torch.optim.Adagrad, initial_accumulator_value=0.1)
    optimizer: Any = (adagrad if update == "adagrad" else torch.optim.SGD)([table], RATE)

    def step(ids: np.ndarray) -> float:
        optimizer.zero_grad()
        rows = torch.nn.functional.embedding(torch.from_numpy(ids), table, sparse=True)
        loss = ((rows - 1) ** 2).sum()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def measured(step: Step, size: int, steps: int) -> tuple[float, float]:
    """The last loss, and the median seconds of a step."""
    seconds = []
    for ids in np.random.default_rng(0).integers(size, size=(steps, BATCH)):
        start = time.perf_counter()
        loss = step(ids)
        seconds.append(time.perf_counter() - start)
    return loss, statistics.median(seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.embedding", description=__doc__)
    parser.add_argument("--rows", type=positive, default=1_000_000, help="of the table")
    parser.add_argument("--steps", type=positive, default=200, help="how many to time")
    options = parser.parse_args()
    print(row("Update", "Step (ms)", "torch's step (ms)", "Ratio to torch"))
    print(row("---", *["---:"] * 3))
    for update in UPDATES:
        (loss, step), (expected, baseline) = (
            measured(engine(update, options.rows), options.rows, options.steps)
            for engine in (ours, theirs)
        )
        assert abs(loss - expected) <= 1e-4 * expected, "The losses differ."
        cells = f"{step * 1e3:.2f}", f"{baseline * 1e3:.2f}", f"{step / baseline:.2f}"
        print(row(update, *cells), flush=True)
