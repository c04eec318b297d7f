"""`scipy.special`, differentiable."""

import scipy.special as _real

from autotape.scientific.namespace import mirror as _mirror
from autotape.scientific.special_functions import FUNCTIONS as _FUNCTIONS

_mirror(_real, globals(), _FUNCTIONS)
