"""`scipy.integrate`, with differentiable integrals and initial value problems."""

import scipy.integrate as _real

from autotape.scipy._scientific.namespace import mirror as _mirror
from autotape.scipy._scientific.solvers import (
    calling as _calling,
    ode as _ode,
    quadrature as _quadrature,
)

_mirror(_real, globals(), _ode.VERSIONS | _quadrature.VERSIONS, _calling.on_constant_functions)
