"""What the benchmark commands share: option types, Markdown rows and fresh processes."""

import argparse
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.measure import WARM_UP_SECONDS, Measurement


def positive(text: str) -> int:
    """An option's type: an integer from 1."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive integer")
    return int(text)


def add_patience(parser: argparse.ArgumentParser) -> None:
    explanation = "the most seconds to wait for a step to stop interpreting and compiling"
    parser.add_argument("--patience", type=float, default=WARM_UP_SECONDS, help=explanation)


def row(*cells: str) -> str:
    """A line of a Markdown table."""
    return f"| {' | '.join(cells)} |"


def timing_header(subject: str, baseline: str, *more: str) -> list[str]:
    """The head of a table whose rows are a subject, an engine, `timing_cells` and `more`."""
    columns = "Step (ms)", f"Ratio to {baseline}", "First step (s)", "Until steady (s)", *more
    return [row(subject, "Engine", *columns), row("---", "---", *["---:"] * len(columns))]


def timing_cells(result: Measurement) -> list[str]:
    """One engine's figures, as text."""
    steady = "never" if result.until_steady is None else f"{result.until_steady:.3f}"
    return [f"{result.step * 1e3:.3f}", f"{result.ratio:.2f}", f"{result.first_step:.3f}", steady]


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result, from a process that has compiled and allocated nothing yet."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
