"""The functions whose op gives the limit at infinity, where NumPy gives NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape.numpy._arrays.conversion import asarray, unwrapped
from autotape.numpy._arrays.functions import as_op, version_of


def _undefined_at_infinity(real: Callable[..., Any]) -> None:
    op = as_op(real)

    @version_of(real)
    def version(x: Any) -> Any:
        x = asarray(x)
        return unwrapped(np.where(np.isinf(x), np.nan, op(x)))


for _real in (np.i0, np.sinc):
    _undefined_at_infinity(_real)
