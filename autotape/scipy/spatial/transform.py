"""`scipy.spatial.transform`, with differentiable rotations."""

import scipy.spatial.transform as _real

from autotape.scipy._scientific.modules import mirror as _mirror
from autotape.scipy._scientific.rotations import Rotation as Rotation, Slerp as Slerp

_mirror(_real, globals())
