"""Finds a buried body from the waves that cross it. The solver is NumPy code, writes included."""

import argparse
from collections.abc import Sequence

from matplotlib.figure import Figure
from scipy.optimize import minimize

import autotape as at
import autotape.numpy as np

SIZE, BORDER, STEPS = 56, 10, 170  # Cells, absorbing cells, time steps
CELL, TICK = 20.0, 0.004  # Metres, seconds
BACKGROUND = 2.0  # km/s
FREQUENCY = 10.0  # Hz
ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
RECEIVERS = tuple(np.rint(SIZE / 2 + 17 * f(ANGLES)).astype(int) for f in (np.sin, np.cos))
SOURCES = tuple(positions[::6] for positions in RECEIVERS)


def true_speed() -> np.ndarray:
    """A fast body and a slow one, in km/s."""
    z, x = np.ogrid[:SIZE, :SIZE]
    speed = np.full((SIZE, SIZE), BACKGROUND)
    speed[(z - 24) ** 2 + (x - 23) ** 2 < 30] += 0.2
    speed[31:36, 28:37] -= 0.15
    return speed


def seismograms(speed: np.ndarray) -> np.ndarray:
    """What each receiver hears of each shot: the acoustic wave equation, by finite differences."""
    depth = np.maximum(0, abs(np.arange(SIZE) - (SIZE - 1) / 2) - SIZE / 2 + BORDER)
    sponge = np.exp(-0.003 * np.add.outer(depth**2, depth**2))
    courant = (1000 * speed[1:-1, 1:-1] * TICK / CELL) ** 2
    shots = np.arange(len(SOURCES[0]))
    u, older = np.zeros((len(shots), SIZE, SIZE)), np.zeros((len(shots), SIZE, SIZE))
    heard = np.empty((STEPS, len(shots), len(ANGLES)))
    for step in range(STEPS):
        inner = u[:, 1:-1, 1:-1]
        around = u[:, 2:, 1:-1] + u[:, :-2, 1:-1] + u[:, 1:-1, 2:] + u[:, 1:-1, :-2]
        newer = 2 * u - older
        newer[:, 1:-1, 1:-1] += courant * (around - 4 * inner)
        phase = (np.pi * (FREQUENCY * step * TICK - 1)) ** 2
        newer[shots, *SOURCES] += (1 - 2 * phase) * np.exp(-phase)
        newer *= sponge
        u, older = newer, u * sponge
        heard[step] = u[:, *RECEIVERS]
    return heard


def misfit(speed: np.ndarray, observed: np.ndarray) -> float:
    """Half the squared difference between what this model predicts and what was heard."""
    return np.sum((seismograms(speed.reshape(SIZE, SIZE)) - observed) ** 2) / 2


def plot(truth: np.ndarray, found: np.ndarray) -> Figure:
    """The two models side by side, with the shots and receivers."""
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    edge = (SIZE - 0.5) * CELL
    for axes, speed, title in zip(panels, (truth, found), ("True", "Recovered"), strict=True):
        extent = (-CELL / 2, edge, edge, -CELL / 2)
        image = axes.imshow(speed, cmap="RdBu_r", vmin=1.75, vmax=2.25, extent=extent)
        axes.plot(*(CELL * p for p in RECEIVERS[::-1]), "v", color="0.3", ms=4, label="Receivers")
        axes.plot(
            *(CELL * p for p in SOURCES[::-1]), "*", color="gold", mec="k", ms=11, label="Shots"
        )
        axes.set(title=title, xlabel="Distance (m)")
    panels[0].set_ylabel("Depth (m)")
    panels[0].legend(loc="upper center", ncols=2)
    figure.colorbar(image, ax=panels, label="Wave speed (km/s)")
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    """Inverts simulated data with L-BFGS, and saves the picture."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=25)
    parser.add_argument("--output", default="seismic.png", help="where to save the picture")
    options = parser.parse_args(arguments)
    truth, start = true_speed(), np.full(SIZE * SIZE, BACKGROUND)
    observed = seismograms(truth)
    result = minimize(
        at.value_and_grad(misfit),
        start,
        args=(observed,),
        jac=True,
        method="L-BFGS-B",
        bounds=[(1.5, 2.5)] * start.size,
        options={"maxiter": options.iterations},
    )
    print(f"Misfit: {misfit(start, observed):.5f} at first, {result.fun:.5f} at last")
    plot(truth, result.x.reshape(SIZE, SIZE)).savefig(options.output, dpi=110)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
