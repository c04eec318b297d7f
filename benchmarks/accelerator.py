"""Runs the tests on JAX's accelerator, then times large steps there beside PyTorch and jax.jit."""

import argparse
import operator
import os
import pathlib
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from benchmarks.command import in_fresh_process, positive, row, timing_cells, timing_header
from benchmarks.engines import BASELINE, ENGINES, Step, torch_device
from benchmarks.measure import Measurement, check_agreement, measure_steps
from benchmarks.workloads import WORKLOADS

JIT = "jax.jit"
COMPARED = (BASELINE, "autotape", "at.function", JIT)
SIZES = {
    "ode": {"size": 2**20, "steps": 100},
    "mlp": {"inputs": 512, "hidden": 1024, "classes": 100, "batch": 256},
    "lstm": {"inputs": 512, "hidden": 1024, "batch": 128, "steps": 64},
    "ragged": {"inputs": 512, "hidden": 1024, "batch": 128, "shortest": 32, "longest": 64},
    "wide": {"inputs": 4096, "hidden": 8192, "classes": 1000, "batch": 4096},
    "transformer": {"blocks": 6, "heads": 12, "head_width": 64, "tokens": 512, "batch": 16},
    "convnet": {"side": 128, "channels": 64, "classes": 100, "batch": 128},
}
# For the timed steps, whose products round their factors. At full precision the usual one holds.
ROUNDED_TOLERANCE = 0.1


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The options, with the baseline first among the engines."""
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="*", choices=SIZES, default=list(SIZES))
    add("--engines", nargs="+", choices=COMPARED, default=COMPARED)
    add("--scale", type=float, default=1.0, help="multiplies every size")
    add("--rounds", type=positive, default=5, help="timed blocks for each engine")
    add("--block", type=positive, default=15, help="steps in a block")
    add("--patience", type=float, default=120.0, help="the most seconds to wait for a steady step")
    add("--tests", default="", metavar="ARGUMENTS", help="for pytest, such as --tests=--quick")
    add("--no-tests", action="store_true")
    add("--allow-cpu", action="store_true", help="to try this command out with no accelerator")
    options = parser.parse_args(arguments)
    options.engines = [name for name in COMPARED if name in options.engines]
    if BASELINE in options.engines and not ENGINES[BASELINE].installed():
        parser.error("PyTorch is not installed. Install it, or leave it out of --engines.")
    return options


def hardware(options: argparse.Namespace) -> str:
    """Names the device, or exits unless all the engines would run on an accelerator."""
    device = jax.devices()[0]
    if device.platform == "cpu" and not options.allow_cpu:
        sys.exit("JAX has found no accelerator. Install its plugin, or pass --allow-cpu.")
    versions = f"JAX {jax.__version__}"
    if BASELINE in options.engines:
        import torch

        if device.platform != "cpu" and torch_device() == "cpu":
            sys.exit("PyTorch cannot use this device. Install its CUDA build, or set --engines.")
        versions += f", PyTorch {torch.__version__} on {torch_device()}"
    return f"{device.device_kind}: {versions}"


def _let_torch_round(allowed: bool) -> None:
    """JAX's default on a GPU is TF32, which PyTorch's matrix products must be told to use."""
    if torch_device() != "cpu":
        import torch

        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def measure(name: str, options: argparse.Namespace) -> dict[str, Measurement]:
    """Checks that the engines agree at full precision, and times them at JAX's default."""
    sizes = {key: max(2, round(size * options.scale)) for key, size in SIZES[name].items()}
    workload = WORKLOADS[name](**sizes)
    shapes = len(workload.batches)
    engines = [
        engine
        for engine in options.engines
        if engine == options.engines[0] or shapes <= (ENGINES[engine].max_shapes or shapes)
    ]

    def steps() -> dict[str, Step]:
        return {engine: ENGINES[engine].make_step(workload, to_host=False) for engine in engines}

    has_torch = BASELINE in engines
    if has_torch:
        _let_torch_round(False)
    with jax.default_matmul_precision("highest"):
        expected = None
        for engine, step in steps().items():
            got = step(0)
            expected = expected or got
            check_agreement(engine, got, expected)
    if has_torch:
        _let_torch_round(True)
    timing = options.rounds, options.block, options.patience
    return measure_steps(steps(), shapes, *timing, ROUNDED_TOLERANCE)


def table(options: argparse.Namespace, run: Callable[..., Any] = operator.call) -> Iterator[str]:
    """The lines of the table, as they are measured."""
    yield from timing_header("Workload", options.engines[0], f"Ratio to {JIT}")
    for name in options.workloads:
        results = run(measure, name, options)
        for engine in options.engines:
            if engine in results:
                to_jit = f"{results[engine].ratios[JIT]:.2f}" if JIT in results else ""
                yield row(name, engine, *timing_cells(results[engine]), to_jit)
            else:
                yield row(name, engine, "skipped", *[""] * 4)


def main(arguments: Sequence[str] | None = None) -> int:
    """Gives pytest's status. The table is printed even if tests fail."""
    options = parse(arguments)
    # JAX would take most of a GPU's memory, and leave none for PyTorch or for a child process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Only one process can hold a TPU, so this one must not open the device.
    print(in_fresh_process(hardware, options), flush=True)
    status = 0
    if not options.no_tests:
        command = [sys.executable, "-m", "pytest", *shlex.split(options.tests)]
        status = subprocess.call(command, cwd=pathlib.Path(__file__).parents[1])
    for line in table(options, in_fresh_process):
        print(line, flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
