"""Special functions, with the names and meanings of `scipy.special`."""

from autotape.ops.logsumexp import logsumexp as logsumexp
from autotape.ops.special.error_function import erf as erf, erfc as erfc
