"""`scipy.sparse.linalg`, with differentiable solvers."""

import scipy.sparse.linalg as _real

from autotape.scipy._scientific.modules import mirror as _mirror
from autotape.scipy._scientific.sparse import building as _building, solving as _solving
from autotape.scipy._scientific.sparse.eigenpairs import eigsh as eigsh
from autotape.support.naming import publish as _publish

globals().update(_solving.VERSIONS)
_mirror(_real, globals(), _building.on_sparse_values)
_publish(globals())
