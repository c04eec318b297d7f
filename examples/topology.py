"""Finds the stiffest beam for a given amount of material, by differentiating a sparse FE solve."""

import argparse
from collections.abc import Sequence

from matplotlib.figure import Figure

import autotape as at
import autotape.numpy as np
import autotape.scipy as sp

VOLUME = 0.4  # The fraction of the space that may be filled
RADIUS = 2.5  # Of the smoothing filter, in elements
POISSON = 0.3


def element_stiffness() -> np.ndarray:
    """Of a bilinear unit square in plane stress, by 2 x 2 Gauss points."""
    material = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]])
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    stiffness = np.zeros((8, 8))
    for point in corners / np.sqrt(3):
        dx, dy = (corners * (1 + corners * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, ::2], strain[1, 1::2], strain[2, ::2], strain[2, 1::2] = dx, dy, dy, dx
        stiffness += strain.T @ material @ strain / (4 * (1 - POISSON**2))
    return stiffness


class Beam:
    """The right half of a beam that rests on its ends, and is pressed down in the middle."""

    def __init__(self, height: int, width: int) -> None:
        self.shape = height, width
        nodes = np.arange((height + 1) * (width + 1)).reshape(height + 1, width + 1)
        corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], -1)
        dofs = (2 * corners[..., None] + [0, 1]).reshape(-1, 8)
        self.entries = np.repeat(dofs, 8, axis=1).ravel(), np.tile(dofs, 8).ravel()
        self.free = np.setdiff1d(
            np.arange(2 * nodes.size), [*2 * nodes[:, 0], 2 * nodes[0, -1] + 1]
        )
        self.force = np.where(self.free == 2 * nodes[-1, 0] + 1, -1.0, 0.0)
        self.element = element_stiffness().ravel()
        tents = (np.maximum(0, RADIUS - abs(np.arange(n)[:, None] - range(n))) for n in self.shape)
        self.filter = sp.sparse.kron(*(sp.sparse.csr_array(t / t.sum(1)[:, None]) for t in tents))

    def compliance(self, design: np.ndarray) -> float:
        """How far the load sinks. The cube makes half-filled elements a poor use of material."""
        modulus = 1e-6 + (self.filter @ design) ** 3
        values = np.outer(modulus, self.element).ravel()
        stiffness = sp.sparse.coo_array((values, self.entries)).tocsc()
        displacement = sp.sparse.linalg.spsolve(stiffness[self.free][:, self.free], self.force)
        return self.force @ displacement


def improved(design: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Moves material to where it helps most, at the price that keeps the volume."""

    def at_price(log_price: float) -> np.ndarray:
        wanted = design * np.sqrt(np.maximum(-gradient, 0) / np.exp(log_price))
        return np.clip(wanted, np.maximum(design - 0.2, 1e-3), np.minimum(design + 0.2, 1))

    return at_price(sp.optimize.brentq(lambda price: at_price(price).mean() - VOLUME, -30, 30))


def plot(density: np.ndarray) -> Figure:
    """The whole beam, with its load and its supports."""
    height, width = density.shape
    figure = Figure(figsize=(8, 1.9), layout="constrained")
    axes = figure.subplots()
    whole = np.hstack([density[:, ::-1], density])
    axes.imshow(whole, cmap="gray_r", origin="lower", extent=(-width, width, 0, height))
    axes.plot([0], [1.08 * height], "v", [-width, width], [-0.08 * height] * 2, "^", ms=10)
    axes.set_xlim(-1.04 * width, 1.04 * width)
    axes.set_axis_off()
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    """Optimises the beam, and saves the picture."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=int, default=40, help="in elements")
    parser.add_argument("--iterations", type=int, default=80)
    parser.add_argument("--output", default="topology.png", help="where to save the picture")
    options = parser.parse_args(arguments)
    beam = Beam(options.height, 3 * options.height)
    design = start = np.full(np.prod(beam.shape), VOLUME)
    for _ in range(options.iterations):
        design = improved(design, at.grad(beam.compliance)(design))
    print(
        f"Compliance: {beam.compliance(start):.1f} at first, {beam.compliance(design):.1f} at last"
    )
    plot((beam.filter @ design).reshape(beam.shape)).savefig(options.output, dpi=110)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
