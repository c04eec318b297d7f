"""`scipy.integrate`, with differentiable integrals and initial value problems."""

import scipy.integrate as _real

from autotape.scipy._scientific import sampled_integrals as _samples  # noqa: F401  For its versions
from autotape.scipy._scientific.modules import mirror as _mirror
from autotape.scipy._scientific.solvers import (  # noqa: F401  Importing them registers their versions.
    calling as _calling,
    nested_integrals as _nested_integrals,
    ode as _ode,
    quadrature as _quadrature,
)
from autotape.scipy._scientific.solvers.stepping import ode as ode

_mirror(_real, globals(), _calling.on_constant_functions)
