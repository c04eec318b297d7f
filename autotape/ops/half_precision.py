"""Ends a computation whose half-precision operands were widened to float32."""

from autotape.gradients.core_ops import cast
from autotape.ir.forms.rules import HALF_PRECISION
from autotape.ops.promotion import result_type
from autotape.runtime.tensor import Tensor


def narrowed(result: Tensor, *operands: Tensor | None) -> Tensor:
    """`result`, in the half type that the operands promote to, if they do. None is skipped."""
    given = [x for x in operands if x is not None]
    if not any(x.dtype in HALF_PRECISION for x in given):
        return result
    dtype = result_type(*given)
    return cast(result, dtype) if dtype in HALF_PRECISION else result
