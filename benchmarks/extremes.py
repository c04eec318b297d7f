"""Time and memory on very many shapes, Variables or ops, each in a fresh process. Linux only."""

import argparse
import functools
import time
from collections.abc import Callable

import numpy as np

import autotape as at
from benchmarks.command import in_fresh_process, row
from benchmarks.resident import peak_mib, resident_mib


def shapes(count: int) -> None:
    for number in range(count):
        x = at.Variable(np.ones((1 + number % 150, 1 + number // 150), np.float32))
        with at.Tape() as tape:
            loss = at.sum(at.tanh(x) * x)
        tape.gradient(loss, x).numpy()


def variables(count: int, with_adam: bool = False) -> None:
    """Thirty training steps."""
    weights = [at.Variable(np.full((4, 4), i / count, np.float32)) for i in range(count)]
    if with_adam:
        import optax

        optimizer = at.Optimizer(optax.adam(0.01), weights)
    for _ in range(30):
        with at.Tape() as tape:
            loss = sum(at.sum(w * w) for w in weights)
        gradients = tape.gradient(loss, weights)
        if with_adam:
            optimizer.apply(gradients)
        else:
            for w, gradient in zip(weights, gradients, strict=True):
                w.assign_sub(0.01 * gradient)
        loss.item()


def ops(count: int) -> None:
    y = x = at.Variable(np.ones(4, np.float32))
    with at.Tape() as tape:
        for _ in range(count // 4):
            y = y + at.sin(y) * x * 1e-6
    tape.gradient(y, x).numpy()


def scalar_ops(count: int) -> None:
    """Every result is kept by the tape, for a product or a sine to use."""
    y = x = at.Variable(1.0)
    with at.Tape() as tape:
        for _ in range(count // 2):
            y = at.sin(y) * x
    tape.gradient(y, x).numpy()


CASES: list[tuple[str, Callable[[int], None], int]] = [
    ("distinct shapes", shapes, 20_000),
    ("Variables, 30 steps", variables, 500),
    ("Variables, 30 steps of Adam", functools.partial(variables, with_adam=True), 500),
    ("ops on vectors of 4, on one tape", ops, 1_000_000),
    ("ops on scalars, on one tape", scalar_ops, 1_000_000),
]


def measured(case: Callable[[int], None], count: int) -> tuple[float, float]:
    """The seconds, and the peak memory in MiB above the level before."""
    baseline, start = resident_mib(), time.perf_counter()
    case(count)
    return time.perf_counter() - start, peak_mib() - baseline


if __name__ == "__main__":
    argparse.ArgumentParser("python -m benchmarks.extremes", description=__doc__).parse_args()
    print(row("Case", "Time (s)", "For each (µs)", "Peak (MiB)", "For each (bytes)"))
    print(row("---", *["---:"] * 4))
    for label, function, size in CASES:
        seconds, peak = in_fresh_process(measured, function, size)
        cells = f"{seconds:.2f}", f"{seconds / size * 1e6:.1f}", f"{peak:.0f}"
        cells += (f"{peak * 2**20 / size:.0f}",)
        print(row(f"{size:,} {label}", *cells), flush=True)
