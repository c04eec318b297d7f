"""Makes arrays and tensors of whatever NumPy takes for an array, with NumPy's dtypes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import broadcast_to, cast, with_shape
from autotape.ir.forms.rules import Shape
from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import (
    Array,
    Subclassed,
    ndarray,
    of_numpy,
    of_tensor,
    paused_trackers,
    sharing,
    unproxied,
)
from autotape.numpy._arrays.array_likes import array_in
from autotape.numpy._arrays.error_state import checked, must_check
from autotape.numpy._arrays.host import is_plain, substituted, values_of
from autotape.numpy._arrays.objects import (
    array_of_objects,
    as_numbers,
    holds_recorded,
    refuse_records,
)
from autotape.ops.elementwise.casts import identity
from autotape.ops.shaping.joining import stack
from autotape.runtime.convert import check_depth, checked_dtype, from_data
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.state import active_recorders, recording_only
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.variable import Variable
from autotape.support.location import warn_user


def tensor_of(value: Any, dtype: Any = None, depth: int = 0) -> Tensor:
    """A strongly typed tensor. It needs x64 on."""
    value = as_numbers(array_in(value))
    if isinstance(value, Operand) or isinstance(value, jax.Array):
        tensor = to_tensor(value)
        own = tensor.dtype
        dtype = own if dtype is None or dtype is own else checked_dtype(dtype)
        if dtype is not own and not np.can_cast(own, dtype) and own.kind in "fc" and must_check():
            cast_it = functools.partial(converted, tensor, dtype)
            return checked(cast_it, lambda x: np.array(x).astype(dtype), (tensor,), {})
        return converted(tensor, dtype)
    if is_plain(value):
        return from_data(np.asarray(values_of(value), dtype))
    check_depth(depth)
    parts = [tensor_of(item, None, depth + 1) for item in value]
    if len({part.shape for part in parts}) > 1:
        raise ValueError(
            f"An array cannot have rows of the shapes {sorted({part.shape for part in parts})}. "
            "Give them one shape, or keep them in a list."
        )
    dtype = np.result_type(*{part.dtype for part in parts}) if dtype is None else dtype
    return stack([converted(part, checked_dtype(dtype)) for part in parts])


def converted(tensor: Tensor, dtype: np.dtype) -> Tensor:
    spec = spec_of(tensor)
    if spec.dtype == dtype and not spec.weak and not spec.host_scalar:
        return tensor
    if spec.is_complex and dtype.kind not in "cb":
        warn_user(
            "Casting complex values to real discards the imaginary part",
            np.exceptions.ComplexWarning,
        )
    return cast(tensor, dtype)


def fitted(value: Any, shape: Shape, dtype: np.dtype) -> Tensor:
    """What `array[...] = value` stores. It needs x64 on."""
    tensor = tensor_of(value, dtype)
    if tensor.shape == shape:
        return tensor
    extra = tensor.ndim - len(shape)
    own = tensor.shape[extra:] if extra > 0 and set(tensor.shape[:extra]) == {1} else tensor.shape
    if len(own) > len(shape) or any(
        n not in (1, m) for n, m in zip(own[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(
            f"could not broadcast input array from shape {tensor.shape} into shape {shape}"
        )
    return broadcast_to(with_shape(tensor, own), shape)


def store(target: Any, value: Any, adding: bool = False) -> None:
    """`target[...] = value`, or `+=`, on tensors. It needs x64 on."""
    if not isinstance(target, Array):
        raise TypeError(
            f"A value that is being recorded cannot be written into a {type(target).__module__}."
            f"{type(target).__name__}. Make the array with autotape.numpy, as by np.array(x)."
        )
    target._require_writable()
    tensor = fitted(value, target.shape, target.dtype)
    if not adding and target.size == math.prod(target._storage.shape):
        tensor = identity(tensor)  # Or watching one of the two arrays would watch both.
    writing_into(target, lambda values: target._storage.write(target._view, values, adding), tensor)


def writing_into(target: Array, write: Callable[[Any], None], value: Any) -> None:
    """`write(value)`, with x64 on. To paused tapes, it writes a constant."""
    paused = [each for each in paused_trackers(target) if each not in active_recorders()]
    if not paused:
        return in_64_bits(write, value)
    constant = in_64_bits(lambda: identity(tensor_of(value)))
    with recording_only((*active_recorders(), *paused)):
        in_64_bits(write, constant)


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Any:
    """An array of `object`. NumPy's own arrays, tensors and Variables are always copied."""
    object, order = unproxied(array_in(object)), (order or "K").upper()
    if type(object) is not ndarray and isinstance(object, Subclassed):
        object = object._as_data()
    if dtype is not None and holds_recorded(object) and np.dtype(dtype).kind in "fcSU":
        object = object.tolist()
    if type(object) is ndarray and not copy and (dtype is None or object.dtype == dtype):
        if order in "KA" or object._layout().flags[order]:
            return object if ndmin <= object.ndim else object[(None,) * (ndmin - object.ndim)]
    if copy is False:
        raise ValueError("This array cannot be made without a copy. Leave out copy=False.")
    if is_plain(object) and not isinstance(object, Tensor | Variable):
        return of_numpy(np.array(values_of(object), dtype, order=order, ndmin=ndmin, subok=subok))
    if dtype is not None and dtype is not float:
        refuse_records(np.dtype(dtype))
        if np.dtype(dtype).kind == "O":
            return array_of_objects(object, order=order, ndmin=ndmin)
    try:
        return in_64_bits(_recorded_copy, object, dtype, order, ndmin)
    except InvalidArgumentError:
        # Beside None or the like, NumPy chooses the dtype of objects by itself.
        shapes = substituted(object, lambda x: np.zeros(x.shape)[()])
        if dtype is not None or not np.array(shapes).dtype.hasobject:
            raise
        return array_of_objects(object, order=order, ndmin=ndmin)


def _recorded_copy(source: Any, dtype: Any, order: Any, ndmin: int) -> Any:
    tensor = tensor_of(source, dtype)
    shape = (1,) * (ndmin - tensor.ndim) + tensor.shape
    has_layout = type(source) is ndarray and source._view is not None
    if len(shape) < 2 or order == "C" or (order != "F" and not has_layout):
        return of_tensor(identity(with_shape(tensor, shape)), is_scalar=False)
    model = source._layout() if has_layout else np.empty(shape, bool)
    result = of_numpy(np.zeros_like(model, tensor.dtype, order, shape=shape))
    store(result, tensor)
    return result


def numpys_asarray(a: Any, dtype: Any = None, order: Any = None, **options: Any) -> Any:
    """`np.asarray`, which shares the memory of NumPy's own arrays. Versions use `asarray`."""
    if type(a) is np.ndarray and not options.get("copy") and np.asarray(a, dtype, order) is a:
        return sharing(a)
    return asarray(a, dtype, order, **options)


def asarray(
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: Any = None,
    like: Any = None,
) -> Any:
    """`array`, without copying an array that already fits."""
    if type(a) is ndarray and dtype is None and order is None and copy is None:
        return a
    return array(a, dtype, copy=copy, order=order)


def unwrapped(result: Any) -> Any:
    """An array with no axes as a scalar."""
    return result[()] if result.ndim == 0 else result
