"""Times whole programs from a fresh process, cold start included, and prints a Markdown table."""

import argparse
import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.command import in_fresh_process, positive, row
from benchmarks.libraries import LIBRARIES
from benchmarks.programs import PROGRAMS

TOLERANCE = 1e-2


def timed_run(program: str, library: str, scale: float) -> tuple[float, list[float]]:
    """The seconds that a run takes once its library is imported, and its losses."""
    lib = LIBRARIES[library]()
    start = time.perf_counter()
    losses = PROGRAMS[program](lib, scale)
    return time.perf_counter() - start, losses


def table(options: argparse.Namespace, run: Callable[..., Any] = in_fresh_process) -> Iterator[str]:
    libraries = [name for name in LIBRARIES if importlib.util.find_spec(name)]
    yield row("Program", *(f"{name} (s)" for name in libraries), f"Ratio to {libraries[0]}")
    yield row("---", *["---:"] * (len(libraries) + 1))
    for program in options.programs:
        times: dict[str, list[float]] = {name: [] for name in libraries}
        for _ in range(options.rounds):
            results = [run(timed_run, program, name, options.scale) for name in libraries]
            for name, (seconds, losses) in zip(libraries, results, strict=True):
                error = np.median(np.abs(np.divide(losses, results[0][1]) - 1))
                if not error < TOLERANCE:
                    raise AssertionError(f"{name}: the losses of {program} are off by {error:.2g}")
                times[name].append(seconds)
        medians = list(map(statistics.median, times.values()))
        yield row(program, *(f"{t:.3f}" for t in medians), f"{medians[-1] / medians[0]:.2f}")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.whole_runs", description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--rounds", type=positive, default=5, help="processes for each library")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of steps")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    for line in table(parse(None)):
        print(line, flush=True)
