"""`scipy.special`, differentiable."""

import scipy.special as _real

from autotape.numpy._arrays.namespace import mirror as _mirror
from autotape.scipy._scientific.special_functions import FUNCTIONS as _FUNCTIONS

globals().update(_FUNCTIONS)
_mirror(_real, globals())
