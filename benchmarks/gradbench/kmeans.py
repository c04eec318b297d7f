"""The Newton direction of the k-means cost: its gradient over its Hessian's diagonal."""

import functools
from typing import Any

import numpy as np

from benchmarks.gradbench.problem import Functions, Problem
from benchmarks.workloads import Arrays


def _cost(xp: Functions, points: Any, centres: Any) -> Any:
    norms = xp.sum(points**2, 1)[None, :] + xp.sum(centres**2, 1)[:, None]
    return xp.sum(xp.min(norms - 2 * (centres @ points.T), 0))


def _derive(xp: Functions, points: Any, centres: Any) -> Arrays:
    cost = functools.partial(_cost, xp, points)
    value, (gradient,) = xp.value_and_grad(cost, centres)
    diagonal = xp.hvp(cost, centres, xp.ones_like(centres))  # The Hessian has no other entries.
    return {"cost": value, "direction": gradient / diagonal}


def kmeans(*, clusters: int = 100, points: int = 10_000, dimensions: int = 8) -> Problem:
    """The centres are some of the points, so that no cluster is empty."""
    data = np.random.default_rng(0).random((points, dimensions))
    return Problem(_derive, (data, data[:clusters]))
