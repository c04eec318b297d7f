"""Makes the operators of SciPy's own sparse arrays record when the other operand is autotape's.

Those operators ignore `__array_ufunc__` and `__array_priority__`. They convert the other operand
with `numpy.asanyarray`, which must raise for a value that is being recorded. So importing this
module wraps them, and the wrappers pass every other operand straight to SciPy.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import scipy.sparse

from autotape.numpy._arrays.array import Proxy
from autotape.numpy._arrays.host import adopted, is_plain, needs_ops, values_of
from autotape.numpy._arrays.proxies import proxied
from autotape.runtime.mutable import Mutable
from autotape.runtime.tensor import Operand
from autotape.scipy._scientific.rules import as_tensor
from autotape.scipy._scientific.sparse.array import operand

_OPERATORS = """
__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __matmul__ __rmatmul__ __truediv__
""".split()


def _recording(name: str, real: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @functools.wraps(real)
    def operator(sparse: Any, other: Any) -> Any:
        if not isinstance(other, Operand):
            return real(sparse, other)
        if not isinstance(other, Mutable):
            return (
                _with_tensor(sparse, name, other)
                if needs_ops(other)
                else real(sparse, other.numpy())
            )
        if is_plain(other):
            result = adopted(real(sparse, values_of(other)))
        else:
            result = getattr(operand(sparse), name)(other._as_data()._array)
        return proxied(result) if type(other) is Proxy else result

    return operator


def _with_tensor(sparse: Any, name: str, tensor: Operand) -> Any:
    """The sparse values are narrowed, as NumPy's data are in any op."""
    narrow = operand(sparse.astype(jax.dtypes.canonicalize_dtype(sparse.dtype)))
    if narrow.dtype.kind in "biu":
        narrow = narrow.astype(tensor.dtype)
    result = getattr(narrow, name)(tensor)
    return as_tensor(result) if isinstance(result, Mutable) else result


def _wrap_operators() -> None:
    formats = "bsr coo csc csr dia dok lil".split()
    classes = [
        getattr(scipy.sparse, f"{f}_{kind}") for f in formats for kind in ("array", "matrix")
    ]
    for base in {base for cls in classes for base in cls.__mro__}:
        for name in vars(base).keys() & _OPERATORS:
            setattr(base, name, _recording(name, vars(base)[name]))


_wrap_operators()
