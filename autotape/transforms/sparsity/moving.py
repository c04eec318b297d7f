"""The patterns of ops that move, read and write elements."""

import math
from typing import Any

import numpy as np

from autotape.transforms.sparsity.elements import MARK, Marks
from autotape.transforms.sparsity.site import Site, rule

# Their results are arrays of their own, or else their first input's, overwritten.
WRITES = frozenset({"SliceSet", "SliceAdd", "ScatterSet", "ScatterAdd", "ScatterExtreme"})


@rule("Reshape")
def _reshape(site: Site) -> Marks:
    return site.input(0).reshape(site.shape)


@rule("IdentityN")
def _identities(site: Site) -> list[Marks]:
    return list(map(site.input, range(len(site.call.inputs))))


@rule("Transpose")
def _transpose(site: Site) -> Marks:
    axes = site.attrs["axes"]
    return site.input(0).transpose(0, *(axis % len(axes) + 1 for axis in axes))


@rule("Concat Stack")
def _join(site: Site) -> Marks:
    join: Any = np.stack if site.call.op.traits.stacks_inputs else np.concatenate
    return join(_identities(site), site.attrs["axis"] % site.call.outputs[0].ndim + 1)


@rule("Roll", reads_indices=True)
def _roll(site: Site) -> Marks:
    axis = site.attrs["axis"] % site.call.outputs[0].ndim + 1
    return np.roll(site.input(0), site.indices[1], axis)


@rule("Diagonal")
def _diagonal(site: Site) -> Marks:
    return site.input(0).diagonal(site.attrs["offset"], -2, -1)


@rule("EmbedDiagonal")
def _embed_diagonal(site: Site) -> Marks:
    marks, offset, result = site.input(0), site.attrs["offset"], np.zeros(site.shape, MARK)
    steps = np.arange(marks.shape[-1])
    result[..., steps + max(-offset, 0), steps + max(offset, 0)] = marks
    return result


@rule("Triangle")
def _triangle(site: Site) -> Marks:
    return (np.tril if site.attrs["lower"] else np.triu)(site.input(0), site.attrs["k"])


def _box(site: Site) -> tuple[slice, ...]:
    box, offsets = site.call.attrs["box"], iter(site.indices.values())
    index = [slice(None)]
    sizes = site.call.inputs[0].shape
    for corner, extent, step, size in zip(box.corner, box.extents, box.steps, sizes, strict=True):
        low = int(next(offsets)) if corner is None else corner
        low = max(0, min(low, size - extent))  # As the kernel moves a box that sticks out
        backwards = slice(low + extent - 1, low - 1 if low else None, step)
        index.append(slice(low, low + extent, step) if step > 0 else backwards)
    return tuple(index)


@rule("Slice", reads_indices=True)
def _slice(site: Site) -> Marks:
    # A view would keep a later write from being made in place.
    return site.input(0)[_box(site)].copy().reshape(site.shape)


def _writable(site: Site) -> Marks:
    return site.marks[0] if site.may_overwrite else site.input(0).copy()


@rule("SliceSet SliceAdd", reads_indices=True)
def _write_slice(site: Site) -> Marks:
    result, adds = _writable(site), site.call.op.name == "SliceAdd"
    if 1 in site.marks or not adds:
        region = result[_box(site)]
        values = site.input(1).reshape(region.shape)
        region[...] = site.graph.union(region, values) if adds else values
    return result


def _addressed(site: Site, first: int) -> tuple[np.ndarray, Any]:
    """Which of the broadcast indices, from input `first` on, are in range; and those, wrapped."""
    indices = np.broadcast_arrays(
        *map(site.indices.__getitem__, range(first, len(site.call.inputs)))
    )
    pairs = list(zip(indices, site.call.inputs[0].shape, strict=False))
    valid = np.asarray(np.logical_and.reduce([(i >= -size) & (i < size) for i, size in pairs]))
    return valid, tuple(i[valid].astype(np.intp) % max(size, 1) for i, size in pairs)


@rule("Gather", reads_indices=True)
def _gather(site: Site) -> Marks:
    valid, places = _addressed(site, 1)
    result = np.zeros(site.shape, MARK)
    result[:, valid] = site.input(0)[:, *places]
    return result


@rule("ScatterSet ScatterAdd ScatterExtreme", reads_indices=True)
def _scatter(site: Site) -> Marks:
    result, sets = _writable(site), site.call.op.name == "ScatterSet"
    if 1 not in site.marks and not sets:
        return result
    valid, places = _addressed(site, 2)
    leading, rest = result.shape[1 : 1 + len(places)], result.shape[1 + len(places) :]
    values = spread(site.input(1), (site.batch, *valid.shape, *rest))[:, valid]
    if math.prod(leading):
        written, groups = np.unique(np.ravel_multi_index(places, leading), return_inverse=True)
        values = site.graph.linked(values, 1, np.arange(len(groups)), groups, len(written))
        index: Any = (slice(None), *np.unravel_index(written, leading))
        result[index] = values if sets else site.graph.union(result[index], values)
    return result


def with_rank(marks: Marks, rank: int) -> Marks:
    """With new axes after the batch's, where broadcasting would put them."""
    if marks.ndim == rank:
        return marks
    return marks.reshape(len(marks), *[1] * (rank - marks.ndim), *marks.shape[1:])


def spread(marks: Marks, shape: tuple[int, ...]) -> Marks:
    return marks if marks.shape == shape else np.broadcast_to(with_rank(marks, len(shape)), shape)
