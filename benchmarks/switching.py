"""Holds the policy's estimates against the clock, and prints a Markdown table.

For each program it times a run in the interpreter, a compiled run and the compiling. From those and
the run at which the policy switches, it finds the most that a whole job of any length can cost,
over the better of never compiling and compiling at once.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable

import numpy as np

import autotape as at
from autotape.runtime.control import in_mode
from benchmarks.command import in_fresh_process, row
from benchmarks.engines import ENGINES
from benchmarks.workloads import WORKLOADS

Step = Callable[[], object]


def _gradient_of(f: Callable, *shape: int) -> Step:
    x = at.Variable(np.random.default_rng(0).random(shape, np.float32))

    def step() -> object:
        with at.Tape() as tape:
            y = at.sum(f(x.read()))
        return tape.gradient(y, x).numpy()

    return step


def _chain(x: at.Tensor) -> at.Tensor:
    for _ in range(10):
        x = x * 0.9 + at.tanh(x) * x
    return x


def _stencil(u: at.Tensor) -> at.Tensor:
    for _ in range(10):
        mean = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) * 0.25
        u = u.at[1:-1, 1:-1].set(mean * mean)
    return u


def _history(u: at.Tensor) -> at.Tensor:
    for t in range(1, len(u)):
        u = u.at[t].set(at.sin(u[t - 1]))
    return u[-1]


def _workload(name: str, engine: str = "autotape") -> Step:
    return functools.partial(ENGINES[engine].make_step(WORKLOADS[name]()), 0)


_WORKLOADS = "mlp", "lstm", "wide", "transformer", "convnet"
PROGRAMS: dict[str, Callable[[], Step]] = {
    "chain of 2**14": functools.partial(_gradient_of, _chain, 2**14),
    "chain of 2**17": functools.partial(_gradient_of, _chain, 2**17),
    "chain of 2**20": functools.partial(_gradient_of, _chain, 2**20),
    "stencil": functools.partial(_gradient_of, _stencil, 400, 400),
    "history": functools.partial(_gradient_of, _history, 200, 2000),
    "ode": functools.partial(_workload, "ode"),
    "traced ode": functools.partial(_workload, "ode", "at.function"),
    **{name: functools.partial(_workload, name) for name in _WORKLOADS},
}


def _seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def until_the_switch(name: str, patience: float) -> tuple[float, float, int | None]:
    """An interpreted run, the longest run after the first, and how many precede the switch."""
    step, times, start = PROGRAMS[name](), [], time.perf_counter()
    while not at.stats().program_runs and (
        len(times) < 3 or time.perf_counter() - start < patience
    ):
        times.append(_seconds(step))
    switch = len(times) - 1 if at.stats().program_runs else None
    return statistics.median(times), max(times[1:], default=times[0]), switch


def when_compiled(name: str) -> tuple[float, float]:
    """A compiled run, and the compiling."""
    step = PROGRAMS[name]()
    with in_mode("compiled"):
        first, *later = [_seconds(step) for _ in range(10)]
    return statistics.median(later), first - statistics.median(later)


def worst_ratio(interpreted: float, compiled: float, compiling: float, switch: int | None) -> float:
    """It is worst for a job that ends just after the switch, or for one that never ends."""
    if switch is None:
        return max(1, interpreted / compiled)
    spent = switch * interpreted + compiling + compiled
    best = min((switch + 1) * interpreted, compiling + (switch + 1) * compiled)
    return max(spent / best, compiled / interpreted)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.switching", description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--patience", type=float, default=10, help="seconds to wait for a switch")
    options = parser.parse_args()
    columns = "Interpreted (ms)", "Compiled (ms)", "Compiling (s)", "Switches after"
    print(row("Program", *columns, "Longest run (s)", "Worst ratio"))
    print(row("---", *["---:"] * 6))
    for name in options.programs:
        interpreted, longest, switch = in_fresh_process(until_the_switch, name, options.patience)
        compiled, compiling = in_fresh_process(when_compiled, name)
        cells = f"{interpreted * 1e3:.2f}", f"{compiled * 1e3:.2f}", f"{compiling:.2f}"
        runs = "never" if switch is None else str(switch)
        ratio = worst_ratio(interpreted, compiled, compiling, switch)
        print(row(name, *cells, runs, f"{longest:.2f}", f"{ratio:.2f}"), flush=True)
