"""The few ops that the backward pass itself needs."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import elementwise, op
from autotape.ir.forms import families, rules
from autotape.ir.forms.joining import CONCATENATION
from autotape.ir.forms.recipes import filled, moving
from autotape.ir.forms.rules import Shape
from autotape.ir.op import Form, Op
from autotape.ir.spec import Spec
from autotape.runtime.tensor import Tensor, spec_of

# Its rule slices, so `ops.joining` registers it.
CONCAT = Op("Concat", lambda *parts, axis=0: jnp.concatenate(parts, axis), CONCATENATION)


@elementwise(
    "Add",
    lambda g: g,
    lambda g: g,
    holomorphic=False,
    adds=True,
    form=families.arithmetic(operator.add, "biufc"),
)
def add(x: Any, y: Any, /) -> Any:
    """The elementwise sum.

    Args:
        x, y: Broadcast together.

    >>> at.add([1.0, 2.0], 10)
    Tensor([11., 12.], shape=(2,), dtype=float32)
    """
    return jnp.add(x, y)


@op("Cast", lambda g: g, holomorphic=False, form=families.CAST)
def _cast(x: Any, *, dtype: np.dtype) -> Any:
    drops_imaginary = jnp.iscomplexobj(x) and dtype.kind not in "cb"
    return jnp.astype(x.real if drops_imaginary else x, dtype)


def cast(x: Tensor, dtype: np.dtype) -> Tensor:
    """`x` with a strong `dtype`; complex to real keeps the real part."""
    return _cast(x, dtype=dtype)


def _reshaped(x: Spec, *, shape: Shape) -> Spec:
    rules.require(math.prod(shape) == x.size and min(shape, default=0) >= 0)
    return rules.moved(x, shape)


_RESHAPE = Form(
    _reshaped,
    lambda call: operator.methodcaller("reshape", call.attrs["shape"]),
    0,
    families.longer_shape,
    native=moving("reshape"),
)


@op("Reshape", lambda g, x_spec: with_shape(g, x_spec.shape), holomorphic=False, form=_RESHAPE)
def _reshape(x: Any, *, shape: Shape) -> Any:
    return jnp.reshape(x, shape)


def reshape(x: Any, shape: Shape) -> Tensor:
    return _reshape(x, shape=shape)


def with_shape(x: Tensor, shape: Shape) -> Tensor:
    return x if spec_of(x).shape == shape else reshape(x, shape)


def _broadcast(x: Spec, *, shape: Shape) -> Spec:
    rules.require(rules.broadcast_shape(shape, x.shape) == shape and min(shape, default=0) >= 0)
    return rules.moved(x, shape)


_BROADCAST = Form(
    _broadcast, families.broadcasting, 1, families.longer_shape, native=moving("broadcast")
)


@op("BroadcastTo", lambda g: g, holomorphic=False, form=_BROADCAST, broadcasts_input=True)
def _broadcast_to(x: Any, *, shape: Shape) -> Any:
    return jnp.broadcast_to(x, shape)


def broadcast_to(x: Any, shape: Shape) -> Tensor:
    return _broadcast_to(x, shape=shape)


def with_kept_axes(reduced: Tensor, shape: Shape, axis: Shape) -> Tensor:
    """A reduction's result, or its gradient, reshaped to broadcast against the input's `shape`."""
    kept = list(shape)
    for i in axis:
        kept[i] = 1
    return with_shape(reduced, tuple(kept))


def spread(reduced: Tensor, shape: Shape, axis: Shape) -> Tensor:
    """A reduction's gradient, repeated along the axes that were reduced."""
    return _broadcast_to(
        with_kept_axes(reduced, shape, axis) if reduced.ndim else reduced, shape=shape
    )


@op(
    "Sum",
    lambda g, x_spec, axis: spread(g, x_spec.shape, axis),
    holomorphic=False,
    form=families.reduction(np.add, "biufc", families.summed_dtype),
)
def _sum(x: Any, *, axis: Shape, keepdims: bool = False) -> Any:
    return jnp.sum(x, axis, keepdims=keepdims)


def sum_over(x: Tensor, axis: Shape, keepdims: bool = False) -> Tensor:
    """The sum over non-negative axes."""
    return _sum(x, axis=axis, keepdims=keepdims)


def _creation(function: Callable[..., Any], value: int) -> Form:
    return Form(
        rules.created,
        lambda call: functools.partial(function, **call.attrs),
        native=lambda call: filled(value, call.outputs[0].dtype),
    )


@op("Zeros", form=_creation(np.zeros, 0))
def zeros(*, shape: Shape, dtype: np.dtype) -> Any:
    return jnp.zeros(shape, dtype)


@op("Ones", form=_creation(np.ones, 1))
def ones(*, shape: Shape, dtype: np.dtype) -> Any:
    return jnp.ones(shape, dtype)


def gradient_dtype(spec: Spec) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(spec.dtype) if spec.needs_x64 else spec.dtype


def zeros_for(spec: Spec) -> Tensor:
    return zeros(shape=spec.shape, dtype=gradient_dtype(spec))


def ones_for(spec: Spec) -> Tensor:
    return ones(shape=spec.shape, dtype=gradient_dtype(spec))
