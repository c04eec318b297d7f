"""`scipy.stats`, with differentiable densities, distribution functions and quantiles."""

import scipy.stats as _stats

from autotape.scipy._scientific.distributions.stand_ins import distributions as _distributions
from autotape.scipy._scientific.modules import mirror as _mirror

globals().update(_distributions())
_mirror(_stats, globals())
