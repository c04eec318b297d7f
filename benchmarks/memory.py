"""Measures the peak memory of a deep network's step, with and without checkpoint. Linux only."""

import argparse
from collections.abc import Sequence

import numpy as np

import autotape as at
from benchmarks.command import in_fresh_process, positive, row
from benchmarks.measure import check_agreement
from benchmarks.resident import STATUS, peak_mib, resident_mib

MODES = ("deferred", "eager")


def _layers(x: at.Tensor, weights: Sequence[at.Variable]) -> at.Tensor:
    for w in weights:
        x = at.tanh(x @ w)
    return x


def step(
    x: at.Tensor, weights: Sequence[at.Variable], segment: int, checkpointed: bool
) -> dict[str, np.ndarray]:
    """Each layer's gradient, with the layers run in groups of `segment`."""
    run = at.checkpoint(_layers) if checkpointed else _layers
    with at.Tape() as tape:
        for first in range(0, len(weights), segment):
            x = run(x, weights[first : first + segment])
        loss = at.mean(x * x)
    return {f"layer {n}": g.numpy() for n, g in enumerate(tape.gradient(loss, weights))}


def peak(
    mode: str, checkpointed: bool, options: argparse.Namespace
) -> tuple[float, dict[str, np.ndarray]]:
    """The peak resident MiB above the level before the first step, and the last gradients."""
    rng, width = np.random.default_rng(0), options.width
    x = at.asarray(rng.standard_normal((options.batch, width), np.float32))
    initial = rng.standard_normal((options.layers, width, width), np.float32) * width**-0.5
    weights = [at.Variable(w) for w in initial]
    with at.execution_mode(mode):
        step(x[:1], weights[:1], 1, checkpointed)  # Loads the compiler.
        baseline = resident_mib()
        for _ in range(options.steps):
            gradients = step(x, weights, options.segment, checkpointed)
    return peak_mib() - baseline, gradients


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints the table as its rows are measured."""
    parser = argparse.ArgumentParser("python -m benchmarks.memory", description=__doc__)
    add = parser.add_argument
    add("--modes", nargs="+", choices=MODES, default=MODES)
    add("--layers", type=positive, default=64)
    add("--segment", type=positive, default=8, help="layers in each checkpoint")
    add("--width", type=positive, default=64)
    add("--batch", type=positive, default=32768)
    add("--steps", type=positive, default=3, help="a deferred step compiles when it repeats")
    options = parser.parse_args(arguments)
    if not STATUS.exists():
        parser.error(f"this benchmark reads {STATUS}, so it needs Linux")
    print(row("Mode", "Plain (MiB)", "With checkpoint (MiB)", "Cut"))
    print(row("---", *["---:"] * 3), flush=True)
    for mode in options.modes:
        plain, expected = in_fresh_process(peak, mode, False, options)
        reduced, got = in_fresh_process(peak, mode, True, options)
        check_agreement("checkpoint", got, expected)
        cut = f"{plain / reduced:.1f}x" if reduced else ""
        print(row(mode, f"{plain:.0f}", f"{reduced:.0f}", cut), flush=True)


if __name__ == "__main__":
    main()
