"""Convolution and correlation of two vectors."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import conjugated, op
from autotape.ir.call import Call
from autotape.ir.forms import rules
from autotape.ir.forms.conversion import Function, giving, working_dtype
from autotape.ir.forms.rules import FLOAT32, HALF_PRECISION
from autotape.ir.op import Form
from autotape.ir.spec import Spec, make_spec
from autotape.ops.shaping.shapes import ravel
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor


def _signal_gradient(g: Tensor, window: Tensor, before: int, after: int) -> Tensor:
    reach = window.size - 1
    return _slide(g, window[::-1], before=reach - before, after=reach - after)


def _slid(signal: Spec, window: Spec, *, before: int, after: int) -> Spec:
    dtype, weak = rules.promoted([signal, window])
    size = signal.size + before + after - window.size + 1
    rules.require(signal.ndim == window.ndim == 1 and min(signal.size, window.size, size) > 0)
    rules.require(min(before, after) >= 0 and not weak)
    return make_spec((size,), dtype)


def _numpy_slide(call: Call) -> Function:
    before, after = call.attrs["before"], call.attrs["after"]
    dtype = working_dtype(call.outputs[0].dtype)

    def slide(signal: Any, window: Any) -> Any:
        signal, window = signal.astype(dtype, copy=False), window.astype(dtype, copy=False)
        if not np.isfinite(window).all():  # The padding must not meet it.
            full, reach = np.convolve(signal, window[::-1]), len(window) - 1
            return np.pad(full, (before, after))[reach:][: call.outputs[0].size]
        padded = np.zeros(before + len(signal) + after, signal.dtype)
        padded[before : before + len(signal)] = signal
        return np.correlate(padded, window.conj())

    return giving(call.outputs, False, slide)


@op(
    "Correlate",
    _signal_gradient,
    lambda g, signal, before, after: _slide(signal, g, before=before, after=after),
    bilinear=True,
    form=Form(_slid, _numpy_slide),
)
def _slide(signal: Any, window: Any, *, before: int, after: int) -> Any:
    """The dot product of `window` with each stretch of `signal`, once that is padded by zeros."""
    dtype = jnp.result_type(signal, window)
    if jnp.issubdtype(dtype, jnp.integer):
        return _integer_slide(signal.astype(dtype), window.astype(dtype), before, after)
    wide = FLOAT32 if dtype in HALF_PRECISION or dtype == jnp.bool_ else dtype
    lhs, rhs = (x.astype(wide)[None, None] for x in (signal, window))
    result = lax.conv_general_dilated(lhs, rhs, (1,), [(before, after)], precision="highest")
    return result[0, 0].astype(dtype)


def _integer_slide(signal: Any, window: Any, before: int, after: int) -> Any:
    """A GPU has no convolution of integers, and one of floats would round large ones."""
    padded = jnp.pad(signal, (before, after))
    size = len(padded) - len(window) + 1

    def add_tap(tap: Any, total: Any) -> Any:
        return total + window[tap] * lax.dynamic_slice_in_dim(padded, tap, size)

    return lax.fori_loop(0, len(window), add_tap, jnp.zeros(size, signal.dtype))


def _vectors(name: str, mode: str, *operands: Any) -> list[Tensor]:
    if mode not in ("full", "same", "valid"):
        raise InvalidArgumentError(f'{name} got mode={mode!r}. Use "full", "same" or "valid".')
    tensors = [to_tensor(x) for x in operands]
    if any(x.ndim > 1 or x.size == 0 for x in tensors):
        raise InvalidArgumentError(
            f"{name} got shapes {[x.shape for x in tensors]}. Pass two vectors that are not empty."
        )
    return [ravel(x) for x in tensors]


def _correlate(longer: Tensor, shorter: Tensor, mode: str) -> Tensor:
    reach = shorter.size - 1
    before = {"full": reach, "same": shorter.size // 2, "valid": 0}[mode]
    return _slide(
        longer, shorter, before=before, after=reach - before if mode == "same" else before
    )


def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    """The discrete convolution of two vectors; `mode` is "full", "same" or "valid"."""
    longer, shorter = sorted(_vectors("convolve", mode, a, v), key=lambda x: -x.size)
    return _correlate(longer, shorter[::-1], mode)


def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    """The cross-correlation `sum(a[n + k] * conj(v[n]))` of two vectors; see `convolve`."""
    a, v = _vectors("correlate", mode, a, v)
    v = conjugated(v)
    return _correlate(a, v, mode) if a.size >= v.size else _correlate(v, a, mode)[::-1]
