"""The arguments that `scipy.ndimage`'s functions share."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.numpy._arrays.array import Array, unproxied
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import Function, replaces
from autotape.numpy._arrays.host import is_plain, run_numpy
from autotape.numpy._arrays.ufuncs import deliver
from autotape.scipy._scientific.formulas import by_formula, is_constant
from autotape.scipy._scientific.versions import in_double, unsupported


def for_each(value: Any, count: int) -> list[Any]:
    """An argument that is one value, or one for each of `count` axes."""
    if not isinstance(value, list | tuple) and not np.ndim(value):
        return [value] * count
    if len(value) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return list(value)


def chosen_axes(axes: Any, x: Any) -> tuple[int, ...]:
    return np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)


def image_formula(real: Function) -> Callable[[Function], Function]:
    """`formula_of`, for a function with an `output`, which is an array or a dtype.

    The formula gets the input in double precision, and the other arguments by name.
    """
    name, signature = real.__name__, inspect.signature(real)

    def decorate(formula: Function) -> Function:
        def on_recorded(input: Any, output: Any, **options: Any) -> Any:
            result = formula(in_double(input), **options)
            dtype = asarray(input).dtype if output is None else np.dtype(output)
            dtype = np.result_type(dtype, np.complex64) if result.dtype.kind == "c" else dtype
            if dtype.kind not in "fc":
                raise unsupported(name, "a result of integers. Pass output=float")
            return asarray(result, dtype)

        @replaces(real)
        def function(*args: Any, **kwargs: Any) -> Any:
            options = signature.bind(*args, **kwargs).arguments
            options |= options.pop("kwargs", {})
            output = unproxied(options.pop("output", signature.parameters["output"].default))
            target = output if isinstance(output, Array | np.ndarray) else None
            if target is not None:
                output = target.dtype
                if "output_shape" in signature.parameters and options.get("output_shape") is None:
                    options["output_shape"] = target.shape
            options["output"] = output if output is None else np.dtype(output)
            if is_plain(options) or is_constant(options):
                result = run_numpy(real, (), options)
            else:
                result = by_formula(name, real, on_recorded, **options)
            if target is not None and target.shape != result.shape:
                raise RuntimeError("output shape not correct")
            return deliver(result, target)

        return formula

    return decorate
