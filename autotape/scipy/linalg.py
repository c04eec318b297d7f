"""`scipy.linalg`, differentiable."""

import scipy.linalg as _real

from autotape.scipy._scientific import (  # noqa: F401  Importing them registers their versions.
    dense_solvers as _solvers,
    eigenproblems as _eigenproblems,
    factorizations as _factorizations,
    matrix_functions as _functions,
    riccati as _riccati,
    special_matrices as _matrices,
)
from autotape.scipy._scientific.modules import mirror as _mirror

_mirror(_real, globals())
