"""Differentiates a long nonlinear simulation under a memory limit, and prints a Markdown table."""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy

from benchmarks.command import in_fresh_process, positive, row
from benchmarks.resident import peak_mib, resident_mib

TOLERANCE = 1e-8


def simulation(np: Any, rate: Any, steps: int, reads: bool) -> Any:
    """Gray and Scott's reaction and diffusion, with a rate of decay for each cell."""
    z, x = np.ogrid[-1 : 1 : len(rate) * 1j, -1 : 1 : len(rate) * 1j]
    v = np.exp(-20 * (z**2 + 2 * x**2)) / 4 + 0 * rate  # Complex if the rate is
    u = 1 - 2 * v

    def laplacian(w: Any) -> Any:
        return w[2:, 1:-1] + w[:-2, 1:-1] + w[1:-1, 2:] + w[1:-1, :-2] - 4 * w[1:-1, 1:-1]

    for _ in range(steps):
        reaction = u * v * v
        du, dv = 0.03 * (1 - u) - reaction, reaction - rate * v
        du[1:-1, 1:-1] += 0.16 * laplacian(u)
        dv[1:-1, 1:-1] += 0.08 * laplacian(v)
        u += 0.1 * du
        v += 0.1 * dv
        if reads and v.max() > 10:
            raise FloatingPointError("The simulation is unstable.")
    return np.mean(v * v)


def measure(side: int, steps: int, limit: float | None, reads: bool) -> tuple[float, float, float]:
    """NumPy's seconds, and the gradient's seconds and MiB. A complex step checks it."""
    import autotape as at
    import autotape.numpy as np

    rate, start = numpy.full((side, side), 0.09), time.perf_counter()
    simulation(numpy, rate, steps, reads)
    plain = time.perf_counter() - start
    memory, start = resident_mib(), time.perf_counter()
    gradient = at.grad(lambda rate: simulation(np, rate, steps, reads), memory_limit=limit)
    slope = numpy.sum(numpy.asarray(gradient(np.array(rate))))
    seconds = time.perf_counter() - start
    added = peak_mib() - memory
    expected = simulation(numpy, rate + 1e-30j, steps, False).imag / 1e-30
    numpy.testing.assert_allclose(slope, expected, TOLERANCE)
    return plain, seconds, added


def table(options: argparse.Namespace, run: Callable[..., Any] = in_fresh_process) -> Iterator[str]:
    limit = None if options.limit is None else options.limit * 2**20
    yield row("Steps", "Reads", "NumPy (s)", "Gradient (s)", "Gradient / NumPy", "Added (MiB)")
    yield row("---:", "---", *["---:"] * 4)
    for steps in options.steps:
        for reads in options.reads:
            plain, seconds, memory = run(measure, options.side, steps, limit, reads == "yes")
            figures = f"{plain:.2f}", f"{seconds:.2f}", f"{seconds / plain:.1f}", f"{memory:.0f}"
            yield row(f"{steps:,}", reads, *figures)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.long_simulation", description=__doc__)
    parser.add_argument("--side", type=positive, default=256, help="cells along each axis")
    parser.add_argument("--steps", type=positive, nargs="+", default=[1500])
    parser.add_argument("--limit", type=float, help="in MiB; inf for none")
    parser.add_argument(
        "--reads", nargs="+", choices=["no", "yes"], default=["no", "yes"], help="at each step"
    )
    return parser.parse_args(arguments)


if __name__ == "__main__":
    for line in table(parse(None)):
        print(line, flush=True)
