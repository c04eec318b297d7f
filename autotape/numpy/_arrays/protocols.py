"""`__array_function__` and `__array_ufunc__`, for Tensors, Variables, arrays and proxies alike.

NumPy's function becomes the mirrored function of `functions.py`. The operands decide what comes
back: an array if one of them is an array, otherwise a Tensor if one is a Tensor or a Variable, and
otherwise a proxy.
"""

from typing import Any

import jax
import numpy as np

from autotape.errors import UnimplementedError
from autotape.interface.foreign import is_foreign, opts_out
from autotape.interface.numpy_dispatch import as_op_call, op_for
from autotape.numpy._arrays.array import Array, Proxy, ndarray, scalar
from autotape.numpy._arrays.array_likes import is_hooked_for
from autotape.numpy._arrays.functions import function_for, is_registered
from autotape.numpy._arrays.host import (
    can_be_read,
    is_only_scaled,
    is_plain,
    needs_ops,
    needs_stand_ins,
    substituted,
)
from autotape.numpy._arrays.objects import is_of_objects
from autotape.numpy._arrays.proxies import proxied
from autotape.runtime.mutable import Mutable, lowered, nothing_records
from autotape.runtime.tensor import Operand

# Libraries convert their inputs with these as they do with `asarray`, and then pass the result to
# compiled code, which takes only NumPy's own arrays.
_CONVERSIONS = frozenset({np.atleast_1d, np.atleast_2d})
# The ops of these names take the mean of both triangles.
_READ_ONE_TRIANGLE = frozenset({np.linalg.cholesky, np.linalg.eigh, np.linalg.eigvalsh})


def _array_ufunc(self: Operand, real: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    operands = (*inputs, *kwargs.get("out", ()))
    if any(_answers_for_itself(x, "__array_ufunc__") for x in operands):
        return NotImplemented
    written = inputs[:1] if method == "at" else kwargs.get("out", ())
    return _dispatch(real, method, set(map(type, operands)), inputs, kwargs, written)


def _array_function(self: Operand, real: Any, types: Any, args: tuple, kwargs: dict) -> Any:
    if not all(issubclass(kind, Operand | np.ndarray) for kind in types):
        for x in jax.tree.leaves((args, kwargs), is_leaf=lambda x: type(x) in types):
            if type(x) in types and _answers_for_itself(x, "__array_function__"):
                return NotImplemented
    if args and is_of_objects(args[0]) and any(x is self for x in args[0].flat):
        args = (args[0].tolist(), *args[1:])  # As for `concatenate`, which looked inside it
    if real in _CONVERSIONS and nothing_records() and all(map(_may_leave, args)):
        return real(*substituted(args, _converted))
    return _dispatch(real, "__call__", types, args, kwargs, [kwargs.get("out")])


def _as_numpys_own(result: Any, arguments: Any) -> Any:
    """What NumPy's function gives for its own arrays, which SciPy's optimisers rely on.

    A view of an argument stays a proxy, so that a write into it still reaches the argument.
    """
    if type(result) is not Proxy or not is_plain(result):
        return result
    storages = [x._storage for x in jax.tree.leaves(arguments) if type(x) is Proxy]
    if result._storage in storages:
        return result
    return result.numpy()[()] if type(result._array) is scalar else result.numpy()


def _converted(operand: Operand) -> np.ndarray:
    """An array's own memory if NumPy holds its values, so that a write reaches it. Else a copy."""
    if type(operand) is ndarray and operand._storage.tensor is None:
        return operand._exposed() if operand.flags.writeable else operand._values()
    return np.array(operand.numpy())


def _may_leave(value: Any) -> bool:
    """Whether it has values, and no other thread needs its gradient."""
    if not isinstance(value, Operand):
        return True
    return can_be_read(value) and not value._is_tracked_elsewhere()


def _answers_for_itself(value: Any, protocol: str) -> bool:
    if isinstance(value, Operand):
        return False
    return opts_out(value) or is_hooked_for(value, protocol) or is_foreign(value, protocol)


def _dispatch(real: Any, method: str, types: Any, args: tuple, kwargs: dict, written: Any) -> Any:
    mirrored = getattr(function_for(real), method)
    ours = [kind for kind in types if issubclass(kind, Operand)]
    if any(issubclass(kind, Mutable) for kind in ours) and needs_stand_ins(args, kwargs):
        return mirrored(*args, **kwargs)
    if any(issubclass(kind, Array) for kind in ours):
        result = mirrored(*args, **kwargs)
        is_ufunc = isinstance(real, np.ufunc) and type(result) is ndarray and not kwargs
        stays_numpys = is_ufunc and is_only_scaled(result, args)
        return result.numpy() if stays_numpys and _may_leave(result) else result
    if ours == [Proxy] or Proxy in map(type, written):
        result = proxied(mirrored(*args, **kwargs), (*args, *written))
        if nothing_records():
            return jax.tree.map(lambda x: _as_numpys_own(x, (args, kwargs)), result)
        return result
    # The ops put NaN first in a descending order, and NumPy puts it last.
    differs = real in _READ_ONE_TRIANGLE or real.__name__ == "top_k" or kwargs.get("descending")
    if not differs and (op_call := as_op_call(real, method, args, kwargs)):
        return op_call()
    if any(isinstance(x, Operand) for x in written):
        raise TypeError(
            f"NumPy's {real.__name__} cannot write into a tensor. Use `x = x.at[i].set(v)`."
        )
    leaves = [x for x in jax.tree.leaves((args, kwargs)) if isinstance(x, Operand)]
    has_version = is_registered(real) or op_for(real) is not None
    writes = any(x is not None for x in written)
    if has_version and not writes and (differs or any(map(needs_ops, leaves))):
        return lowered(mirrored(*args, **kwargs))
    return _on_values(getattr(real, method), real.__name__, args, kwargs)


def _on_values(real: Any, name: str, args: tuple, kwargs: dict) -> Any:
    def value(operand: Operand) -> np.ndarray:
        operand._refuse_if_tracked(f"NumPy's {name}, which has no gradient when called this way,")
        return operand.numpy()

    return real(*substituted(args, value), **substituted(kwargs, value))


def _numba_type(self: Operand) -> Any:
    """Numba asks for this, and its own error would name neither the cause nor a remedy."""
    if is_plain(self) or not needs_ops(self._current()):
        raise AttributeError("_numba_type_")
    raise UnimplementedError(  # Numba would catch a `ValueError`.
        "A value that is being recorded cannot go to a function that Numba compiles. Put the "
        "function in a module that is given to at.install_import_hook, or set NUMBA_DISABLE_JIT=1 "
        "in the environment. If no gradient is meant, pass x.numpy()."
    )


Operand._numba_type_ = property(_numba_type)  # type: ignore[attr-defined]
Operand.__array_ufunc__ = _array_ufunc  # type: ignore[attr-defined]
Operand.__array_function__ = _array_function  # type: ignore[attr-defined]
