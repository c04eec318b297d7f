"""`scipy.signal`, with differentiable convolutions and correlations."""

import scipy.signal as _real

from autotape.numpy._arrays.namespace import mirror as _mirror
from autotape.scipy._scientific import convolutions as _convolutions  # noqa: F401  For its versions

_mirror(_real, globals())
