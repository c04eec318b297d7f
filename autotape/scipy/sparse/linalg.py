"""`scipy.sparse.linalg`, with differentiable solvers."""

import scipy.sparse.linalg as _real

from autotape.scipy._scientific.namespace import mirror as _mirror
from autotape.scipy._scientific.sparse import building as _building, solving as _solving

_mirror(_real, globals(), _solving.VERSIONS, _building.on_sparse_values)
