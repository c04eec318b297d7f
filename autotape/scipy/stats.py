"""`scipy.stats`, with differentiable densities, distribution functions and quantiles."""

import scipy.stats as _stats

from autotape.numpy._arrays.namespace import mirror as _mirror
from autotape.scipy._scientific.distributions.stand_ins import distributions as _distributions

globals().update(_distributions())
_mirror(_stats, globals())
