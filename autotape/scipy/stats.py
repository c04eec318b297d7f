"""`scipy.stats`, with differentiable densities, distribution functions and quantiles."""

import scipy.stats as _stats

from autotape.scientific.distributions.stand_ins import distributions as _distributions
from autotape.scientific.namespace import mirror as _mirror

_mirror(_stats, globals(), _distributions())
