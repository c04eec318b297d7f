"""`scipy.signal`, with differentiable convolutions and correlations."""

import scipy.signal as _real

from autotape.scientific import convolutions as _convolutions
from autotape.scientific.namespace import mirror as _mirror
from autotape.scientific.versions import versions_in as _versions_in

_mirror(_real, globals(), _versions_in(_real, _convolutions))
