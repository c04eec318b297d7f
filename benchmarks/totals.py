"""The worst that a workload's total time gets beside PyTorch's, after any number of steps."""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.command import in_fresh_process, row
from benchmarks.engines import BASELINE, ENGINES
from benchmarks.workloads import WORKLOADS, sizes_of

ALLOWANCE = 0.15  # Seconds that are not counted, since PyTorch's first steps take next to none


def totals(name: str, engine: str, scale: float, seconds: float) -> np.ndarray:
    """The time so far after each step, for as many as take `seconds`."""
    workload = WORKLOADS[name](**sizes_of(name, scale))
    step, times = ENGINES[engine].make_step(workload), [0.0]
    start = time.perf_counter()
    for number in itertools.cycle(range(len(workload.batches))):
        step(number)
        times.append(time.perf_counter() - start)
        if times[-1] > seconds:
            break
    return np.array(times[1:])


def worst_ratio(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, int]:
    """The ratio, and its step. Beyond its own run, the peer goes on at its average pace."""
    steps = np.arange(1, len(ours) + 1)
    peer = np.where(
        steps <= len(theirs), np.resize(theirs, len(ours)), steps * theirs[-1] / len(theirs)
    )
    ratios = (ours - ALLOWANCE) / peer
    return float(ratios.max()), int(ratios.argmax()) + 1


def table(options: argparse.Namespace, run: Callable[..., Any] = in_fresh_process) -> Iterator[str]:
    yield row("Workload", "Engine", f"Worst ratio to {options.peer}", "At step", "Of steps")
    yield row("---", "---", "---:", "---:", "---:")
    for name in options.workloads:
        theirs = run(totals, name, options.peer, options.scale, options.seconds)
        for engine in ("autotape", "at.function"):
            ours = run(totals, name, engine, options.scale, options.seconds)
            ratio, step = worst_ratio(ours, theirs)
            yield row(name, engine, f"{ratio:.2f}", str(step), str(len(ours)))


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.totals", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peer", choices=ENGINES, default=BASELINE)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--seconds", type=float, default=10.0, help="how long each engine runs")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    for line in table(parse(None)):
        print(line, flush=True)
