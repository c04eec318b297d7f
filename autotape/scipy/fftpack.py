"""`scipy.fftpack`, differentiable."""

import scipy.fftpack as _real

from autotape.scipy._scientific import fourier as _fourier  # noqa: F401  For its versions
from autotape.scipy._scientific.modules import mirror as _mirror

_mirror(_real, globals())
