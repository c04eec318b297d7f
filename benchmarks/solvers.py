"""The gradients of small ODE models and of integrals, beside SciPy's solve alone."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy
import scipy.integrate

import autotape as at
import autotape.numpy as np
import autotape.scipy as sp
from benchmarks.command import in_fresh_process, positive, row

DAYS = numpy.linspace(0, 160, 161)


def epidemic(xp: Any, integrate: Any, rates: Any) -> Any:
    """Four states through `odeint`, with an output for each day."""

    def slope(y: Any, t: float, contact: Any, onset: Any, recovery: Any) -> Any:
        s, e, i, _ = y
        return [
            -contact * s * i,
            contact * s * i - onset * e,
            onset * e - recovery * i,
            recovery * i,
        ]

    return (integrate.odeint(slope, [0.999, 0, 0.001, 0], DAYS, tuple(rates))[:, 2] ** 2).sum()


def predators(xp: Any, integrate: Any, rates: Any) -> Any:
    """Two states through `solve_ivp`."""
    a, b, c, d = rates

    def slope(t: float, y: Any) -> Any:
        return [a * y[0] - b * y[0] * y[1], d * y[0] * y[1] - c * y[1]]

    return integrate.solve_ivp(slope, (0, 15), [10.0, 5.0], rtol=1e-6, atol=1e-9).y[0, -1]


def dosing(xp: Any, integrate: Any, p: Any) -> Any:
    """An infusion whose start and length are among the parameters."""
    start, length, uptake, clearance = p

    def slope(t: float, y: Any) -> Any:
        rate = 1.0 if start < t < start + length else 0.0
        return [rate - uptake * y[0], uptake * y[0] - clearance * y[1]]

    return integrate.solve_ivp(slope, (0, 12), [1.0, 0.0], rtol=1e-6, atol=1e-9).y[1, -1]


def spectrum(xp: Any, integrate: Any, p: Any) -> Any:
    """A line on a falling continuum, over an infinite range."""
    centre, width, temperature = p

    def density(x: Any) -> Any:
        return xp.exp(-x / temperature) * width / ((x - centre) ** 2 + width**2)

    return integrate.quad(density, 0, numpy.inf)[0]


def distance(xp: Any, integrate: Any, p: Any) -> Any:
    """A cosmological distance, for which SciPy calls the function only 21 times."""
    matter, energy = p
    return integrate.quad(lambda z: 1 / xp.sqrt(matter * (1 + z) ** 3 + energy), 0, 1.5)[0]


MODELS: dict[str, tuple[Callable[..., Any], list[float]]] = {
    "epidemic": (epidemic, [0.5, 0.2, 0.1]),
    "predators": (predators, [1.5, 1.0, 3.0, 1.0]),
    "dosing": (dosing, [1.0, 4.0, 0.8, 0.3]),
    "spectrum": (spectrum, [2.0, 0.1, 3.0]),
    "distance": (distance, [0.3, 0.7]),
}


def solved(name: str, p: numpy.ndarray) -> float:
    return MODELS[name][0](numpy, scipy.integrate, p)


def gradient(name: str, p: numpy.ndarray) -> numpy.ndarray:
    return at.grad(lambda p: MODELS[name][0](np, sp.integrate, p))(np.array(p)).numpy()


def seconds(name: str, rounds: int) -> list[float]:
    """CPU time: SciPy's solve, the value and gradient, and the first of those. Parameters vary."""

    def timed(work: Callable[..., Any], p: numpy.ndarray, count: int) -> float:
        start = time.process_time()
        for _ in range(count):
            work(name, p)
        return (time.process_time() - start) / count

    points = numpy.outer(1 + numpy.arange(rounds + 1) / 1000, MODELS[name][1])
    first, *later = [(timed(solved, p, 10), timed(gradient, p, 1)) for p in points]
    return [*map(statistics.median, zip(*later, strict=True)), first[1]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.solvers", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=positive, default=20)
    options = parser.parse_args()
    print(row("Model", "SciPy's solve (ms)", "Value and gradient (ms)", "Ratio", "First call (ms)"))
    print(row("---", *["---:"] * 4))
    for model in options.models:
        solve, both, first = (1e3 * x for x in in_fresh_process(seconds, model, options.rounds))
        print(row(model, f"{solve:.3f}", f"{both:.1f}", f"{both / solve:.0f}", f"{first:.0f}"))
