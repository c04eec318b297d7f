"""A value and its gradient of code that writes in place, each in a fresh process. Linux only."""

import argparse
import importlib
import time
from collections.abc import Callable
from typing import Any

from benchmarks.command import in_fresh_process, row
from benchmarks.resident import peak_mib, resident_mib


def fill(np: Any, rate: Any, count: int) -> Any:
    """One element at a time, each from the last."""
    u = np.zeros(count, dtype=np.float64)
    for i in range(1, count):
        u[i] = rate * (u[i - 1] + 1)
    return (u * u).sum()


def wave(np: Any, rate: Any, steps: int) -> Any:
    """Leapfrog on 256 x 256 cells, with a speed for each cell."""
    older, u, newer = (np.zeros((256, 256), dtype=np.float64) for _ in range(3))
    u[120:136, 120:136] = older[120:136, 120:136] = 1
    courant = rate * np.ones((254, 254), dtype=np.float64)
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        newer[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - older[1:-1, 1:-1] + courant * around
        older, u, newer = u, newer, older
    return (u * u).sum()


def measured(engine: str, program: Callable[..., Any], size: int) -> tuple[float, float, float]:
    """The gradient, the seconds, and the peak memory in MiB above the level after imports."""
    np = importlib.import_module("torch" if engine == "torch" else "autotape.numpy")
    at = importlib.import_module(engine)
    baseline, start = resident_mib(), time.perf_counter()
    if engine == "torch":
        rate = np.tensor(0.2, dtype=np.float64, requires_grad=True)
        (gradient,) = np.autograd.grad(program(np, rate, size), rate)
    else:
        gradient = at.grad(lambda rate: program(np, rate, size))(np.float64(0.2))
    return gradient.item(), time.perf_counter() - start, peak_mib() - baseline


CASES = [(fill, 1_000), (fill, 10_000), (fill, 100_000), (wave, 2_000)]

if __name__ == "__main__":
    argparse.ArgumentParser("python -m benchmarks.in_place", description=__doc__).parse_args()
    print(row("Program", "Time (s)", "Ratio to torch", "Peak (MiB)", "torch's peak (MiB)"))
    print(row("---", *["---:"] * 4))
    for program, size in CASES:
        ours, theirs = (in_fresh_process(measured, e, program, size) for e in ("autotape", "torch"))
        assert abs(ours[0] - theirs[0]) <= 1e-8 * abs(theirs[0]), "The gradients differ."
        cells = f"{ours[1]:.2f}", f"{ours[1] / theirs[1]:.2f}", f"{ours[2]:.0f}", f"{theirs[2]:.0f}"
        print(row(f"{program.__name__}, {size:,} steps", *cells), flush=True)
