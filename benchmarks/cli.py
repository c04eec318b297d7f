"""Times a step (the loss and all gradients, read into NumPy) and prints a Markdown table."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import autotape as at
from benchmarks.command import (
    add_patience,
    in_fresh_process,
    positive,
    row,
    timing_cells,
    timing_header,
)
from benchmarks.engines import BASELINE, ENGINES
from benchmarks.measure import (
    SLOW_BLOCK,
    Measurement,
    measure_steps,
    starts_kernel_by_kernel,
    warm_up,
)
from benchmarks.resident import STATUS, peak_mib, resident_mib
from benchmarks.workloads import WORKLOADS, Workload, sizes_of

JIT = "jax.jit"


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    return name, positive(value)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The options, with the baseline first among the engines."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    installed = [name for name, engine in ENGINES.items() if engine.installed()]
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--engines", nargs="+", choices=ENGINES, default=installed)
    add("--scale", type=float, default=1.0, help="multiplies every size")
    add("--sizes", nargs="+", type=_size, default=[], metavar="NAME=N", help="such as steps=200")
    add("--rounds", type=positive, default=12, help="timed blocks for each engine")
    add("--block", type=positive, default=15, help="steps in a block")
    add_patience(parser)
    add("--no-skips", action="store_true", help="also run pairs that take many minutes")
    options = parser.parse_args(arguments)
    if missing := set(options.engines) - set(installed):
        parser.error(f"not installed: {', '.join(sorted(missing))}")
    known = {size for name in options.workloads for size in sizes_of(name)}
    if unknown := dict(options.sizes).keys() - known:
        parser.error(f"unknown sizes {sorted(unknown)}; these workloads have {sorted(known)}")
    options.engines = sorted(dict.fromkeys(options.engines), key=lambda name: name != BASELINE)
    return options


def _workload(name: str, options: argparse.Namespace) -> Workload:
    chosen = dict(options.sizes)
    sizes = {key: chosen.get(key, size) for key, size in sizes_of(name, options.scale).items()}
    return WORKLOADS[name](**sizes)


def _affordable(engine: str, workload: Workload, options: argparse.Namespace) -> bool:
    limits, shapes = ENGINES[engine], len(workload.batches)
    if options.no_skips or engine == options.engines[0]:
        return True
    return shapes <= (limits.max_shapes or shapes) and (limits.takes_long or not workload.long)


def together(name: str, options: argparse.Namespace) -> dict[str, Measurement]:
    """Steady-state times on one workload, with the engines taking turns."""
    workload = _workload(name, options)
    engines = [engine for engine in options.engines if _affordable(engine, workload, options)]
    steps = {engine: ENGINES[engine].make_step(workload) for engine in engines}
    block = min(options.block, SLOW_BLOCK) if workload.long else options.block
    return measure_steps(steps, len(workload.batches), options.rounds, block, options.patience)


def alone(name: str, engine: str, options: argparse.Namespace) -> tuple[float, float | None, str]:
    """What needs a process to itself: the first step, the time until steady, and peak memory."""
    make_step = ENGINES[engine].make_step
    with at.execution_mode("compiled"):  # Loads libraries, the compiler among them.
        make_step(WORKLOADS[name](**dict.fromkeys(sizes_of(name), 2)))(0)
    workload = _workload(name, options)
    step = make_step(workload)
    waiting = len(workload.batches), options.patience, starts_kernel_by_kernel(engine)
    if not STATUS.exists():
        return *warm_up(step, *waiting), ""
    baseline = resident_mib()
    return *warm_up(step, *waiting), f"{peak_mib() - baseline:.0f}"


def table(options: argparse.Namespace, run: Callable[..., Any] = in_fresh_process) -> Iterator[str]:
    """The lines of the table, as they are measured."""
    yield from timing_header("Workload", options.engines[0], f"Ratio to {JIT}", "Peak (MiB)")
    for name in options.workloads:
        results = run(together, name, options)
        for engine in options.engines:
            if engine not in results:
                yield row(name, engine, "skipped", *[""] * 5)
                continue
            first_step, until_steady, peak = run(alone, name, engine, options)
            result = results[engine]._replace(first_step=first_step, until_steady=until_steady)
            to_jit = f"{result.ratios[JIT]:.2f}" if JIT in results else ""
            yield row(name, engine, *timing_cells(result), to_jit, peak)


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints the table as its rows are measured."""
    for line in table(parse(arguments)):
        print(line, flush=True)
