"""Evenly spaced values, grids, and the tensors that are built from positions."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import with_shape
from autotape.gradients.declare import op
from autotape.ir.forms import families, rules
from autotape.ops.arguments import integer, shape_of
from autotape.ops.elementwise.casts import asarray, astype, to_device
from autotape.ops.shaping.shapes import broadcast_arrays, ravel
from autotape.runtime.convert import checked_dtype
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Operand, Tensor


@op(
    "Iota",
    form=families.custom(
        rules.indices, lambda *, shape: np.arange(math.prod(shape)).reshape(shape), passes=1
    ),
)
def _iota(*, shape: tuple[int, ...]) -> Any:
    return jnp.arange(math.prod(shape)).reshape(shape)


def iota(*shape: int) -> Tensor:
    """Each element's position in row-major order."""
    return _iota(shape=shape)


def along(axis: int, ndim: int, size: int) -> tuple[int, ...]:
    """The shape of a vector that lies along `axis`."""
    return tuple(size if i == axis else 1 for i in range(ndim))


def _number(value: Any) -> Any:
    if isinstance(value, Operand):
        value = value._data_for_shape("arange")
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind in "cSU" or not math.isfinite(array.item()):
        raise InvalidArgumentError(f"arange needs finite real numbers, but got {value!r}.")
    return array.item()


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Tensor:
    """`start`, `start + step`... up to but without `stop`. Gradients reach `start` and `step`.

    Args:
        start, stop, step: With one argument, that is `stop`, and `start` is 0.
        dtype, device: By default the arguments' dtype, and JAX's default device.

    >>> at.arange(1, 7, 2)
    Tensor([1, 3, 5], shape=(3,), dtype=int32)
    """
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    first, end, stride = _number(start), _number(stop), _number(step)
    if stride == 0:
        raise InvalidArgumentError("arange cannot take a step of 0. Use a non-zero step.")
    whole = all(isinstance(number, int) for number in (first, end, stride))
    length = max(0, -((first - end) // stride) if whole else math.ceil((end - first) / stride))
    values: Any
    if whole and (first, stride) == (0, 1):
        values = iota(length)
    elif whole:
        wide = np.uint64 if max(first, first + (length - 1) * stride) >= 2**63 else np.int64
        # Modulo 2**64 every step is exact, whatever its sign.
        values = np.arange(length, dtype=np.uint64) * np.uint64(stride % 2**64)
        values = (values + np.uint64(first % 2**64)).astype(wide)
    elif isinstance(start, Operand) or isinstance(step, Operand):
        values = astype(iota(length), float) * step + start
    else:
        values = np.arange(length) * float(stride) + float(first)
    return asarray(values, dtype, device)


def _matrix_shape(name: str, rows: Any, columns: Any) -> tuple[int, ...]:
    return shape_of(name, (rows, rows if columns is None else columns))


def eye(
    n_rows: int, /, M: int | None = None, k: int = 0, dtype: Any = None, *, device: Any = None
) -> Tensor:
    """A matrix with ones on diagonal `k` and zeros elsewhere.

    Args:
        n_rows, M: The numbers of rows and of columns, which are equal by default.
        k: How far the diagonal lies above the main one.
        dtype, device: As for `zeros`.

    >>> at.eye(2, 3, k=1).tolist()
    [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    rows, columns = _matrix_shape("eye", n_rows, M)
    diagonal = iota(1, columns) - iota(rows, 1) == integer("eye", k)
    return to_device(astype(diagonal, checked_dtype(float if dtype is None else dtype)), device)


def identity(n: int, dtype: Any = None) -> Tensor:
    """The identity matrix of size `n`."""
    return eye(n, dtype=dtype)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The rows and columns of the elements on and below diagonal `k` of an `n` by `m` matrix."""
    n, m = _matrix_shape("tril_indices", n, m)
    return tuple(map(asarray, np.tril_indices(n, integer("tril_indices", k), m)))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The rows and columns of the elements on and above diagonal `k` of an `n` by `m` matrix."""
    n, m = _matrix_shape("triu_indices", n, m)
    return tuple(map(asarray, np.triu_indices(n, integer("triu_indices", k), m)))


def meshgrid(*arrays: Any, indexing: str = "xy", sparse: bool = False) -> tuple[Tensor, ...]:
    """Coordinate grids from vectors.

    Args:
        *arrays: A vector for each axis.
        indexing: "xy" exchanges the first two axes, and "ij" does not.
        sparse: Gives grids that broadcast, with size 1 along the other axes.

    >>> [grid.tolist() for grid in at.meshgrid([1, 2], [3, 4])]
    [[[1, 2], [1, 2]], [[3, 3], [4, 4]]]
    """
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f'meshgrid got indexing={indexing!r}. Use "xy" or "ij".')
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    vectors = [ravel(to_tensor(x)) for x in arrays]
    grids = [with_shape(x, along(i, len(axes), x.size)) for x, i in zip(vectors, axes, strict=True)]
    return tuple(grids) if sparse else broadcast_arrays(*grids)
