"""Turns what users pass into tensors, copying host data at the call."""

import contextvars
import copyreg
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.backends.xla.meshes import Meshes, is_on_mesh
from autotape.errors import CutGradientError, InvalidArgumentError
from autotape.ir.settings import current_settings
from autotape.ir.spec import make_spec
from autotape.runtime.tensor import Operand, Tensor, given_tensor, new_tensor

_X64_REMEDY = (
    'Turn on 64-bit types with jax.config.update("jax_enable_x64", True), or inside '
    "`with jax.enable_x64(True):`."
)
_MAX_DIMENSIONS = 64  # As in NumPy
_NUMBERS = (bool, int, float, complex)
_KEPT_DTYPES = frozenset(map(np.dtype, (np.float32, np.int32, bool)))  # With or without x64
# NumPy keeps its error state in a context variable. This is several times as quick as `errstate`.
_STRICT = contextvars.Context()
_STRICT.run(np.seterr, all="ignore", over="raise")
ARRAY_TYPES = (jax.Array, np.ndarray, np.generic)
# The leaves that become tensors when a function is traced or tested. Ints and bools stay static.
DATA_TYPES = (*ARRAY_TYPES, float, complex)


def checked_dtype(dtype: Any) -> np.dtype:
    """The dtype that a user asked for. Python's `float` and `int` follow the x64 switch."""
    try:
        requested = np.dtype(dtype)
    except TypeError:
        requested = np.dtype(object)
    if not _is_numeric(requested):
        raise _not_numeric(repr(dtype))
    available = jax.dtypes.canonicalize_dtype(requested)
    if available != requested and not any(dtype is kind for kind in _NUMBERS):
        raise InvalidArgumentError(f"{requested} is not available while x64 is off. {_X64_REMEDY}")
    return available


def _is_numeric(dtype: np.dtype) -> bool:
    numeric = dtype.kind in "biufc" or (dtype.kind == "V" and jnp.issubdtype(dtype, jnp.number))
    return numeric and dtype.char not in "gG"


def _not_numeric(subject: str) -> Exception:
    return InvalidArgumentError(
        f"A tensor cannot hold {subject}. Use booleans, or numbers of at most 64 bits."
    )


def from_number(number: Any) -> Tensor:
    """A Python number, weakly typed as in JAX."""
    settings = current_settings()
    if type(number) is int and not -settings.int_bound <= number < settings.int_bound:
        if not 0 <= number < 2 * settings.int_bound:
            raise _does_not_fit(number, settings.scalar_specs[int].dtype)
        if settings.x64:
            return from_data(np.uint64(number))
        raise _does_not_fit(number, np.dtype(np.int32))
    return given_tensor(settings.scalar_specs[type(number)], number)


def from_data(data: Any, dtype: np.dtype | None = None) -> Tensor:
    """A private copy of anything that NumPy reads as an array."""
    if type(data) is np.ndarray and dtype is None and data.dtype in _KEPT_DTYPES:
        return given_tensor(make_spec(data.shape, data.dtype), data.copy())
    if data is None:
        raise InvalidArgumentError(
            "A tensor cannot hold None. If that is a gradient, its source was not connected: "
            "tape.explain(target, source) says why."
        )
    if isinstance(data, np.ma.MaskedArray):
        raise InvalidArgumentError(
            "A tensor cannot hold a masked array's mask. Pass `array.filled(value)`."
        )
    try:
        array = np.asarray(data)
        if dtype is not None and not isinstance(data, np.ndarray | np.generic):
            if array.dtype.kind in "fO" and not (dtype.kind in "iu" and _has_float(data)):
                array = np.asarray(data, dtype)  # Python ints too large for int64 stay exact.
    except (ValueError, OverflowError, TypeError) as error:
        if isinstance(error, InvalidArgumentError):
            raise
        raise InvalidArgumentError(
            f"This {type(data).__name__} cannot become a tensor: {error}"
        ) from error
    if not _is_numeric(array.dtype):
        raise _not_numeric(f"a {type(data).__name__} of dtype {array.dtype}")
    if dtype is None:
        dtype = jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("="))
        if dtype.kind in "fc" and dtype.itemsize < array.itemsize:
            return given_tensor(make_spec(array.shape, dtype), _rounded(array, dtype))
    if dtype.kind in "iu" and array.dtype.kind in "iu" and array.dtype != dtype and array.size:
        bounds = np.iinfo(dtype)
        for extreme in (int(array.min()), int(array.max())):
            if not bounds.min <= extreme <= bounds.max:
                raise _does_not_fit(extreme, dtype)
    return given_tensor(make_spec(array.shape, dtype), np.array(array, dtype, order="C"))


