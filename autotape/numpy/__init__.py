"""NumPy, differentiable: `import autotape.numpy as np`. Its arrays can be written to in place."""

import numpy as _numpy

from autotape.arrays.namespace import mirror as _mirror
from autotape.numpy import fft as fft, linalg as linalg, random as random

_mirror(_numpy, globals())
