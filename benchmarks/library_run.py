"""One timed run of a model in `library_models.py`. It imports autotape only if it is to use it."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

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
    print(json.dumps(seconds(*json.loads(sys.argv[1]))))
