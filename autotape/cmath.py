"""Python's `cmath`, differentiable. For plain numbers its functions are Python's own."""

import cmath as _cmath
from typing import TYPE_CHECKING as _TYPE_CHECKING, Any as _Any

from autotape.scalars import calling as _calling, complexes as _complexes

globals().update(_calling.public_names(_cmath, _complexes.VERSIONS))
__all__ = [name for name in dir(_cmath) if name[0] != "_"]

if _TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...
