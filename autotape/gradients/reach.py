"""Finds the nodes that a backward pass must visit."""

from collections.abc import Iterable, Sequence

from autotape.gradients.plan import NotDifferentiablePlan


def reached_from(starts: Iterable[int], keys: Sequence[tuple]) -> set[int]:
    """`starts`, and the nodes that depend on them through differentiable ops."""
    reached = set(starts)
    for key in keys:
        for at in range(2, len(key)):
            if key[at] in reached:
                if type(key[0]) is not NotDifferentiablePlan:
                    reached.add(key[1])
                break
    return reached
