"""`scipy.constants`, with differentiable conversions."""

import scipy.constants as _real

from autotape.scipy._scientific import units as _units  # noqa: F401  It registers their versions.
from autotape.scipy._scientific.modules import mirror as _mirror

_mirror(_real, globals())
