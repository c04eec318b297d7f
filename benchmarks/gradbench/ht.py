"""Hand tracking: the offsets of points from a posed, skinned mesh, and their Jacobian."""

import functools
from typing import Any

import numpy as np

from benchmarks.gradbench.problem import Functions, Problem
from benchmarks.workloads import Arrays


def _parents(fingers: int) -> list[int]:
    """The wrist, four bones for each finger, and the forearm."""
    return [-1, *(4 * f + joint if joint else 0 for f in range(fingers) for joint in range(4)), 0]


def _pose(xp: Functions, theta: Any, fingers: int) -> Any:
    """Rows for the global rotation, scale and translation, then each bone's Euler angles."""
    pose = xp.zeros((4 * fingers + 5, 3))
    for row, value in enumerate([theta[0:3], xp.ones(3), theta[3:6]]):
        pose = xp.set_item(pose, row, value)
    for finger in range(fingers):
        for i, (joint, axis) in enumerate([(0, 0), (0, 1), (1, 0), (2, 0)]):
            pose = xp.set_item(pose, (5 + 4 * finger + joint, axis), theta[6 + 4 * finger + i])
    return pose


def _plane_rotation(xp: Functions, angle: Any, i: int, j: int) -> Any:
    r = xp.set_item(xp.eye(3), (i, i), xp.cos(angle))
    r = xp.set_item(r, (j, i), xp.sin(angle))
    r = xp.set_item(r, (i, j), -r[j, i])
    return xp.set_item(r, (j, j), r[i, i])


def _joint(xp: Functions, angles: Any) -> Any:
    about_x = _plane_rotation(xp, angles[0], 1, 2)
    about_y = _plane_rotation(xp, angles[2], 0, 2)
    about_z = _plane_rotation(xp, angles[1], 0, 1)
    return xp.set_item(xp.eye(4), np.s_[:3, :3], about_z @ about_y @ about_x)


def _axis_rotation(xp: Functions, rotation: Any) -> Any:
    angle = xp.sqrt(xp.sum(rotation**2))

    def fill() -> Any:
        axis, sin, cos = list(rotation / angle), xp.sin(angle), xp.cos(angle)
        r = xp.zeros((3, 3))
        for i, j, k in (0, 1, 2), (1, 2, 0), (2, 0, 1):
            r = xp.set_item(r, (i, i), axis[i] * axis[i] + (1 - axis[i] * axis[i]) * cos)
            r = xp.set_item(r, (i, j), axis[i] * axis[j] * (1 - cos) - axis[k] * sin)
            r = xp.set_item(r, (j, i), axis[i] * axis[j] * (1 - cos) + axis[k] * sin)
        return r

    return xp.branch(angle < 1e-4, lambda: xp.eye(3), fill)


def _skin(xp: Functions, model: Arrays, pose: Any, parents: list[int]) -> Any:
    """The posed vertices."""
    bones = range(len(parents))
    local = xp.stack([model["rest"][b] @ _joint(xp, pose[3:][b]) for b in bones])
    chain: list[Any] = []
    for b, parent in enumerate(parents):
        chain.append(local[b] if parent < 0 else chain[parent] @ local[b])
    world = xp.stack(chain)
    moves = xp.stack([world[b] @ model["unbind"][b] for b in bones])
    moved = xp.permute_dims(xp.stack([moves[b] @ model["vertices"].T for b in bones]), (2, 0, 1))
    blended = xp.sum(moved * model["weights"][:, :, None], 1)[:, :3]
    return ((_axis_rotation(xp, pose[0]) * pose[1]) @ blended.T).T + pose[2]


def _model(rng: np.random.Generator, vertices: int, parents: list[int]) -> Arrays:
    rest = np.tile(np.eye(4), (len(parents), 1, 1))
    rest[:, :3, 3] = rng.normal(0, 0.3, (len(parents), 3))
    world: list[np.ndarray] = []
    for local, parent in zip(rest, parents, strict=True):
        world.append(local if parent < 0 else world[parent] @ local)
    return {
        "rest": rest,
        "unbind": np.linalg.inv(np.stack(world)),
        "vertices": np.column_stack([rng.normal(size=(vertices, 3)), np.ones(vertices)]),
        "weights": rng.dirichlet(np.ones(len(parents)), vertices),
    }


def ht(*, vertices: int = 544, points: int = 4, fingers: int = 5) -> Problem:
    """GradBench's "complicated" variant, in which each point has a place within a triangle.

    Each point has two blocks of the Jacobian: by its own place, and by the pose.
    """
    rng, parents = np.random.default_rng(0), _parents(fingers)
    angles = 6 + 4 * fingers  # A global rotation and translation, then the joints
    triangles = [rng.choice(vertices, 3, replace=False).tolist() for _ in range(points)]

    def offsets(xp: Functions, model: Arrays, targets: Any, unknowns: Any) -> Any:
        places = xp.reshape(unknowns[: 2 * points], (points, 2))
        mesh = _skin(xp, model, _pose(xp, unknowns[2 * points :], fingers), parents)
        rows = []
        for i, (a, b, c) in enumerate(triangles):
            u = places[i]
            on_mesh = u[0] * mesh[a] + u[1] * mesh[b] + (1 - u[0] - u[1]) * mesh[c]
            rows.append(targets[i] - on_mesh)
        return xp.reshape(xp.stack(rows), (-1,))

    def derive(xp: Functions, model: Arrays, targets: Any, unknowns: Any) -> Arrays:
        errors, full = xp.value_and_jacobian(
            functools.partial(offsets, xp, model, targets), unknowns
        )
        by_place, by_pose = xp.zeros((3 * points, 2)), xp.zeros((3 * points, angles))
        for row in range(3 * points):
            start = 2 * (row // 3)
            by_place = xp.set_item(by_place, row, full[row][start : start + 2])
            by_pose = xp.set_item(by_pose, row, full[row][2 * points :])
        return {"errors": errors, "by_place": by_place, "by_pose": by_pose}

    unknowns = np.concatenate([rng.random(2 * points) / 2, rng.normal(0, 0.5, angles)])
    return Problem(derive, (_model(rng, vertices, parents), rng.normal(size=(points, 3)), unknowns))
