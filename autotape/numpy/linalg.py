"""`numpy.linalg`, differentiable."""

import numpy as _numpy

from autotape.numpy._arrays.namespace import mirror as _mirror

_mirror(_numpy.linalg, globals())
