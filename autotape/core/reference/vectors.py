"""Kernels for float32 arrays that are not empty, which only the compiled core has.

An op's NumPy form uses them if `vectors` is not None, and otherwise NumPy's own functions. A *view*
is a strided view of windows: its `leading` axes say which window, and the others where in it.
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

    def multiply_windows(
        self, view: np.ndarray, leading: int, weights: np.ndarray, by_channel: bool
    ) -> np.ndarray:
        """Each window times a matrix. With `by_channel`, the view's last axis is not summed."""

    def largest(self, view: np.ndarray, leading: int) -> np.ndarray:
        """Of each window, for each place on the last axis."""

    def share_out(
        self,
        view: np.ndarray,
        leading: int,
        largest: np.ndarray,
        shares: np.ndarray,
        totals: np.ndarray,
    ) -> None:
        """Adds to `totals`, a like view, each window's share, split among its largest values."""

    def normalized(
        self, x: np.ndarray, length: int, epsilon: float, is_centred: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row of that length over its root mean square, and the reciprocals of those."""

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
