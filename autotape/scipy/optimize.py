"""`scipy.optimize`, with roots and minima that are differentiable."""

import scipy.optimize as _real

from autotape.scipy._scientific.namespace import mirror as _mirror
from autotape.scipy._scientific.solvers import (
    calling as _calling,
    minima as _minima,
    roots as _roots,
)

_mirror(_real, globals(), _roots.VERSIONS | _minima.VERSIONS, _calling.on_constant_functions)
