"""Sparse Jacobians and Hessians in float64, beside asdex under `jax.jit`. Linux only."""

import argparse
import copy
import functools
import importlib.util
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy
from scipy.sparse import csr_array

import autotape as at
import autotape.numpy as np
from benchmarks.command import add_patience, in_fresh_process, positive, row
from benchmarks.measure import measure_steps
from benchmarks.resident import peak_mib, resident_mib


def banded(xp: Any, x: Any) -> Any:
    """Broyden's tridiagonal function."""
    padded = xp.concatenate([xp.zeros(1), x, xp.zeros(1)])
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def grid(xp: Any, x: Any) -> Any:
    """Bratu's problem on a square."""
    u = x.reshape(math.isqrt(len(x)), -1)
    inner = u[1:-1, 1:-1]
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    return (around - 4 * inner + xp.exp(inner)).ravel()


def rosenbrock(xp: Any, x: Any) -> Any:
    """Its Hessian is tridiagonal."""
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def arrowhead(xp: Any, x: Any) -> Any:
    """Its Hessian has a diagonal, a dense row and a dense column."""
    return xp.sum((x[:-1] ** 2 + x[-1] ** 2) ** 2 - 4 * x[:-1])


PROBLEMS = {
    "banded": (banded, "jacobian"),
    "grid": (grid, "jacobian"),
    "rosenbrock": (rosenbrock, "hessian"),
    "arrowhead": (arrowhead, "hessian"),
}


def point(size: int) -> numpy.ndarray:
    return numpy.random.default_rng(0).uniform(0.5, 1.5, size)


def prepared(engine: str, problem: str, size: int) -> Callable[[], Any]:
    """A function that gives the matrix, in the engine's own format, once it is computed."""
    (f, kind), x = PROBLEMS[problem], point(math.isqrt(size) ** 2 if problem == "grid" else size)
    if engine == "autotape":
        differentiate = getattr(at, f"sparse_{kind}")(lambda x: f(np, x))
        return lambda: differentiate(x)
    jax.config.update("jax_enable_x64", True)
    jitted = jax.jit(getattr(importlib.import_module("asdex"), kind)(lambda x: f(jnp, x), x))
    if engine == "asdex":
        on_device = jnp.asarray(x)
        return lambda: jax.block_until_ready(jitted(on_device))
    # The quickest way to the same result: the pattern is converted once, and only copied after.
    first = jitted(x)
    pattern = csr_array((numpy.arange(first.nse), numpy.asarray(first.indices).T), first.shape)
    in_order = (pattern.data == numpy.arange(first.nse)).all()

    def converted() -> csr_array:
        values, matrix = numpy.asarray(jitted(x).data), copy.copy(pattern)
        matrix.data = values.copy() if in_order else values.take(pattern.data)
        matrix.indices, matrix.indptr = pattern.indices.copy(), pattern.indptr.copy()
        return matrix

    return converted


def as_csr(matrix: Any) -> csr_array:
    if isinstance(matrix, csr_array):
        return matrix
    return csr_array((numpy.asarray(matrix.data), numpy.asarray(matrix.indices).T), matrix.shape)


def first_call(engine: str, problem: str, size: int) -> tuple[float, float, int]:
    """The seconds, the peak memory in MiB above the level after imports, and the entries."""
    importlib.import_module(engine)
    baseline, start = resident_mib(), time.perf_counter()
    matrix = prepared(engine, problem, size)()
    return time.perf_counter() - start, peak_mib() - baseline, matrix.data.size


def later_calls(
    engines: Sequence[str], problem: str, size: int, rounds: int, patience: float
) -> dict[str, Any]:
    """Checks that the engines agree, and times them once they have stopped compiling."""
    calls = {engine: prepared(engine, problem, size) for engine in engines}
    expected, *others = (as_csr(call()) for call in calls.values())
    for matrix in others:
        assert abs(matrix - expected).max() <= 1e-10 * abs(expected).max(), "The matrices differ."

    def step(call: Callable[[], Any], _: int) -> dict:
        call()
        return {}

    steps = {name: functools.partial(step, call) for name, call in calls.items()}
    return measure_steps(steps, 1, rounds, 15, patience)


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints the table as its rows are measured."""
    parser = argparse.ArgumentParser("python -m benchmarks.sparse_jacobian", description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--size", type=positive, default=100_000, help="the number of variables")
    parser.add_argument("--rounds", type=positive, default=12, help="timed blocks for each engine")
    add_patience(parser)
    options = parser.parse_args(arguments)
    # asdex gives a BCOO of JAX's, from an argument of JAX's. A caller from SciPy must convert both.
    peers = ["asdex", "asdex, to SciPy"] if importlib.util.find_spec("asdex") else []
    engines = [*peers, "autotape"]
    columns = "Later calls (ms)", f"Ratio to {engines[0]}", "First (s)", "Peak (MiB)", "Entries"
    print(row("Problem", "Engine", *columns), row("---", "---", *["---:"] * 5), sep="\n")
    for problem in options.problems:
        case = problem, options.size
        later = in_fresh_process(later_calls, engines, *case, options.rounds, options.patience)
        for engine, result in later.items():
            cells = ["", "", ""]
            if engine in ("asdex", "autotape"):
                seconds, peak, entries = in_fresh_process(first_call, engine, *case)
                cells = [f"{seconds:.2f}", f"{peak:.0f}", f"{entries:,}"]
            timing = f"{result.step * 1e3:.3f}", f"{result.ratio:.2f}"
            print(row(problem, engine, *timing, *cells), flush=True)


if __name__ == "__main__":
    main()
