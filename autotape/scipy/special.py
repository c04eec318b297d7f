"""`scipy.special`, differentiable."""

import scipy.special as _real

from autotape.scipy._scientific.modules import mirror as _mirror
from autotape.scipy._scientific.special_functions import FUNCTIONS as _FUNCTIONS

globals().update(_FUNCTIONS)
_mirror(_real, globals())
