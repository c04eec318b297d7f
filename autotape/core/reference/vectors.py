"""Kernels for float32 arrays that are not empty, which only the compiled core has.

An op's NumPy form uses them if `vectors` is not None, and otherwise NumPy's own functions. `places`
is a matrix of the pixel that each tap of each window meets, with -1 for padding.
"""

from typing import Protocol

import numpy as np


class Vectors(Protocol):
    def ufunc(self, name: str) -> np.ufunc:
        """One of those that `vectors/functions.c` lists."""

    def empty(self, shape: tuple[int, ...]) -> np.ndarray:
        """From the core's pool, whose pages have mostly been faulted in already."""

    def copy(self, source: np.ndarray, target: np.ndarray) -> None:
        """`source` has the target's shape, or none."""

    def multiply_windows(self, view: np.ndarray, leading: int, weights: np.ndarray) -> np.ndarray:
        """`tensordot` over all but the leading axes of a strided view, which is read in place."""

    def convolve_channels(
        self, images: np.ndarray, places: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Each channel with weights of its own. It gives (batch, windows, channels)."""

    def correlate_channels(
        self, images: np.ndarray, places: np.ndarray, gradient: np.ndarray
    ) -> np.ndarray:
        """Each image's part of the gradient of those weights: (batch, taps, channels)."""

    def blend(self, images: np.ndarray, places: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each window's weighted sum, with a weight for each place that all channels share."""

    def largest(self, images: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Of each window and channel."""

    def share_out(
        self, images: np.ndarray, places: np.ndarray, largest: np.ndarray, shares: np.ndarray
    ) -> np.ndarray:
        """The gradient of the images: each window's share, split among its largest pixels."""

    def normalized(
        self, x: np.ndarray, epsilon: float, is_centred: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Over axes 1 and 3 of four. Also, as rows, the slices' factors, means and variances."""

    def projected(
        self, g: np.ndarray, y: np.ndarray, factors: np.ndarray, is_centred: bool
    ) -> np.ndarray:
        """`(g - mean(g) - y * mean(g * y)) * factors`, with the means over axes 1 and 3 of four."""

    def softmax(
        self, x: np.ndarray, kept: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Along the last axis, with each row's largest logit and the total that divided it."""

    def matmul(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Of matrices or batches of them."""

    def fractions(self, first_word: int, second_word: int, shape: tuple[int, ...]) -> np.ndarray:
        """JAX's uniform draws for this key."""


vectors: Vectors | None = None


def set_threads(count: int) -> None:
    """How many threads the compiled core's kernels share a large array among."""