def _rounded(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    try:
        return _STRICT.copy().run(array.astype, dtype, "C")
    except FloatingPointError:
        largest = np.abs(array[np.isfinite(array)]).max(initial=0)
    raise InvalidArgumentError(
        f"A number of magnitude {largest:g} does not fit in {dtype}. Scale it, or use inf if that "
        f"is meant. {_X64_REMEDY}"
    )


def from_host(array: np.ndarray) -> Tensor:
    """Loads a pickled tensor, in its own dtype even while x64 is off."""
    return from_data(array, array.dtype.newbyteorder("=") if array.dtype.kind != "V" else None)


PICKLING_CUTS = (
    "A value that is being recorded cannot be pickled, as for another process, since no gradient "
    "would follow it there. If the cut is meant, pickle x.numpy()."
)


def _reduced(tensor: Tensor) -> tuple:
    """A pickle holds the value alone: no log, device or record of a tape."""
    tensor._refuse_plain_use(PICKLING_CUTS)
    return from_host, (tensor.numpy(),)


copyreg.pickle(Tensor, _reduced)


def is_more_than_data(value: Any) -> bool:
    """Whether it has arithmetic of its own, as a masked array, a matrix and a Series have."""
    kind = type(value)
    if isinstance(value, np.ndarray):
        return kind not in (np.ndarray, np.memmap)
    return hasattr(kind, "__array_ufunc__") and not isinstance(value, Operand | jax.Array)


def is_labelled(value: Any) -> bool:
    """Whether it wraps one of NumPy's arrays, as a Series or a DataFrame does."""
    kind = type(value)
    return (
        getattr(kind, "__array_ufunc__", None) is not None
        and hasattr(kind, "__array__")
        and not isinstance(value, (Operand, *ARRAY_TYPES))
    )


def require_bare_data(value: Any) -> None:
    """For an operand that meets a recorded value."""
    if is_more_than_data(value):
        raise own_arithmetic_lost(value)


def own_arithmetic_lost(value: Any) -> Exception:
    return CutGradientError(
        f"A {type(value).__name__} cannot be an operand here while values are being recorded, "
        "since its mask, labels or own arithmetic would be lost. Pass its bare data, as from "
        "np.asarray(x) or x.filled(value)."
    )


def _has_float(data: Any) -> bool:
    return any(isinstance(leaf, float) for leaf in jax.tree.leaves(data))


def _does_not_fit(number: int, dtype: np.dtype) -> Exception:
    remedy = "Use a float or a wider dtype." + ("" if current_settings().x64 else f" {_X64_REMEDY}")
    return InvalidArgumentError(f"The integer {number} does not fit in {dtype}. {remedy}")


def from_jax(array: Any) -> Tensor:
    if not isinstance(array.dtype, np.dtype):
        raise InvalidArgumentError(
            f"A tensor cannot hold {array.dtype}. For a random key, pass jax.random.key_data(key)."
        )
    device = None
    if not isinstance(array, jax.core.Tracer) and array.committed:
        if is_on_mesh(array):
            Meshes.in_use = True
        elif len(array.devices()) == 1:
            (device,) = array.devices()
    return new_tensor(make_spec(array.shape, array.dtype, array.weak_type, device), array)


def check_depth(depth: int) -> None:
    if depth > _MAX_DIMENSIONS:
        raise InvalidArgumentError(
            f"This list is nested more than {_MAX_DIMENSIONS} deep, or holds itself. Flatten it."
        )


def holds_tensors(data: Any, depth: int = 0) -> bool:
    """Whether a nested list has an element that NumPy must not be allowed to read."""
    check_depth(depth)
    for item in data:
        if type(item) not in _NUMBERS and (
            isinstance(item, Operand | jax.core.Tracer)
            or (isinstance(item, list | tuple) and holds_tensors(item, depth + 1))
        ):
            return True
    return False
