"""`numpy.random`, with the same numbers, as `autotape.numpy`'s arrays."""

import numpy as _numpy

from autotape.numpy._arrays.drawing import (
    Generator as Generator,
    RandomState as RandomState,
    default_rng as default_rng,
    drawing as _drawing,
)
from autotape.numpy._arrays.namespace import mirror as _mirror
from autotape.support.naming import publish as _publish

_mirror(_numpy.random, globals(), _drawing)
_publish(globals())
