"""NumPy, differentiable: `import autotape.numpy as np`. Its arrays can be written to in place."""

import numpy as _numpy

from autotape.numpy import fft as fft, linalg as linalg, random as random
from autotape.numpy._arrays import (  # noqa: F401  Importing them adds to what is mirrored.
    amendments as _amendments,
    subclass_calls as _subclass_calls,
    submodules as _submodules,
)
from autotape.numpy._arrays.namespace import mirror as _mirror

_mirror(_numpy, globals())
