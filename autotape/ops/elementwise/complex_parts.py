"""Taking complex numbers apart, and putting them together."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.gradients.declare import conj, elementwise
from autotape.ir.call import Call
from autotape.ir.forms import families, rules
from autotape.ir.forms.recipes import imaginary_part, joined_parts, traced
from autotape.ir.op import Form
from autotape.ir.spec import Spec, make_spec
from autotape.ops.elementwise.selection import where
from autotape.ops.float_kernels import inexact_kernel
from autotape.runtime.tensor import Tensor, spec_of


def _part_spec(x: Spec) -> Spec:
    dtype = x.dtype if x.is_complex else rules.strong(x, kinds="f").dtype
    return make_spec(x.shape, dtype.type(0).real.dtype, x.weak)


def _complex_spec(x: Spec, y: Spec) -> Spec:
    dtype = rules.promoted([x, y])[0]
    rules.require(dtype in (rules.FLOAT32, rules.FLOAT64) and x.dtype.kind == y.dtype.kind == "f")
    return make_spec(rules.broadcast_shape(x.shape, y.shape), np.result_type(dtype, np.complex64))


def _joining(call: Call) -> Callable[..., Any]:
    return functools.partial(joined_parts, dtype=call.outputs[0].dtype)


_REAL = families.custom(_part_spec, np.real, passes=0, batched=families.same_attrs)
_IMAG = families.custom(
    _part_spec, imaginary_part, passes=0, is_formula=True, batched=families.same_attrs
)
_COMPLEX = Form(
    _complex_spec, _joining, 2, families.same_attrs, native=lambda c: traced(c, _joining(c))
)


@elementwise(
    "Real",
    lambda g: g,
    holomorphic=False,
    form=_REAL._replace(native=families.CAST.native),
)
def real(x: Any, /) -> Any:
    """The real part."""
    return jnp.real(x)


@elementwise(
    "Imag",
    lambda g: make_complex(0.0, g),
    holomorphic=False,
    form=_IMAG,
)
def imag(x: Any, /) -> Any:
    """The imaginary part; zeros for real input."""
    return jnp.imag(x)


@elementwise("Complex", lambda g: real(g), lambda g: imag(g), holomorphic=False, form=_COMPLEX)
def make_complex(x: Any, y: Any, /) -> Any:
    """`x + 1j * y` for real `x` and `y`, exact also for infinite parts and signed zeros."""
    if jnp.iscomplexobj(x) or jnp.iscomplexobj(y):
        raise TypeError("both parts must be real.")
    dtype = jnp.promote_types(jnp.result_type(x, y, float), jnp.float32)
    return jax.lax.complex(*jnp.broadcast_arrays(jnp.astype(x, dtype), jnp.astype(y, dtype)))


def _angle_gradient(g: Tensor, x: Tensor) -> Tensor:
    if not spec_of(x).is_complex:
        return where(False, g, 0)
    return make_complex(0.0, where(x == 0, 0, g)) / conj(where(x == 0, 1, x))


@elementwise("Angle", _angle_gradient, holomorphic=False)
@inexact_kernel
def _angle(x: Any, /) -> Any:
    return jnp.angle(x)


def angle(z: Any, /, deg: bool = False) -> Tensor:
    """The argument of a complex number, in radians or degrees. Its gradient at 0 is 0."""
    return _angle(z) * (180 / math.pi) if deg else _angle(z)
