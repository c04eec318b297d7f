"""Fits a damped oscillation with SciPy's least_squares, fed by autotape's Jacobian."""

import argparse
from collections.abc import Sequence

import jax
import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import autotape as at

NAMES = ("amplitude", "decay", "frequency", "phase")
TRUE_PARAMETERS = np.array([2.0, 0.35, 3.0, 0.5])
FIRST_GUESS = np.array([1.0, 1.0, 2.5, 0.0])


def model(parameters: np.ndarray | at.Tensor, t: np.ndarray) -> at.Tensor:
    """The displacement at times `t`."""
    amplitude, decay, frequency, phase = parameters
    return amplitude * at.exp(-decay * t) * at.cos(frequency * t + phase)


def measurements() -> tuple[np.ndarray, np.ndarray]:
    """Times, and simulated displacements with noise."""
    t = np.linspace(0, 8, 60)
    return t, model(TRUE_PARAMETERS, t).numpy() + np.random.default_rng(0).normal(0, 0.15, t.shape)


def fit(t: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best parameters, and their covariance."""
    jacobian = at.jacobian(model)
    result = least_squares(
        lambda p: model(p, t).numpy() - y,
        FIRST_GUESS,
        jac=lambda p: jacobian(p, t),
    )
    variance = np.sum(result.fun**2) / (len(y) - len(result.x))
    return result.x, variance * np.linalg.inv(result.jac.T @ result.jac)


def plot(t: np.ndarray, y: np.ndarray, parameters: np.ndarray, covariance: np.ndarray) -> Figure:
    """The data and the fit, in a band that the Jacobian carries over from the covariance."""
    grid = np.linspace(t[0], t[-1], 400)
    curve, slopes = model(parameters, grid).numpy(), at.jacobian(model)(parameters, grid).numpy()
    band = 2 * np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(t, y, ".", color="0.3", label="Measurements")
    axes.plot(grid, curve, label="Fit")
    axes.fill_between(grid, curve - band, curve + band, alpha=0.25, label="± 2 standard errors")
    axes.set(title="A damped oscillation", xlabel="Time (s)", ylabel="Displacement (cm)")
    axes.legend()
    return figure


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints the fitted parameters, and saves the plot."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", default="curve_fit.png", help="where to save the plot")
    output = parser.parse_args(arguments).output
    with jax.enable_x64(True):  # SciPy's default tolerances assume float64.
        t, y = measurements()
        parameters, covariance = fit(t, y)
        plot(t, y, parameters, covariance).savefig(output, dpi=120)
    errors = np.sqrt(np.diag(covariance))
    for name, value, error, truth in zip(NAMES, parameters, errors, TRUE_PARAMETERS, strict=True):
        print(f"{name:9} = {value:.5f} ± {error:.5f} (true value {truth})")
    print(f"Saved {output}")


if __name__ == "__main__":
    main()
