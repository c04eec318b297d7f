"""`scipy.optimize`, with roots and minima that are differentiable."""

import scipy.optimize as _real

from autotape.scipy._scientific.modules import mirror as _mirror
from autotape.scipy._scientific.solvers import (  # noqa: F401  Importing them registers their versions.
    calling as _calling,
    elementwise as _elementwise,
    minima as _minima,
    older_minimisers as _older_minimisers,
    roots as _roots,
)

_mirror(_real, globals(), _calling.on_constant_functions)
