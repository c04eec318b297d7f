"""`scipy.signal`, with differentiable convolutions and correlations."""

import scipy.signal as _real

from autotape.scipy._scientific import convolutions as _convolutions  # noqa: F401  For its versions
from autotape.scipy._scientific.modules import mirror as _mirror

_mirror(_real, globals())
