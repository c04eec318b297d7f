"""Making tensors of other values, and changing their dtype, device or identity."""

from typing import Any

import jax
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import cast
from autotape.gradients.declare import add_rule, elementwise, op
from autotape.ir.engine_ops import IDENTITY, TO_DEVICE
from autotape.ir.forms import families, rules
from autotape.ir.forms.rules import FLOAT32, HALF_PRECISION
from autotape.ir.spec import DeviceAxis
from autotape.runtime.convert import checked_dtype, from_data, holds_tensors
from autotape.runtime.dispatch import apply, to_tensor
from autotape.runtime.mutable import is_proxy
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.variable import Variable


def asarray(obj: Any, dtype: Any = None, device: Any = None, *, copy: bool | None = None) -> Tensor:
    """A tensor of `obj`. Gradients flow to tensors and Variables, also inside lists.

    Args:
        obj: A number, a nested list, a NumPy or JAX array, a tensor or a Variable. Host data is
            copied at the call.
        dtype, device: By default those of `obj`. Host data is 32-bit unless JAX's x64 is on.
        copy: True gives a tensor a new identity. False raises if a copy is needed.

    >>> at.asarray([1.0, 2.0])
    Tensor([1., 2.], shape=(2,), dtype=float32)
    """
    dtype = None if dtype is None else checked_dtype(dtype)
    if type(obj) is np.ndarray and copy is not False:
        tensor = from_data(obj, dtype)
        return tensor if device is None else to_device(tensor, device)
    if isinstance(obj, Variable):
        tensor = obj.read()
    elif isinstance(obj, Operand | jax.Array):
        tensor = to_tensor(obj)
    elif copy is False:
        raise InvalidArgumentError("asarray always copies host data. Leave out copy=False.")
    elif isinstance(obj, list | tuple) and holds_tensors(obj):
        tensor = to_tensor(obj)
    else:
        tensor = from_data(obj, dtype)
    if dtype is not None and (tensor.dtype != dtype or spec_of(tensor).weak):
        if copy is False and tensor.dtype != dtype:
            raise InvalidArgumentError(f"A cast to {dtype} needs a copy. Leave out copy=False.")
        tensor = cast(tensor, dtype)
    elif copy and tensor is obj:
        tensor = identity(tensor)
    return to_device(tensor, device)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """`x` cast to `dtype`. Complex to real keeps the real part; integers carry no gradient.

    Args:
        x, dtype: The values, and their new dtype.
        copy: If False, a tensor that has this dtype keeps its identity.
        device: Where to put the result; None leaves it where `x` is.

    >>> at.astype([1.7, -1.7], at.int32)
    Tensor([ 1, -1], shape=(2,), dtype=int32)
    """
    x, dtype = to_tensor(x), checked_dtype(dtype)
    unchanged = not copy and x.dtype == dtype and not spec_of(x).weak
    return to_device(x if unchanged else cast(x, dtype), device)


def to_device(x: Tensor, device: Any) -> Tensor:
    """`x` on `device`; None leaves it where it is."""
    if device is None or device == spec_of(x).device:
        return x
    if isinstance(axis := getattr(device, "_axis", None), DeviceAxis):
        return axis.spread(x)
    if spec_of(x).across is not None:
        raise InvalidArgumentError(f"A parallel tensor cannot move to {device!r}. Unpack it first.")
    if not isinstance(device, jax.Device):
        raise InvalidArgumentError(
            f"device must be one of jax.devices(), not {device!r}. To shard an array, use "
            "jax.device_put."
        )
    return apply(TO_DEVICE, [x], {"device": device})


add_rule(
    TO_DEVICE,
    lambda g, x_spec: apply(TO_DEVICE, [g], {"device": x_spec.device}),
    holomorphic=False,
)


def floating(x: Any) -> Tensor:
    """`x` as a tensor, with integers and booleans cast to the default float."""
    x = to_tensor(x)
    return x if spec_of(x).inexact else cast(x, checked_dtype(float))


def check_real(name: str, x: Tensor) -> None:
    if spec_of(x).is_complex:
        raise InvalidArgumentError(
            f"{name} needs real values, but got {x.dtype}. Pass the real part or the magnitude."
        )


def real_floats(name: str, x: Any) -> Tensor:
    """`x` as a real tensor, with integers and booleans cast to the default float."""
    x = floating(x)
    check_real(name, x)
    return x


def widened(x: Tensor) -> Tensor:
    """`x`, in float32 if it has half precision."""
    return cast(x, FLOAT32) if x.dtype in HALF_PRECISION else x


def like(x: Tensor, model: Any) -> Tensor:
    """`x` in the dtype of a tensor or spec."""
    dtype: np.dtype = model.dtype
    return x if x.dtype == dtype else cast(x, dtype)


identity = add_rule(IDENTITY, lambda g: g, holomorphic=False)


@elementwise("StopGradient", form=families.PASS_THROUGH)
def _stop_gradient(x: Any, /) -> Any:
    return jax.lax.stop_gradient(x)


def stop_gradient(x: Any) -> Any:
    """The same values, through which no gradient flows.

    Args:
        x: A tensor or a nest of them.

    >>> at.grad(lambda x: x * at.stop_gradient(x))(at.asarray(3.0))
    Tensor(3., shape=(), dtype=float32)
    """
    return _stop_leaf(x) if isinstance(x, Operand) else jax.tree.map(_stop_leaf, x)


def _stop_leaf(x: Any) -> Any:
    """A proxy stays one. Converting it would round its value, and count as a use of it."""
    return x._like(_stop_gradient(x._array)._current()) if is_proxy(x) else _stop_gradient(x)


_SEVERAL = families.custom(lambda *parts: tuple(rules.moved(x, x.shape) for x in parts), passes=0)


@op(
    "IdentityN",
    joint=lambda g: g if isinstance(g, tuple) else (g,),
    holomorphic=False,
    form=_SEVERAL,
)
def _identity_n(*parts: Any) -> tuple[Any, ...]:
    return parts


def identity_n(tensors: Any) -> Any:
    """The tensors of a nest under new identities, as one op with an output for each."""
    leaves, structure = jax.tree.flatten(tensors)
    return jax.tree.unflatten(structure, _identity_n(*leaves) if leaves else ())
