"""The few ops that the backward pass itself needs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import binary, keyed, op
from autotape.ir.op import Op
from autotape.ir.spec import Spec
from autotape.runtime.hot_path import ABSENT
from autotape.runtime.tensor import Tensor, spec_of

Shape = tuple[int, ...]
HALF_PRECISION = frozenset({np.dtype(jnp.float16), np.dtype(jnp.bfloat16)})
FLOAT32 = np.dtype(np.float32)

# Its rule slices, so `ops.joining` registers it.
CONCAT = Op("Concat", lambda *parts, axis=0: jnp.concatenate(parts, axis))


@binary("Add", lambda g: g, lambda g: g, holomorphic=False, adds=True)
def add(x: Any, y: Any, /) -> Any:
    """The elementwise sum."""
    return jnp.add(x, y)


@keyed("Cast", lambda g: g, holomorphic=False)
def _cast(x: Any, *, dtype: np.dtype) -> Any:
    drops_imaginary = jnp.iscomplexobj(x) and dtype.kind not in "cb"
    return jnp.astype(x.real if drops_imaginary else x, dtype)


def cast(x: Tensor, dtype: np.dtype) -> Tensor:
    """`x` with a strong `dtype`; complex to real keeps the real part."""
    return _cast(x, ABSENT, {"dtype": dtype}, dtype)


@keyed("Reshape", lambda g, x_spec: with_shape(g, x_spec.shape), holomorphic=False)
def _reshape(x: Any, *, shape: Shape) -> Any:
    return jnp.reshape(x, shape)


def reshape(x: Any, shape: Shape) -> Tensor:
    return _reshape(x, ABSENT, {"shape": shape}, shape)


def with_shape(x: Tensor, shape: Shape) -> Tensor:
    return x if spec_of(x).shape == shape else reshape(x, shape)


@keyed("BroadcastTo", lambda g: g, holomorphic=False)
def _broadcast_to(x: Any, *, shape: Shape) -> Any:
    return jnp.broadcast_to(x, shape)


def broadcast_to(x: Any, shape: Shape) -> Tensor:
    return _broadcast_to(x, ABSENT, {"shape": shape}, shape)


def with_kept_axes(reduced: Tensor, shape: Shape, axis: Shape) -> Tensor:
    """A reduction's result, or its gradient, reshaped to broadcast against the input's `shape`."""
    return with_shape(reduced, tuple(1 if i in axis else size for i, size in enumerate(shape)))


def spread(reduced: Tensor, shape: Shape, axis: Shape) -> Tensor:
    """A reduction's gradient, repeated along the axes that were reduced."""
    return broadcast_to(with_kept_axes(reduced, shape, axis), shape)


@keyed("Sum", lambda g, x_spec, axis: spread(g, x_spec.shape, axis), holomorphic=False)
def _sum(x: Any, *, axis: Shape, keepdims: bool = False) -> Any:
    return jnp.sum(x, axis, keepdims=keepdims)


def sum_over(x: Tensor, axis: Shape, keepdims: bool = False) -> Tensor:
    """The sum over non-negative axes."""
    return _sum(x, ABSENT, {"axis": axis, "keepdims": keepdims}, (axis, keepdims))


@op("Zeros")
def zeros(*, shape: Shape, dtype: np.dtype) -> Any:
    return jnp.zeros(shape, dtype)


@op("Ones")
def ones(*, shape: Shape, dtype: np.dtype) -> Any:
    return jnp.ones(shape, dtype)


def gradient_dtype(spec: Spec) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(spec.dtype)


def zeros_for(spec: Spec) -> Tensor:
    return zeros(shape=spec.shape, dtype=gradient_dtype(spec))


def ones_for(spec: Spec) -> Tensor:
    return ones(shape=spec.shape, dtype=gradient_dtype(spec))


@op("MaskUnreached", lambda g, product, incoming: mask_unreached(g, product, incoming))
def mask_unreached(value: Any, product: Any, incoming: Any) -> Any:
    """`value`, but 0 where an incoming gradient of 0 gave a product that is not finite."""
    return jnp.where((incoming == 0) & ~jnp.isfinite(product), 0, value)
