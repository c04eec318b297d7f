"""Public libraries under the import hook, beside the same libraries with finite differences."""

import argparse
import json
import subprocess
import sys
from typing import Any

import numpy as np

from benchmarks.command import positive, row
from benchmarks.library_models import MODELS


def seconds(*arguments: Any) -> list[float]:
    """`library_run.seconds`, in a process that has not imported JAX as this one has."""
    command = [sys.executable, "-m", "benchmarks.library_run", json.dumps(arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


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
            [seconds(name, hook, options.gradients) for hook in (True, False)]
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
