"""A product of two arrays over labelled axes, as one batched matrix product."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from autotape.ir.forms.conversion import Function
from autotape.ir.forms.rules import Shape
from autotape.ir.forms.vectors import product

Labels = Sequence[Hashable]


def contraction(x: Shape, y: Shape, left: Labels, right: Labels, result: Labels) -> Function:
    """Each label has one size, and is once in at least two of `left`, `right` and `result`."""
    sizes = dict(zip((*left, *right), x + y, strict=True))
    batch = [label for label in result if label in left and label in right]
    rows = [label for label in result if label not in right]
    columns = [label for label in result if label not in left]
    summed = [label for label in left if label not in result]
    b, m, n, k = (
        math.prod(map(sizes.__getitem__, part)) for part in (batch, rows, columns, summed)
    )
    x_order = list(map(left.index, batch + rows + summed))
    y_order = list(map(right.index, batch + summed + columns))
    labels = batch + rows + columns
    shape, order = [sizes[label] for label in labels], list(map(labels.index, result))
    multiply = np.multiply if k == 1 else product  # BLAS is slow with nothing to sum.

    def function(x: Any, y: Any) -> Any:
        x, y = x.transpose(x_order).reshape(b, m, k), y.transpose(y_order).reshape(b, k, n)
        return multiply(x, y).reshape(shape).transpose(order)

    return function
