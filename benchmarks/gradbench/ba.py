"""Bundle adjustment: each observation's errors, and their blocks of the sparse Jacobian."""

import functools
from typing import Any

import numpy as np

from benchmarks.gradbench.problem import Functions, Problem
from benchmarks.workloads import Arrays


def _rotate(xp: Functions, rotation: Any, x: Any) -> Any:
    squared_angle = xp.sum(rotation**2)

    def rodrigues() -> Any:
        angle = xp.sqrt(squared_angle)
        cos, sin, axis = xp.cos(angle), xp.sin(angle), rotation * (1 / angle)
        return x * cos + xp.cross(axis, x) * sin + axis * (xp.dot(axis, x) * (1 - cos))

    return xp.branch(squared_angle != 0, rodrigues, lambda: x + xp.cross(rotation, x))


def _reprojection_error(xp: Functions, feature: Any, camera: Any, point: Any, weight: Any) -> Any:
    """A camera is a rotation (3), centre (3), focal length, principal point (2), distortion (2)."""
    seen = _rotate(xp, camera[0:3], point - camera[3:6])
    flat, distortion = seen[0:2] / seen[2], camera[9:11]
    r2 = xp.sum(flat**2)
    distorted = flat * (1 + distortion[0] * r2 + distortion[1] * r2 * r2)
    return weight * (distorted * camera[6] + camera[7:9] - feature)


def ba(*, cameras: int = 49, points: int = 25, observations: int = 100) -> Problem:
    """An observation has a 2x15 block, by its camera, point and weight, and a 1x1 by its weight."""

    def derive(xp: Functions, lenses: Any, positions: Any, weights: Any, features: Any) -> Arrays:
        errors, blocks = xp.zeros((observations, 2)), []
        for i in range(observations):
            error, block = xp.value_and_jacobian(
                functools.partial(_reprojection_error, xp, features[i]),
                lenses[i % cameras],
                positions[i % points],
                weights[i],
            )
            errors = xp.set_item(errors, i, error)
            blocks.append(block)
        penalties, slopes = xp.zeros(observations), []
        for i in range(observations):
            penalty, (slope,) = xp.value_and_grad(lambda w: 1 - w**2, weights[i])
            penalties = xp.set_item(penalties, i, penalty)
            slopes.append(slope)
        jacobian = {"blocks": xp.stack(blocks), "slopes": xp.stack(slopes)}
        return {"errors": errors, "penalties": penalties} | jacobian

    rng = np.random.default_rng(0)
    lenses = rng.normal(0, 0.2, (cameras, 11))
    lenses[:, 6] += 2
    positions = rng.normal((0, 0, 10), 1, (points, 3))  # In front of the cameras
    weights, features = rng.random(observations), rng.normal(size=(observations, 2))
    return Problem(derive, (list(lenses), list(positions), list(weights), features))
