"""Histograms, differentiable by their weights and their edges. A count has no slope."""

from typing import Any

import numpy as np

from autotape.numpy._arrays.array import of_numpy
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import version_of
from autotape.numpy._arrays.host import can_be_read, values_of
from autotape.numpy._arrays.views import atleast_2d


@version_of(np.histogram_bin_edges)
def _edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    a = asarray(a).ravel()
    if not isinstance(bins, str) and np.ndim(bins):
        edges = asarray(bins)
        if can_be_read(edges):
            np.histogram_bin_edges([], values_of(edges))  # It checks their order.
        return edges
    if isinstance(bins, str) or (can_be_read(a) and range is None):
        bins = len(np.histogram_bin_edges(values_of(a), bins, values_of(range))) - 1
    low, high = ((a.min(), a.max()) if a.size else (0.0, 1.0)) if range is None else range
    widening = 0.5 * (low == high)
    dtype = a.dtype if a.dtype.kind == "f" else float
    return np.linspace(asarray(low - widening), high + widening, bins + 1, dtype=dtype)


def _bin_numbers(column: Any, edges: Any) -> Any:
    """The bin of each value, or the nearest one. Evenly spaced edges need no search."""
    last = len(edges) - 2
    if not (can_be_read(column) and can_be_read(edges)):
        return np.clip(np.searchsorted(edges, column, "right") - 1, 0, last)
    column, edges = values_of((column, edges))
    with np.errstate(all="ignore"):
        guess = (column - edges[0]) * ((last + 1) / (edges[-1] - edges[0]))
        numbers = np.clip(guess.astype(np.intp), 0, last)
    wrong = np.flatnonzero((column < edges[numbers]) | (column >= edges[1:][numbers]))
    numbers[wrong] = np.clip(np.searchsorted(edges, column[wrong], "right") - 1, 0, last)
    return of_numpy(numbers)


def _counts(columns: list[Any], edges: list[Any], weights: Any, density: Any) -> Any:
    shape = tuple(len(each) - 1 for each in edges)
    cell = 0
    inside: Any = True
    for column, each, count in zip(columns, edges, shape, strict=True):
        cell = cell * count + _bin_numbers(column, each)
        inside = inside & (column >= each[0]) & (column <= each[-1])
    amounts = (
        inside.astype(int) if weights is None else np.where(inside, asarray(weights).ravel(), 0)
    )
    counts = of_numpy(np.zeros(shape, amounts.dtype))
    np.add.at(counts.reshape(-1), cell, amounts)
    if not density:
        return counts
    counts = counts / counts.sum()
    for axis, each in enumerate(edges):
        counts = counts / np.diff(each).reshape(-1, *[1] * (len(shape) - axis - 1))
    return counts


@version_of(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple:
    if weights is not None and asarray(weights).shape != asarray(a).shape:
        raise ValueError("weights should have the same shape as a.")
    edges = _edges(a, bins, range)
    if weights is None and not density and can_be_read(asarray(a)) and can_be_read(edges):
        return of_numpy(np.histogram(*values_of((a, bins, range)))[0]), edges
    return _counts([asarray(a).ravel()], [edges], weights, density), edges


@version_of(np.histogramdd)
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple:
    is_table = getattr(sample, "ndim", 0) == 2
    columns = list(asarray(sample).T if is_table else atleast_2d(asarray(sample)))
    count = len(columns)
    bins = [bins] * count if isinstance(bins, int | np.integer) else bins
    edges = [
        _edges(*each)
        for each in zip(columns, bins, [None] * count if range is None else range, strict=True)
    ]
    return _counts(columns, edges, weights, density).astype(float), edges


@version_of(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple:
    is_shared = not isinstance(bins, int | np.integer) and len(bins) != 2
    counts, edges = _histogramdd(
        [x, y], [bins, bins] if is_shared else bins, range, density, weights
    )
    return counts, *edges
