"""`scipy.signal`, with differentiable convolutions and correlations."""

import scipy.signal as _real

from autotape.scipy._scientific import convolutions as _convolutions
from autotape.scipy._scientific.namespace import mirror as _mirror
from autotape.scipy._scientific.versions import versions_in as _versions_in

_mirror(_real, globals(), _versions_in(_real, _convolutions))
