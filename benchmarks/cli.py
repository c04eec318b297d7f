"""Times a step (the loss and all gradients, read into NumPy) and prints a Markdown table."""

import argparse
from collections.abc import Iterator, Sequence

from benchmarks.command import in_fresh_process, positive, row, timing_cells, timing_header
from benchmarks.engines import BASELINE, ENGINES
from benchmarks.measure import measure
from benchmarks.workloads import WORKLOADS, sizes_of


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
    add("--all-shapes", action="store_true", help="let jax.jit compile every ragged length")
    options = parser.parse_args(arguments)
    if missing := set(options.engines) - set(installed):
        parser.error(f"not installed: {', '.join(sorted(missing))}")
    known = {size for name in options.workloads for size in sizes_of(name)}
    if unknown := dict(options.sizes).keys() - known:
        parser.error(f"unknown sizes {sorted(unknown)}; these workloads have {sorted(known)}")
    options.engines = sorted(dict.fromkeys(options.engines), key=lambda name: name != BASELINE)
    return options


def rows_for(name: str, options: argparse.Namespace) -> list[str]:
    """Measures one workload, and gives its rows of the table."""
    chosen = dict(options.sizes)
    sizes = {key: chosen.get(key, size) for key, size in sizes_of(name, options.scale).items()}
    workload = WORKLOADS[name](**sizes)
    shapes = len(workload.batches)
    baseline, *others = options.engines
    affordable = [
        engine
        for engine in others
        if options.all_shapes or shapes <= (ENGINES[engine].max_shapes or shapes)
    ]
    results = measure(workload, [baseline, *affordable], options.rounds, options.block)
    rows = []
    for engine in options.engines:
        cells = [f"skipped: {shapes} shapes", "", "", ""]
        if result := results.get(engine):
            cells = timing_cells(result)
        rows.append(row(name, engine, *cells))
    return rows


def _table(options: argparse.Namespace) -> Iterator[str]:
    yield from timing_header("Workload", options.engines[0])
    for name in options.workloads:
        yield from in_fresh_process(rows_for, name, options)


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints the table as its rows are measured."""
    for line in _table(parse(arguments)):
        print(line, flush=True)
