"""What the versions of SciPy's functions share: SciPy's dtypes, and SciPy's errors."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autotape.errors import UnimplementedError
from autotape.gradients.linearity import is_checking_a_rule
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import Function, function_for, version_of, without_overwriting
from autotape.numpy._arrays.host import can_be_read, substituted, value_of
from autotape.runtime.mutable import on_mutables
from autotape.runtime.tensor import Operand


def run(op: Function, *args: Any, **kwargs: Any) -> Any:
    """An op on arrays, which gives arrays."""
    return on_mutables(op, args, kwargs)


def inexact(*operands: Any) -> list[Any]:
    """As arrays of one of LAPACK's four dtypes."""
    arrays = [asarray(x) for x in operands]
    dtype = np.result_type(*(x.dtype for x in arrays))
    dtype = np.result_type(np.float32, np.float32 if dtype.itemsize < 4 else dtype)
    return [asarray(x, dtype) for x in arrays]


def in_double(operand: Any) -> Any:
    """For a function whose result SciPy widens."""
    array = asarray(operand)
    return asarray(array, np.result_type(array.dtype, float))


def unsupported(name: str, what: str) -> Exception:
    return UnimplementedError(
        f"{name} has no derivative here with {what}. If no gradient is to pass through it, give "
        "it x.numpy()."
    )


def _operands(nest: Any) -> list[Operand]:
    return [x for x in jax.tree.leaves(nest) if isinstance(x, Operand)]


def has_values(*nest: Any) -> bool:
    """Not in a trace or a batch, nor in a rule that forward mode runs on placeholders."""
    return all(map(can_be_read, _operands(nest))) and not is_checking_a_rule()


def is_finite(*nest: Any) -> bool:
    return all(np.isfinite(value_of(x)).all() for x in _operands(nest))


def from_scipy(real: Function, *args: Any, **kwargs: Any) -> Any:
    """SciPy's own result, with no gradient."""
    args, kwargs = substituted((args, kwargs), value_of)
    return without_overwriting(real)(*args, **kwargs)


def checked_version(real: Function, reads_values: bool = True) -> Callable[[Function], Function]:
    """Registers a version that raises SciPy's own errors, and gives the mirrored function.

    If the version fails, SciPy is called on the values to get its error. With `reads_values` it is
    also called if an argument or a result is not finite, since ops give NaN where SciPy raises.
    """

    def ask_scipy(args: tuple, kwargs: dict[str, Any]) -> None:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            from_scipy(real, *args, **kwargs)

    def decorate(version: Function) -> Function:
        def checked(*args: Any, **kwargs: Any) -> Any:
            try:
                result = version(*args, **kwargs)
            except (ValueError, TypeError, LookupError):
                if has_values(args, kwargs):
                    ask_scipy(args, kwargs)
                raise
            everything = args, list(kwargs.values()), result
            if reads_values and has_values(everything) and not is_finite(everything):
                ask_scipy(args, kwargs)
            return result

        version_of(real)(checked)
        return function_for(real)

    return decorate
