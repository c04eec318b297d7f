"""`numpy.fft`, differentiable."""

import numpy as _numpy

from autotape.arrays.namespace import mirror as _mirror

_mirror(_numpy.fft, globals())
