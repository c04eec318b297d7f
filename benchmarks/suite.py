"""The options and the table of a suite: problems that PyTorch, a plain tape and jax.jit all run."""

import argparse
import statistics
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from benchmarks.command import (
    add_patience,
    in_fresh_process,
    positive,
    row,
    timing_cells,
    timing_header,
)
from benchmarks.engines import BASELINE, ENGINES, Step
from benchmarks.measure import TOLERANCE, Measurement, measure_steps

JIT = "jax.jit"
COMPARED = (BASELINE, "autotape", JIT)


class Suite(NamedTuple):
    """Named problems, and how to make a step of each."""

    problems: Sequence[str]
    make_step: Callable[[str, str], Step]  # (problem, engine)
    tolerance: float = TOLERANCE
    slow_to_compile: Collection[str] = ()  # The problems that jax.jit skips


def parse(
    suite: Suite, parser: argparse.ArgumentParser, arguments: Sequence[str] | None
) -> argparse.Namespace:
    """The options, with the baseline first among the engines."""
    installed = [name for name in COMPARED if ENGINES[name].installed()]
    add = parser.add_argument
    add("--problems", nargs="+", choices=suite.problems, default=suite.problems)
    add("--engines", nargs="+", choices=COMPARED, default=installed)
    add("--rounds", type=positive, default=5, help="timed blocks for each engine")
    add("--block", type=positive, default=5, help="steps in a block")
    add_patience(parser)
    if suite.slow_to_compile:
        explanation = f"also run {JIT} on {', '.join(suite.slow_to_compile)}, slow to compile"
        add("--no-skips", action="store_true", help=explanation)
    options = parser.parse_args(arguments)
    if missing := set(options.engines) - set(installed):
        parser.error(f"not installed: {', '.join(sorted(missing))}")
    options.engines = [name for name in COMPARED if name in options.engines]
    return options


def measure(suite: Suite, problem: str, options: argparse.Namespace) -> dict[str, Measurement]:
    """Checks that the engines agree on one problem, and times them."""
    engines = options.engines
    if problem in suite.slow_to_compile and not options.no_skips and engines != [JIT]:
        engines = [name for name in engines if name != JIT]
    steps = {name: suite.make_step(problem, name) for name in engines}
    return measure_steps(steps, 1, options.rounds, options.block, options.patience, suite.tolerance)


def table(
    suite: Suite, options: argparse.Namespace, run: Callable[..., Any] = in_fresh_process
) -> Iterator[str]:
    """The lines of the table as they are measured, then each engine's geometric mean ratio."""
    yield from timing_header("Problem", options.engines[0])
    ratios: dict[str, list[float]] = {name: [] for name in options.engines}
    for problem in options.problems:
        results = run(measure, suite, problem, options)
        for name in options.engines:
            if name in results:
                ratios[name].append(results[name].ratio)
                yield row(problem, name, *timing_cells(results[name]))
            else:
                yield row(problem, name, "skipped", "", "", "")
    for name in options.engines[1:]:
        if ratios[name]:
            mean = statistics.geometric_mean(ratios[name])
            yield row(f"Geometric mean of {len(ratios[name])}", name, "", f"{mean:.2f}", "", "")


def main(suite: Suite, command: str, description: str | None) -> None:
    """Prints the table as its rows are measured."""
    options = parse(suite, argparse.ArgumentParser(command, description=description), None)
    for line in table(suite, options):
        print(line, flush=True)
