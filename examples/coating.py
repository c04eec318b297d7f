"""Designs a mirror that reflects green and passes blue and red, through the unedited tmm."""

import argparse
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import autotape as at

at.install_import_hook("tmm")
import tmm  # noqa: E402  The hook comes first.

AIR, TITANIA, SILICA, GLASS = 1.0, 2.35, 1.46, 1.52  # Refractive indices
GREEN = (510, 570)  # Lengths are in nanometres.
WAVELENGTHS = np.r_[410:481:10, GREEN[0] : GREEN[1] + 1 : 10, 610:721:10]


def reflectance(thicknesses: np.ndarray, wavelength: float) -> float:
    """Of layers of titania and silica in turn, on glass."""
    indices = [AIR, *np.resize([TITANIA, SILICA], len(thicknesses)), GLASS]
    return tmm.coh_tmm("s", indices, [np.inf, *thicknesses, np.inf], 0, wavelength)["R"]


def error(thicknesses: np.ndarray) -> float:
    """The mean square distance from a reflectance of 1 for green, and of 0 for the rest."""
    misses = [reflectance(thicknesses, w) - (GREEN[0] <= w <= GREEN[1]) for w in WAVELENGTHS]
    return sum(miss**2 for miss in misses) / len(misses)


def plot(start: np.ndarray, design: np.ndarray) -> Figure:
    """Both spectra, and the layers of the design."""
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    spectra, layers = figure.subplots(2, height_ratios=[6, 1])
    grid = np.linspace(400, 730, 166)
    spectra.axvspan(*GREEN, color="tab:green", alpha=0.15, label="To be reflected")
    for thicknesses, style, label in ((start, ":", "Quarter waves"), (design, "-", "Optimised")):
        spectra.plot(grid, [reflectance(thicknesses, w) for w in grid], f"k{style}", label=label)
    spectra.set(xlabel="Wavelength (nm)", ylabel="Reflectance", xlim=grid[[0, -1]], ylim=(0, 1.02))
    spectra.legend(frameon=False)
    layers.barh(0, design, left=np.cumsum(design) - design, color=["dimgray", "lightgray"])
    layers.set(xlabel="Depth (nm), with titania dark", yticks=[], xlim=(0, design.sum()))
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    """Optimises the thicknesses, and saves the picture."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=21)
    parser.add_argument("--iterations", type=int, default=60)
    parser.add_argument("--output", default="coating.png", help="where to save the picture")
    options = parser.parse_args(arguments)
    start = np.mean(GREEN) / 4 / np.resize([TITANIA, SILICA], options.layers)
    result = minimize(
        at.value_and_grad(lambda x: error(100 * x)),  # The optimiser's first step has a size of 1.
        start / 100,
        jac=True,
        method="L-BFGS-B",
        bounds=[(0.1, 4)] * options.layers,
        options={"maxiter": options.iterations},
    )
    print(f"Error: {error(start):.4f} at first, {result.fun:.4f} at last")
    plot(start, 100 * result.x).savefig(options.output, dpi=110)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
