"""`scipy.signal`, with differentiable convolutions, filters, spectra and linear systems."""

import scipy.signal as _real

from autotape.scipy._scientific import (  # noqa: F401  Importing them registers their versions.
    convolutions as _convolutions,
    linear_systems as _linear_systems,
    signal_filters as _filters,
    spectra as _spectra,
)
from autotape.scipy._scientific.modules import mirror as _mirror

_mirror(_real, globals())
