"""`scipy.ndimage`, with differentiable linear filters and interpolation."""

import scipy.ndimage as _real

from autotape.scipy._scientific.images import (  # noqa: F401  Importing them registers their versions.
    filters as _filters,
    interpolation as _interpolation,
)
from autotape.scipy._scientific.modules import mirror as _mirror

_mirror(_real, globals())
