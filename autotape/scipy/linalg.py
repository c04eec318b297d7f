"""`scipy.linalg`, differentiable."""

import scipy.linalg as _real

from autotape.scipy._scientific import (
    dense_solvers as _solvers,
    eigenproblems as _eigenproblems,
    factorizations as _factorizations,
    matrix_functions as _functions,
    special_matrices as _matrices,
)
from autotape.scipy._scientific.namespace import mirror as _mirror
from autotape.scipy._scientific.versions import versions_in as _versions_in

_own = _versions_in(_real, _solvers, _eigenproblems, _factorizations, _functions, _matrices)
_mirror(_real, globals(), _own | {"solve_lyapunov": _functions.solve_continuous_lyapunov})
