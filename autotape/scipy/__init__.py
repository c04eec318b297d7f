"""SciPy, differentiable, on `autotape.numpy`'s arrays: `import autotape.scipy as sp`.

Each module is imported when it is first used, since some take SciPy half a second.
"""

import scipy as _real

from autotape.scipy._scientific.modules import mirror as _mirror
from autotape.scipy._scientific.sparse import operators as _operators  # noqa: F401  It wraps SciPy's.

_mirror(_real, globals())
