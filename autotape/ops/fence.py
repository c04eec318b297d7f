"""An identity that XLA does not rewrite arithmetic across, but still fuses across.

A CPU drops an optimisation barrier before it fuses. A GPU keeps it, and would end a kernel there.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from autotape.ir.settings import in_64_bits

_FENCE = Primitive("autotape_fence")


def fence(x: Any) -> Any:
    """`x`. Only a CPU also hides that it is a constant; `lax.optimization_barrier` always does."""
    return _FENCE.bind(x)


def _through_bits(x: Any) -> Any:
    """`x` with its sign bit flipped, and then negated. XLA's simplifier does not follow bits.

    It does remove a xor with 0 and, on a GPU, a `reduce_precision` that keeps all bits. A selection
    would read `x` twice, which stops a division from being fused.
    """
    if jnp.iscomplexobj(x):
        return jax.lax.complex(_through_bits(x.real), _through_bits(x.imag))
    if not jnp.issubdtype(x.dtype, jnp.floating) or x.dtype.itemsize == 1:  # Some have no -0.
        return x
    return in_64_bits(_negated_twice, x)  # Lowering may come after the block that turned x64 on.


def _negated_twice(x: Any) -> Any:
    width = jnp.finfo(x.dtype).bits
    bits = jax.lax.bitcast_convert_type(x, f"uint{width}")
    return -jax.lax.bitcast_convert_type(bits ^ bits.dtype.type(1 << width - 1), x.dtype)


_FENCE.def_impl(jnp.asarray)
_FENCE.def_abstract_eval(lambda x: x)
ad.deflinear2(_FENCE, lambda g, _: [g if type(g) is ad.Zero else fence(g)])
batching.defvectorized(_FENCE)
mlir.register_lowering(_FENCE, mlir.lower_fun(_through_bits, False))
mlir.register_lowering(_FENCE, mlir.lower_fun(jax.lax.optimization_barrier, False), "cpu")
