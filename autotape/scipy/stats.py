"""`scipy.stats`, with differentiable densities, quantiles, entropies and draws."""

import scipy.stats as _stats

from autotape.scipy._scientific.distributions.stand_ins import distributions as _distributions
from autotape.scipy._scientific.modules import mirror as _mirror

globals().update(_distributions())
_mirror(_stats, globals())
