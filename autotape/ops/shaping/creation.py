"""Tensors made from a shape."""

from collections.abc import Callable
from typing import Any

from autotape.gradients import core_ops
from autotape.gradients.sharding import sharded_as
from autotape.ops.arguments import shape_of
from autotape.ops.elementwise.casts import asarray, to_device
from autotape.runtime.convert import checked_dtype
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor of zeros.

    Args:
        shape: A size, or a tuple of sizes.
        dtype, device: By default, JAX's default float and device.

    >>> at.zeros(2)
    Tensor([0., 0.], shape=(2,), dtype=float32)
    """
    dtype = checked_dtype(float if dtype is None else dtype)
    return to_device(core_ops.zeros(shape=shape_of("zeros", shape), dtype=dtype), device)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor of ones.

    Args:
        shape, dtype, device: As for `zeros`.

    >>> at.ones(2, at.int32)
    Tensor([1, 1], shape=(2,), dtype=int32)
    """
    dtype = checked_dtype(float if dtype is None else dtype)
    return to_device(core_ops.ones(shape=shape_of("ones", shape), dtype=dtype), device)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A tensor filled with `fill_value`, to which gradients flow.

    Args:
        shape, device: As for `zeros`.
        fill_value, dtype: A value that broadcasts to `shape`, and by default its dtype.

    >>> at.full(2, 7.0)
    Tensor([7., 7.], shape=(2,), dtype=float32)
    """
    return core_ops.broadcast_to(asarray(fill_value, dtype, device), shape_of("full", shape))


def _like(make: Callable[..., Tensor], x: Any, dtype: Any, device: Any, **fill: Any) -> Tensor:
    model = to_tensor(x)
    spec = spec_of(model)
    dtype = spec.dtype if dtype is None else dtype
    own = spec.device if spec.across is None else spec.across.device
    return sharded_as(model, make(spec.shape, dtype=dtype, device=device or own, **fill))


def zeros_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Tensor:
    """Zeros with the shape and, by default, the dtype and device of `x`.

    Args:
        x, dtype, device: The tensor to imitate, and what should differ from it.

    >>> at.zeros_like([1, 2])
    Tensor([0, 0], shape=(2,), dtype=int32)
    """
    return _like(zeros, x, dtype, device)


def ones_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Tensor:
    """Ones with the shape and, by default, the dtype and device of `x`.

    Args:
        x, dtype, device: The tensor to imitate, and what should differ from it.

    >>> at.ones_like([1, 2], at.float32)
    Tensor([1., 1.], shape=(2,), dtype=float32)
    """
    return _like(ones, x, dtype, device)


def full_like(x: Any, /, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """`fill_value` with the shape and, by default, the dtype and device of `x`."""
    return _like(full, x, dtype, device, fill_value=fill_value)


def array(obj: Any, dtype: Any = None, *, copy: bool | None = True, device: Any = None) -> Tensor:
    """`asarray`, but a tensor gets a new identity. Gradients flow through it.

    Args:
        obj, dtype, copy, device: As for `asarray`.

    >>> at.array([1, 2], at.float32)
    Tensor([1., 2.], shape=(2,), dtype=float32)
    """
    return asarray(obj, dtype, device, copy=copy)


def copy(x: Any, /) -> Tensor:
    """The same value under a new identity. Gradients flow through it."""
    return asarray(x, copy=True)
