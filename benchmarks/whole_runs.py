"""Times whole programs from a fresh process, cold start included, and prints a Markdown table."""

import argparse
import importlib.util
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.command import in_fresh_process, positive, row
from benchmarks.libraries import LIBRARIES
from benchmarks.programs import PROGRAMS
from benchmarks.resident import peak_mib, resident_mib

TOLERANCE = 1e-2


def timed_run(program: str, library: str, scale: float) -> tuple[float, float, list[float]]:
    """The seconds and the MiB that a run takes once its library is imported, and its losses."""
    lib = LIBRARIES[library]()
    memory, start = resident_mib(), time.perf_counter()
    losses = PROGRAMS[program](lib, scale)
    return time.perf_counter() - start, peak_mib() - memory, losses


def table(options: argparse.Namespace, run: Callable[..., Any] = in_fresh_process) -> Iterator[str]:
    libraries = [name for name in LIBRARIES if importlib.util.find_spec(name)]
    seconds, memory = ([f"{name} ({unit})" for name in libraries] for unit in ("s", "MiB"))
    yield row("Program", *seconds, f"Ratio to {libraries[0]}", *memory)
    yield row("---", *["---:"] * (2 * len(libraries) + 1))
    for program in options.programs:
        rounds = []
        for _ in range(options.rounds):
            results = [run(timed_run, program, name, options.scale) for name in libraries]
            for name, (*_, losses) in zip(libraries, results, strict=True):
                error = np.median(np.abs(np.divide(losses, results[0][2]) - 1))
                if not error < TOLERANCE:
                    raise AssertionError(f"{name}: the losses of {program} are off by {error:.2g}")
            rounds.append([result[:2] for result in results])
        times, peaks = np.median(rounds, axis=0).T
        ratio = f"{times[-1] / times[0]:.2f}"
        yield row(program, *(f"{t:.3f}" for t in times), ratio, *(f"{m:.0f}" for m in peaks))


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.whole_runs", description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--rounds", type=positive, default=5, help="processes for each library")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of steps")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    for line in table(parse(None)):
        print(line, flush=True)
