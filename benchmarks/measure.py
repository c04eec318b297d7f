"""Checks that engines agree on a workload, and times them in interleaved blocks."""

import collections
import itertools
import operator
import statistics
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax.monitoring
import numpy as np

import autotape as at
from benchmarks.engines import ENGINES, Step

TOLERANCE = 2e-3
WARM_UP_SECONDS = 20.0
SLOW_BLOCK = 2
# Another engine's worker threads spin for some milliseconds after its last op.
SETTLE_SECONDS = 0.05

_jax_events: collections.Counter[str] = collections.Counter()
jax.monitoring.register_event_duration_secs_listener(
    lambda event, duration, **_: _jax_events.update([event])
)


class Measurement(NamedTuple):
    """One engine on one workload; times are in seconds."""

    step: float
    ratio: float  # The median, over steps, of the time over the baseline's in the same round
    first_step: float
    until_steady: float | None  # To the end of the last step that compiled; None if it did not stop
    ratios: Mapping[str, float]  # `ratio`, with each engine as the baseline


def _on_host(x: Any) -> np.ndarray:
    return np.asarray(x.cpu() if hasattr(x, "cpu") else x)


def check_agreement(
    engine: str, got: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float = TOLERANCE
) -> None:
    """Raises unless the loss and every gradient are within `tolerance`, in relative norm."""
    for name, value in expected.items():
        if got[name].shape != value.shape:
            raise AssertionError(f"{engine}: {name} has shape {got[name].shape}, not {value.shape}")
        value = _on_host(value)
        error, norm = np.linalg.norm(_on_host(got[name]) - value), np.linalg.norm(value)
        if not error <= tolerance * norm:
            raise AssertionError(f"{engine}: {name} is off by {error:.3g} in a norm of {norm:.3g}")


def _timed(step: Step, numbers: Iterable[int]) -> list[float]:
    times = []
    for number in numbers:
        start = time.perf_counter()
        step(number)
        times.append(time.perf_counter() - start)
    return times


def _compilations() -> int:
    return _jax_events["/jax/core/compile/backend_compile_duration"]


def starts_kernel_by_kernel(engine: str) -> bool:
    """On an accelerator autotape interprets nothing, so only a program shows that it is steady."""
    return engine in ("autotape", "at.function") and jax.default_backend() != "cpu"


def warm_up(
    step: Step, batches: int, patience: float, needs_program: bool = False
) -> tuple[float, float | None]:
    """Steps until a whole cycle neither compiles nor interprets, or for `patience` seconds.

    With `needs_program`, each step must also run a program. Gives `first_step` and `until_steady`.
    """
    times: list[float] = []
    cold_steps, compiling_steps, total = 1, 1, 0.0
    while len(times) < cold_steps + batches + 2:
        if total > patience and len(times) >= batches + 2:
            break
        compilations, before = _compilations(), at.stats()
        times += _timed(step, [len(times) % batches])
        total += times[-1]
        if _compilations() > compilations:
            cold_steps = compiling_steps = len(times)
        elif at.stats().interpreted_ops > before.interpreted_ops:
            cold_steps = len(times)
        elif needs_program and at.stats().program_runs == before.program_runs:
            cold_steps = len(times)
    return times[0], sum(times[:compiling_steps]) if compiling_steps < len(times) else None


def measure_steps(
    steps: Mapping[str, Step],
    batches: int,
    rounds: int,
    block: int,
    patience: float = WARM_UP_SECONDS,
    tolerance: float = TOLERANCE,
) -> dict[str, Measurement]:
    """Each engine's figures. The first engine is the baseline, for values and for ratios."""
    engines = list(steps)
    cold = {
        name: warm_up(step, batches, patience, starts_kernel_by_kernel(name))
        for name, step in steps.items()
    }
    for number in range(batches):
        expected = steps[engines[0]](number)
        for name in engines[1:]:
            check_agreement(name, steps[name](number), expected, tolerance)

    times: dict[str, list[float]] = {name: [] for name in engines}
    ratios: dict[tuple[str, str], list[float]] = collections.defaultdict(list)
    upcoming = itertools.cycle(range(batches))
    for _ in range(rounds):
        numbers = list(itertools.islice(upcoming, block))
        blocks = {}
        for name, step in steps.items():
            time.sleep(SETTLE_SECONDS)
            step(numbers[-1])  # Wakes the engine's threads and refills the CPU's caches.
            slow = name in ENGINES and ENGINES[name].slow
            blocks[name] = _timed(step, numbers[: SLOW_BLOCK if slow else block])
            times[name] += blocks[name]
        for name, peer in itertools.product(engines, repeat=2):
            ratios[name, peer] += map(operator.truediv, blocks[name], blocks[peer])
    results = {}
    for name in engines:
        medians = {peer: statistics.median(ratios[name, peer]) for peer in engines}
        median_time = statistics.median(times[name])
        results[name] = Measurement(median_time, medians[engines[0]], *cold[name], medians)
    return results
