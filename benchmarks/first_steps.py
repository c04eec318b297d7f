"""A workload's first ten steps beside PyTorch's, each engine in fresh processes."""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.command import in_fresh_process, positive, row
from benchmarks.engines import BASELINE, ENGINES
from benchmarks.workloads import WORKLOADS, sizes_of

STEPS = 10
OURS = ("autotape", "at.function")


def step_times(name: str, engine: str, scale: float) -> list[float]:
    workload = WORKLOADS[name](**sizes_of(name, scale))
    step, times = ENGINES[engine].make_step(workload), []
    for number in range(STEPS):
        start = time.perf_counter()
        step(number % len(workload.batches))
        times.append(time.perf_counter() - start)
    return times


def table(options: argparse.Namespace, run: Callable[..., Any] = in_fresh_process) -> Iterator[str]:
    yield row("Workload", "Engine", "Step 1", "Steps 8 to 10", "All ten", "Slowest step (ms)")
    yield row("---", "---", *["---:"] * 4)
    for name in options.workloads:
        rounds = [
            [run(step_times, name, engine, options.scale) for engine in (options.peer, *OURS)]
            for _ in range(options.rounds)
        ]
        theirs, *ours = np.median(rounds, axis=0)
        for engine, times in zip(OURS, ours, strict=True):
            parts = slice(1), slice(-3, None), slice(None)
            ratios = [f"{times[part].sum() / theirs[part].sum():.2f}" for part in parts]
            yield row(name, engine, *ratios, f"{times.max() * 1e3:.1f}")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.first_steps", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peer", choices=ENGINES, default=BASELINE)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--rounds", type=positive, default=3, help="processes for each engine")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    for line in table(parse(None)):
        print(line, flush=True)
