"""`scipy.spatial`, whose `distance` and `transform` are differentiable."""

import scipy.spatial as _real

from autotape.scipy._scientific.modules import mirror as _mirror

_mirror(_real, globals())
