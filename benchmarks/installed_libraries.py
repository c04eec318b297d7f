"""Public libraries under the import hook, beside the same libraries with finite differences."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.command import in_fresh_process, positive, row
from benchmarks.library_models import MODELS


def least_seconds(work: Callable[[], Any]) -> float:
    """Of as many calls as fit in a third of a second, and at least three."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.3:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def forward_differences(f: Callable[[Any], Any], x: np.ndarray) -> np.ndarray:
    steps, value = 1e-7 * abs(x), f(x)
    return np.array([f(x + h) - value for h in np.diag(steps)]) / steps


def seconds(name: str, is_hooked: bool, gradients: int) -> list[float]:
    """The imports, the first gradient, the whole run, and then one gradient and one plain call."""
    package, model = MODELS[name]
    start = time.perf_counter()
    if is_hooked:
        import autotape as at

        at.install_import_hook(package)
    f, x = model()
    gradient = at.grad(f) if is_hooked else lambda x: forward_differences(f, x)
    marks = [time.perf_counter()]
    for step in range(gradients):
        np.asarray(gradient(x * (1 + step / 1e4)))
        marks.append(time.perf_counter())
    once = min(np.diff(marks))
    return [
        marks[0] - start,
        marks[1] - marks[0],
        marks[-1] - start,
        once,
        least_seconds(lambda: f(x)),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        "python -m benchmarks.installed_libraries", description=__doc__
    )
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--gradients", type=positive, default=30)
    parser.add_argument("--rounds", type=positive, default=3)
    options = parser.parse_args()
    columns = [
        "Parameters", "Plain call (ms)", "Hooked, nothing recording", "Gradient",
        "First gradient (ms)", "Imports (s), hooked / plain", "Whole run (s), ours / differences",
    ]  # fmt: skip
    print(row("Model", *columns))
    print(row("---", *["---:"] * len(columns)))
    for name in options.models:
        runs = [
            [in_fresh_process(seconds, name, hook, options.gradients) for hook in (True, False)]
            for _ in range(options.rounds)
        ]
        ours, plain = np.min(runs, axis=0)
        print(
            row(
                f"{name} ({MODELS[name][0]})",
                str(MODELS[name][1]()[1].size),
                f"{1e3 * plain[4]:.2f}",
                f"{ours[4] / plain[4]:.2f}",
                f"{ours[3] / plain[4]:.1f}",
                f"{1e3 * ours[1]:.0f}",
                f"{ours[0]:.1f} / {plain[0]:.1f}",
                f"{ours[2]:.1f} / {plain[2]:.1f}",
            ),
            flush=True,
        )
