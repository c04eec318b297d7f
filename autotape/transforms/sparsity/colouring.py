"""Groups rows, or columns, that share no entry, so that one pass gives a whole group."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array


class Colouring(NamedTuple):
    """The passes in one direction."""

    forward: bool  # Whether it is of the columns
    colours: np.ndarray  # For each row or column, with -1 for one that is in no pass
    entries: np.ndarray | None  # A mask of the pattern's entries that it gives; None for all

    @property
    def passes(self) -> int:
        return int(self.colours.max(initial=-1)) + 1


def colourings(pattern: csr_array, may_go_forward: bool) -> list[Colouring]:
    """Passes that together give every entry, as few as it can find."""
    if not pattern.nnz:
        return []
    if not may_go_forward:
        return [Colouring(False, _coloured(pattern), None)]
    # By whether it goes forward: a matrix whose rows are to be coloured, and a bound on the colours
    sides = pattern, csr_array(pattern.T)
    bounds = [int(np.diff(other.indptr).max()) for other in reversed(sides)]
    best: list[Colouring] = []
    for forward in sorted((True, False), key=bounds.__getitem__):  # Forward passes fuse better.
        if not best or bounds[forward] < best[0].passes:
            found = Colouring(forward, _coloured(sides[forward]), None)
            best = [found] if not best or found.passes < best[0].passes else best
    # With a dense row and a dense column, neither direction does well alone.
    splits = [(*_split(side), forward) for forward, side in zip((False, True), sides, strict=True)]
    bound, is_long, forward = min(splits, key=lambda split: split[0])
    if 2 * bound > best[0].passes:
        return best
    long, short = (
        csr_array(sides[forward].multiply(mask[:, None])) for mask in (is_long, ~is_long)
    )
    long.eliminate_zeros()
    short.eliminate_zeros()
    of_long = is_long[pattern.indices] if forward else np.repeat(is_long, np.diff(pattern.indptr))
    both = [
        Colouring(forward, _coloured(long), of_long),
        Colouring(not forward, _coloured(csr_array(short.T)), ~of_long),
    ]
    return both if sum(each.passes for each in both) < best[0].passes else best


def _split(matrix: csr_array) -> tuple[float, np.ndarray]:
    """A bound on the passes if the long rows go one way and the rest the other; and which are."""
    lengths = np.diff(matrix.indptr)
    best = np.inf, lengths < 0
    for power in np.unique(np.frexp(lengths[lengths > 0])[1])[1:]:
        is_long = lengths >= 2 ** (int(power) - 1)
        if (longest_left := lengths[~is_long].max()) >= best[0]:
            break
        bound = longest_left + np.bincount(matrix.indices[np.repeat(is_long, lengths)]).max()
        best = (bound, is_long) if bound < best[0] else best
    return best


def _coloured(matrix: csr_array) -> np.ndarray:
    """Each row takes the first colour that none of its columns has met. That is best for a band."""
    colours = np.full(matrix.shape[0], -1, np.int32)
    (rows,) = np.diff(matrix.indptr).nonzero()
    if np.bincount(matrix.indices).max() >= 0.9 * len(rows):  # Nearly all must differ.
        colours[rows] = np.arange(len(rows))
        return colours
    met = [0] * matrix.shape[1]  # For each column, a bit for each colour
    indices, starts, chosen = matrix.indices.data, matrix.indptr.tolist(), []
    for row in rows.tolist():
        columns, taken = indices[starts[row] : starts[row + 1]].tolist(), 0
        for column in columns:
            taken |= met[column]
        bit = ~taken & (taken + 1)
        for column in columns:
            met[column] |= bit
        chosen.append(bit.bit_length() - 1)
    colours[rows] = chosen
    return colours
