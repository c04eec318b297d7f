"""`scipy.spatial.distance`, with differentiable metrics of real vectors."""

import scipy.spatial.distance as _real

from autotape.scipy._scientific import distances as _distances  # noqa: F401  For its versions
from autotape.scipy._scientific.modules import mirror as _mirror

_mirror(_real, globals())
