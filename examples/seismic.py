"""Finds a buried body from the waves that cross it. The solver is NumPy code, writes included.

With `--scale 12`, a gradient would save 40 GiB. The tape then keeps within its memory limit by
computing values again, and the solver needs no checkpoints.
"""

import argparse
from collections.abc import Sequence

from matplotlib.figure import Figure
from scipy.optimize import minimize
from tqdm import tqdm, trange

import autotape as at
import autotape.numpy as np

SIZE, BORDER, STEPS = 56, 10, 170  # Cells, absorbing cells, time steps
CELL, TICK = 20.0, 0.004  # Metres, seconds
BACKGROUND = 2.0  # km/s
FREQUENCY = 10.0  # Hz
ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
RECEIVERS = tuple(np.rint(SIZE / 2 + 17 * f(ANGLES)).astype(int) for f in (np.sin, np.cos))
SOURCES = tuple(positions[::6] for positions in RECEIVERS)


def true_speed(scale: int = 1) -> np.ndarray:
    """A fast body and a slow one, in km/s. `scale` divides the cells and the time steps."""
    z, x = np.ogrid[:SIZE, :SIZE]
    speed = np.full((SIZE, SIZE), BACKGROUND)
    speed[(z - 24) ** 2 + (x - 23) ** 2 < 30] += 0.2
    speed[31:36, 28:37] -= 0.15
    return np.kron(speed, np.ones((scale, scale)))


def seismograms(speed: np.ndarray) -> np.ndarray:
    """What each receiver hears of each shot: the acoustic wave equation, by finite differences."""
    size, scale = len(speed), len(speed) // SIZE
    depth = np.maximum(0, abs(np.arange(size) - (size - 1) / 2) / scale - SIZE / 2 + BORDER)
    sponge = np.exp(-0.003 / scale * np.add.outer(depth**2, depth**2))
    courant = (1000 * speed[1:-1, 1:-1] * TICK / CELL) ** 2
    sources, receivers = ([scale * p for p in places] for places in (SOURCES, RECEIVERS))
    shots = np.arange(len(SOURCES[0]))
    u, older = np.zeros((len(shots), size, size)), np.zeros((len(shots), size, size))
    heard = np.empty((scale * STEPS, len(shots), len(ANGLES)))
    for step in trange(len(heard), desc="Waves", delay=1, leave=False):
        inner = u[:, 1:-1, 1:-1]
        around = u[:, 2:, 1:-1] + u[:, :-2, 1:-1] + u[:, 1:-1, 2:] + u[:, 1:-1, :-2]
        newer = 2 * u - older
        newer[:, 1:-1, 1:-1] += courant * (around - 4 * inner)
        phase = (np.pi * (FREQUENCY * step * TICK / scale - 1)) ** 2
        newer[shots, *sources] += (1 - 2 * phase) * np.exp(-phase)
        newer *= sponge
        u, older = newer, u * sponge
        heard[step] = u[:, *receivers]
    return heard


def misfit(speed: np.ndarray, observed: np.ndarray) -> float:
    """Half the squared difference between what this model predicts and what was heard."""
    size = len(observed) // STEPS * SIZE
    return np.sum((seismograms(speed.reshape(size, size)) - observed) ** 2) / 2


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
    parser.add_argument("--scale", type=int, default=1, help="refines space and time")
    parser.add_argument("--memory-limit", type=float, help="in bytes, such as 2e9")
    options = parser.parse_args(arguments)
    truth = true_speed(options.scale)
    start, observed = np.full(truth.size, BACKGROUND), seismograms(truth)
    progress = tqdm(total=options.iterations, desc="Iterations")
    result = minimize(
        at.value_and_grad(misfit, memory_limit=options.memory_limit),
        start,
        args=(observed,),
        jac=True,
        method="L-BFGS-B",
        bounds=[(1.5, 2.5)] * start.size,
        options={"maxiter": options.iterations},
        callback=lambda _: progress.update(),
    )
    progress.close()
    print(f"Misfit: {misfit(start, observed):.5f} at first, {result.fun:.5f} at last")
    plot(truth, result.x.reshape(truth.shape)).savefig(options.output, dpi=110)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
