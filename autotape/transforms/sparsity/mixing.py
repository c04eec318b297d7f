"""The patterns of ops that combine elements: elementwise, along axes, and in products."""

import functools

import numpy as np

from autotape.transforms.sparsity.elements import Marks
from autotape.transforms.sparsity.moving import with_rank
from autotape.transforms.sparsity.site import Site, rule


@rule("BroadcastTo Cast CheckNumerics MaskUnreached ReplaceUnreached SpreadBatch ToDevice Where")
def elementwise(site: Site) -> Marks:
    rank = site.call.outputs[0].ndim + 1
    return site.union([with_rank(marks, rank) for marks in site.marks.values()])


@rule("Sum Mean Max Min NanMax NanMin Prod Var Std LogSumExp PNorm Normalize NormalizeGradient")
@rule("Softmax LogSoftmax SoftmaxOrZero SoftmaxBalance Fft RealFft InverseRealFft WaveSum")
def _along_axes(site: Site) -> list[Marks]:
    rank, attrs = max(spec.ndim for spec in site.call.inputs), site.attrs
    axes = [axis % rank + 1 for axis in np.atleast_1d(attrs["axes" if "axes" in attrs else "axis"])]
    merged = site.union(
        site.graph.merged(with_rank(marks, rank + 1), axes) for marks in site.marks.values()
    )
    return [merged if y.ndim == rank else merged.squeeze(tuple(axes)) for y in site.call.outputs]


def _by_leading_axes(site: Site, mixed: int) -> list[Marks]:
    """For an op that works on the last `mixed` axes, and broadcasts over the others."""
    rank = max(spec.ndim for spec in site.call.inputs) + 1
    axes = tuple(range(rank - mixed, rank))
    merged = site.union(
        site.graph.merged(with_rank(marks, rank), axes) for marks in site.marks.values()
    ).squeeze(axes)
    return [merged[..., *[None] * (spec.ndim + 1 - merged.ndim)] for spec in site.call.outputs]


rule("Cholesky Cofactors Det Eig Eigh Expm Inv Qr Slogdet Solve SolveTriangular Svd")(
    functools.partial(_by_leading_axes, mixed=2)
)
rule(
    "OrderStatistics RunningProducts RunningProductsGradient SoftmaxCrossEntropyWithLogits "
    "SparseSoftmaxCrossEntropyWithLogits"
)(functools.partial(_by_leading_axes, mixed=1))


@rule("CumSum CumProd")
def _running(site: Site) -> Marks:
    axis = site.attrs["axis"] % site.call.outputs[0].ndim + 1
    order = slice(None, None, -1 if site.attrs.get("reverse") else 1)
    running = site.graph.running(np.moveaxis(site.input(0), axis, -1)[..., order])
    return np.moveaxis(running[..., order], -1, axis)


@rule("MatMul")
def _matmul(site: Site) -> Marks:
    left, right = (spec.ndim for spec in site.call.inputs)
    terms = []
    for position, marks in site.marks.items():
        if marks.ndim == 2:
            marks = marks[:, :, None] if position else marks[:, None]
        marks = with_rank(marks, max(left, right, 2) + 1)
        terms.append(site.graph.merged(marks, [marks.ndim - 1 - position]))
    return site.union(terms).squeeze((-2,) * (left == 1) + (-1,) * (right == 1))


@rule("Contract")
def _contract(site: Site) -> Marks:
    result, terms = site.attrs["result"], []
    for position, marks in site.marks.items():
        labels = site.attrs["right" if position else "left"]
        summed = [axis for axis, label in enumerate(labels, 1) if label not in result]
        kept = [labels.index(label) + 1 for label in result if label in labels]
        merged = site.graph.merged(marks, summed).transpose(0, *kept, *summed)
        sizes = [marks.shape[labels.index(c) + 1] if c in labels else 1 for c in result]
        terms.append(merged.reshape(site.batch, *sizes))
    return site.union(terms)
