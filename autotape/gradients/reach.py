"""Finds the nodes that a backward pass must visit."""

from collections.abc import Container, Iterable, Sequence

from autotape.gradients.plan import NotDifferentiablePlan, Output

_SHORTEST_STRETCH = 3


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


def built_in_stretches(keys: tuple[tuple, ...]) -> list[tuple[int, int]]:
    """The start and stop of each run of nodes that are pure, if it is long enough to replay."""
    stretches, others, start = [], set(), 0
    for at in range(len(keys) + 1):
        if at < len(keys):
            key = keys[at]
            if key[0].pure and not (type(key[0]) is Output and key[2] in others):
                continue
            others.add(key[1])
        if at - start >= _SHORTEST_STRETCH:
            stretches.append((start, at))
        start = at + 1
    return stretches


def mentioned(
    keys: Sequence[tuple], begun: Container[int], needed: set[int], sources: set[int]
) -> tuple[list[int], tuple[int, ...], tuple[int, ...]]:
    """Of these nodes and their inputs: those in `begun`, those not `needed`, and the `sources`."""
    with_sums, unwanted, asked = {}, [], []
    for key in keys:
        for at in range(1, len(key)):
            index = key[at]
            if index in begun:
                with_sums[index] = True
            if index not in needed and index != -1:
                unwanted.append(index)
        if key[1] in sources:
            asked.append(key[1])
    return list(with_sums), tuple(unwanted), tuple(asked)
