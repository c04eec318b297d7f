"""Class numbers as indicator vectors."""

from typing import Any

import jax
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ir.forms import families, rules
from autotape.ir.spec import Spec
from autotape.ops.arguments import in_range, integer, one_axis
from autotape.runtime.convert import checked_dtype
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def _one_hot_spec(x: Spec, *, classes: int, dtype: np.dtype, axis: int) -> Spec:
    rules.require(not x.inexact)
    return rules.created((*x.shape[:axis], classes, *x.shape[axis:]), dtype)


def _numpy_one_hot(x: Any, *, classes: int, dtype: np.dtype, axis: int) -> Any:
    return np.moveaxis(x.astype(np.intp)[..., None] == np.arange(classes), -1, axis)


@op("OneHot", form=families.custom(_one_hot_spec, _numpy_one_hot, passes=2))
def _one_hot(x: Any, *, classes: int, dtype: np.dtype, axis: int) -> Any:
    return jax.nn.one_hot(x.astype(int), classes, dtype=dtype, axis=axis)


def one_hot(x: Any, /, num_classes: int, *, dtype: Any = None, axis: int = -1) -> Tensor:
    """1 at each label's position along a new `axis`, and 0 elsewhere.

    Args:
        x: Labels, from 0 to `num_classes - 1`.
        num_classes, axis: The size and the position of the new axis.
        dtype: The result's; by default JAX's default float.

    >>> at.nn.one_hot([2, 0], 3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    x, classes = to_tensor(x), integer("one_hot", num_classes)
    if classes < 0 or (x.dtype.kind not in "iub" and x.size):
        raise InvalidArgumentError(
            f"one_hot got {x.dtype} labels and {classes} classes. Pass integer labels, and a "
            "number of classes that is not negative."
        )
    x = in_range(x, 0, classes, "Class label")
    dtype = checked_dtype(float if dtype is None else dtype)
    return _one_hot(x, classes=classes, dtype=dtype, axis=one_axis("one_hot", axis, x.ndim + 1))
