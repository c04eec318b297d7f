"""`scipy.signal`, with differentiable convolutions and filters."""

import scipy.signal as _real

from autotape.scipy._scientific import (  # noqa: F401  Importing them registers their versions.
    convolutions as _convolutions,
    signal_filters as _filters,
)
from autotape.scipy._scientific.modules import mirror as _mirror

_mirror(_real, globals())
