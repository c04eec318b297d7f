"""The gradient of a 2-D Poisson solve by its conductivities, beside SciPy's solve alone."""

import argparse
import statistics
import time
from typing import Any

import numpy
import scipy.sparse.linalg

import autotape as at
import autotape.numpy as np
import autotape.scipy as sp
from benchmarks.command import in_fresh_process, positive, row


def assembled(xp: Any, sparse: Any, conductivity: Any) -> Any:
    """Five points on a square grid, with a little leakage from each cell."""
    cells = numpy.arange(conductivity.size).reshape(conductivity.shape)
    a = numpy.concatenate([cells[:, :-1].ravel(), cells[:-1].ravel()])
    b = numpy.concatenate([cells[:, 1:].ravel(), cells[1:].ravel()])
    k = conductivity.ravel()
    links = (k[a] + k[b]) / 2
    values = xp.concatenate([links, links, -links, -links, 1e-3 * k])
    rows, columns = (numpy.concatenate([a, b, *ends, cells.ravel()]) for ends in ((a, b), (b, a)))
    return sparse.coo_array((values, (rows, columns))).tocsc()


def energy(conductivity: Any) -> Any:
    matrix = assembled(np, sp.sparse, conductivity)
    return (sp.sparse.linalg.spsolve(matrix, numpy.ones(conductivity.size)) ** 2).sum()


def seconds(engine: str, side: int) -> float:
    """SciPy's time is that of `spsolve` alone. autotape's has the assembly and its gradient too."""
    conductivity = numpy.random.default_rng(0).uniform(0.5, 2, (side, side))
    matrix = assembled(numpy, scipy.sparse, conductivity)
    start = time.perf_counter()
    if engine == "scipy":
        scipy.sparse.linalg.spsolve(matrix, numpy.ones(side**2))
    else:
        at.grad(energy)(conductivity).numpy()
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.poisson", description=__doc__)
    parser.add_argument("--side", type=positive, default=500)
    parser.add_argument("--rounds", type=positive, default=3)
    options = parser.parse_args()
    rounds = [
        [in_fresh_process(seconds, engine, options.side) for engine in ("scipy", "autotape")]
        for _ in range(options.rounds)
    ]
    solve, gradient = map(statistics.median, zip(*rounds, strict=True))
    print(row("Unknowns", "SciPy's solve (s)", "Value and gradient (s)", "Ratio"))
    print(row(*["---:"] * 4))
    print(row(f"{options.side**2:,}", f"{solve:.2f}", f"{gradient:.2f}", f"{gradient / solve:.2f}"))
