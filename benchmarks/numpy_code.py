"""Times gradients of NumPy programs against NumPy's forward run, in fresh processes. Linux only."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy

import autotape as at
import autotape.numpy as np
from benchmarks.command import in_fresh_process, positive, row
from benchmarks.numpy_programs import PROGRAMS
from benchmarks.resident import peak_mib, resident_mib

STEP = 1e-6
TOLERANCE = 1e-5


class Figures(NamedTuple):
    """One program's times, in seconds, and memory."""

    forward: float  # On NumPy
    first_gradient: float
    later_gradient: float
    unrecorded: float  # On autotape.numpy, with nothing recording
    added_mib: float  # The peak over the gradient's calls, above the level before them


def check_gradients(name: str, size: int, gradients: Sequence[numpy.ndarray]) -> None:
    """Raises unless each matches central differences on NumPy, with steps relative to `params`."""
    function, params = PROGRAMS[name].function, numpy.array(PROGRAMS[name].params)
    expected = [
        (function(numpy, params + step, size) - function(numpy, params - step, size)) / (2 * STEP)
        for step in numpy.diag(STEP * params)
    ]
    error = numpy.linalg.norm(params * gradients - expected, axis=1).max()
    norm = numpy.linalg.norm(expected)
    if not error < TOLERANCE * norm:
        raise AssertionError(f"{name}: the gradient is off by {error:.3g} in a norm of {norm:.3g}")


def measured(name: str, scale: float, rounds: int) -> Figures:
    """A program's figures. All times but the first gradient's are medians of `rounds` calls."""
    function, params, size = PROGRAMS[name]
    size = max(2, round(scale * size))
    gradient, gradients = at.grad(lambda x: function(np, x, size)), []

    def seconds(call: Callable[[], Any], count: int) -> float:
        times = []
        for _ in range(count):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    def differentiate() -> None:
        gradients.append(gradient(np.array(params)).numpy())

    baseline = resident_mib()  # The gradient goes first, since the peak is the whole process's.
    first, later = seconds(differentiate, 1), seconds(differentiate, rounds)
    added = peak_mib() - baseline
    check_gradients(name, size, gradients)
    forward = seconds(lambda: function(numpy, numpy.array(params), size).item(), rounds)
    unrecorded = seconds(lambda: function(np, np.array(params), size).item(), rounds)
    return Figures(forward, first, later, unrecorded, added)


def table(options: argparse.Namespace, run: Callable[..., Any] = in_fresh_process) -> Iterator[str]:
    """The lines of the table, as they are measured."""
    ratios = "First gradient", "Later gradients", "Nothing recording"
    yield row("Program", "NumPy (ms)", *(f"{name} / NumPy" for name in ratios), "Added (MiB)")
    yield row("---", *["---:"] * 5)
    for name in options.programs:
        forward, *times, added = run(measured, name, options.scale, options.rounds)
        cells = (f"{seconds / forward:.1f}" for seconds in times)
        yield row(name, f"{forward * 1e3:.1f}", *cells, f"{added:.0f}")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.numpy_code", description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--rounds", type=positive, default=5, help="calls for each median")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    for line in table(parse(None)):
        print(line, flush=True)
