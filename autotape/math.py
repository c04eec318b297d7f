"""Python's `math`, differentiable. For plain numbers its functions are Python's own."""

import math as _math
from typing import TYPE_CHECKING as _TYPE_CHECKING, Any as _Any

from autotape.scalars import calling as _calling, reals as _reals

globals().update(_calling.public_names(_math, _reals.VERSIONS))
__all__ = [name for name in dir(_math) if name[0] != "_"]

if _TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...
