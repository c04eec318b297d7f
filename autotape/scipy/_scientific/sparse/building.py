"""The functions of `scipy.sparse` that build arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from autotape.numpy._arrays.array import of_numpy
from autotape.numpy._arrays.host import require_unrecorded
from autotape.numpy._arrays.views import atleast_2d
from autotape.scipy._scientific.sparse.array import (
    CLASSES,
    FOR_CONSTANTS,
    Sparse,
    exported,
    from_scipy,
    is_sparse,
    operand,
    rearranged,
)

Function = Callable[..., Any]


def _data_in(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_data_in, value))
    return value._data if isinstance(value, Sparse) else value


def on_sparse_values(real: Function) -> Function:
    """SciPy's function on these sparse arrays. It refuses what is being recorded."""

    @functools.wraps(real, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        require_unrecorded(
            f"SciPy's {real.__name__}", _data_in([*args, *kwargs.values()]), "to_scipy()"
        )
        return from_scipy(real(*exported(args), **exported(kwargs)))

    return function


def _finished(result: Any, format: str | None, dtype: Any) -> Any:
    return (result if dtype is None else result.astype(dtype)).asformat(format)


def _constant(real: Function) -> Function:
    @functools.wraps(real, updated=())
    def build(*args: Any, **kwargs: Any) -> Any:
        result = real(*args, **kwargs)
        is_asked = any(isinstance(x, str) and x == "dia" for x in (*args, *kwargs.values()))
        return from_scipy(result.tocsr() if result.format == "dia" and not is_asked else result)

    return build


def _from_diagonals(real: Function) -> Function:
    @functools.wraps(real, updated=())
    def build(
        diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
    ) -> Any:
        def placed(number: Function) -> Any:
            is_ragged = isinstance(diagonals, list | tuple) and np.ndim(exported(offsets))
            numbered = list(map(number, diagonals)) if is_ragged else number(diagonals)
            return real(numbered, offsets=exported(offsets), shape=shape)

        result = rearranged(placed)
        if format not in (None, "dia"):  # SciPy drops zeros when it converts from DIA.
            result = result._without_zeros()
        is_exact = dtype is None and result.dtype.kind not in "fc"
        return _finished(result, format, float if is_exact else dtype)

    return build


def _from_blocks(real: Function, depth: int) -> Function:
    def numbered(blocks: Any, number: Function, depth: int) -> Any:
        if depth:
            return [numbered(block, number, depth - 1) for block in blocks]
        return blocks if blocks is None else number(_as_sparse(blocks))

    @functools.wraps(real, updated=())
    def build(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
        result = rearranged(lambda number: real(numbered(blocks, number, depth)))
        return _finished(result, format, dtype)

    return build


@functools.wraps(scipy.sparse.block_diag, updated=())
def block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Any:
    return _from_blocks(scipy.sparse.block_diag, 1)(mats, format, dtype)


def _triangle(real: Function) -> Function:
    @functools.wraps(real, updated=())
    def build(A: Any, k: int = 0, format: Any = None) -> Any:
        return rearranged(lambda number: real(number(_as_sparse(A)), k)).asformat(format)

    return build


def _as_sparse(value: Any) -> Sparse:
    return operand(value) if is_sparse(value) else CLASSES["coo_array"](atleast_2d(operand(value)))


def kron(A: Any, B: Any, format: str | None = None) -> Any:
    """The Kronecker product, as CSR unless `format` says otherwise."""
    a, b = _as_sparse(A), _as_sparse(B)
    rows, columns = (
        (outer.astype(np.int64)[:, None] * size + inner).ravel()
        for outer, inner, size in zip(a._coordinates(), b._coordinates(), b.shape, strict=True)
    )
    data, shape = (
        (a._data[:, None] * b._data).ravel(),
        tuple(np.multiply(a.shape, b.shape).tolist()),
    )
    # As in SciPy, it is a matrix unless an operand is a sparse array.
    model = a if is_sparse(A) and not (a._is_matrix and is_sparse(B)) else b
    hidden = (a._mask()[:, None] | b._mask()).ravel()
    return model._assembled(data, rows, columns, shape, format or "csr", hidden)


@functools.wraps(scipy.sparse.spdiags, updated=())
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    result = rearranged(lambda number: scipy.sparse.spdiags(number(data), exported(diags), m, n))
    return (result if format in (None, "dia") else result._without_zeros()).asformat(format)


def find(A: Any) -> tuple[Any, Any, Any]:
    """The rows, the columns and the values of the entries that are not 0."""
    entries = _as_sparse(A).tocsr()._canonical()._without_zeros().tocoo()
    data = entries.data  # This refuses a recorded 0, whose gradient would be lost.
    rows, columns, _ = scipy.sparse.find(exported(A))  # For their order and dtype
    own, theirs = (
        np.ravel_multi_index(places, entries.shape)
        for places in (entries._coordinates(), (rows, columns))
    )
    order = np.argsort(own)
    return of_numpy(rows), of_numpy(columns), data[order[np.searchsorted(own[order], theirs)]]


def issparse(x: Any) -> bool:
    """Whether it is a sparse array, of this module's or of SciPy's own."""
    return is_sparse(x)


_real = vars(scipy.sparse)
VERSIONS: dict[str, Any] = {
    **CLASSES,
    **{name: _constant(_real[name]) for name in ("eye", "eye_array", "identity")},
    **{name: _from_diagonals(_real[name]) for name in ("diags", "diags_array")},
    **{name: _from_blocks(_real[name], 1) for name in ("hstack", "vstack")},
    **{name: _from_blocks(_real[name], 2) for name in ("block_array", "bmat")},
    **{name: _triangle(_real[name]) for name in ("tril", "triu")},
    **{real.__name__: guarded for real, guarded in FOR_CONSTANTS.items()},
    "block_diag": block_diag,
    "find": find,
    "issparse": issparse,
    "kron": kron,
    "spdiags": spdiags,
}
