"""`scipy.sparse`: COO, CSR and CSC arrays whose values are differentiable."""

import scipy.sparse as _real

from autotape.scipy._scientific.modules import mirror as _mirror
from autotape.scipy._scientific.sparse import building as _building
from autotape.scipy.sparse import linalg as linalg
from autotape.support.naming import publish as _publish

globals().update(_building.VERSIONS)
_mirror(_real, globals(), _building.on_sparse_values)
_publish(globals())
