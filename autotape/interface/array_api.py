"""The array API standard's namespace, inspection, dtype and DLPack functions."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.ops.elementwise.casts import asarray
from autotape.runtime.tensor import Operand, Tensor

__array_api_version__ = "2025.12"
_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)


def array_namespace(self: Operand, /, *, api_version: str | None = None) -> Any:
    if api_version not in _VERSIONS:
        raise InvalidArgumentError(f"api_version is {api_version!r}. Use one of {_VERSIONS}.")
    return sys.modules["autotape"]


class _Info:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Any:
        return asarray(0).device

    def devices(self) -> tuple[Any, ...]:
        return tuple(jax.local_devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, np.dtype]:
        return jnp.__array_namespace_info__().default_dtypes()

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, np.dtype]:
        return jnp.__array_namespace_info__().dtypes(kind=kind)


def __array_namespace_info__() -> _Info:
    """The standard's inspection object: capabilities, devices and dtypes."""
    return _Info()


def _dtype(x: Any) -> np.dtype:
    return x.dtype if isinstance(x, Operand | np.ndarray | jax.Array) else np.dtype(x)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether the first dtype can be cast to the second without loss, by NumPy's rules."""
    return np.can_cast(_dtype(from_), _dtype(to))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as "real floating", or a tuple of them."""
    return jnp.isdtype(dtype, kind)


class _FloatInfo:
    def __init__(self, limits: Any) -> None:
        self.bits, self.dtype = limits.bits, limits.dtype
        self.eps, self.max, self.min = float(limits.eps), float(limits.max), float(limits.min)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)


def finfo(type: Any, /) -> _FloatInfo:
    """The limits of a float or complex dtype, or of a tensor's, as Python numbers."""
    return _FloatInfo(jnp.finfo(_dtype(type)))


def iinfo(type: Any, /) -> Any:
    """The limits of an integer dtype, or of a tensor's."""
    return jnp.iinfo(_dtype(type))


def dlpack(
    self: Operand,
    /,
    *,
    stream: Any = None,
    max_version: Any = None,
    dl_device: Any = None,
    copy: bool | None = None,
) -> Any:
    self._refuse_if_tracked("Export through DLPack")
    # A consumer may write to what it gets, and tensors are immutable: share only when told to.
    array: Any = self.jax() if copy is False else self.jax().copy()
    if max_version is not None and max_version[0] < 1:
        max_version = None  # Before 1.0, all versions share one capsule.
    return array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


def dlpack_device(self: Operand, /) -> Any:
    array: Any = self.jax()
    return array.__dlpack_device__()


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor of another library's array. Memory that could change later is copied."""
    if isinstance(x, Operand | jax.Array):
        return asarray(x, device=device, copy=copy)
    if copy is False:
        raise BufferError("from_dlpack must copy memory that could change. Leave out copy=False.")
    if isinstance(x, np.ndarray):
        return asarray(x, device=device)
    return asarray(jnp.from_dlpack(x).copy().block_until_ready(), device=device)
