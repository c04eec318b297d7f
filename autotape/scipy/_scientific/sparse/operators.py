"""An operator between one of SciPy's own sparse arrays and an array of autotape's."""

from typing import Any

import jax

from autotape.numpy._arrays.host import adopted, is_plain, values_of
from autotape.runtime.mutable import Mutable
from autotape.scipy._scientific.rules import as_tensor
from autotape.scipy._scientific.sparse.array import operand


def call(sparse: Any, method: str, other: Any) -> Any:
    """With a Tensor or a Variable, the sparse values count as NumPy's data do in any op."""
    if isinstance(other, Mutable) and is_plain(other):
        return adopted(getattr(sparse, method, lambda _: NotImplemented)(values_of(other)))
    if isinstance(other, Mutable):
        return getattr(operand(sparse), method, lambda _: NotImplemented)(other)
    narrow = operand(sparse.astype(jax.dtypes.canonicalize_dtype(sparse.dtype)))
    if narrow.dtype.kind in "biu":
        narrow = narrow.astype(other.dtype)
    result = getattr(narrow, method, lambda _: NotImplemented)(other)
    return as_tensor(result) if isinstance(result, Mutable) else result
