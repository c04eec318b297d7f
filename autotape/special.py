"""Special functions, with the names and meanings of `scipy.special`."""

from autotape.ops.exports import admit_mutables as _admit_mutables
from autotape.ops.reductions.logsumexp import logsumexp as logsumexp
from autotape.ops.special.bessel import i0 as i0, i0e as i0e, i1 as i1, i1e as i1e
from autotape.ops.special.error_function import (
    erf as erf,
    erfc as erfc,
    erfcinv as erfcinv,
    erfcx as erfcx,
    erfinv as erfinv,
    log_ndtr as log_ndtr,
    ndtr as ndtr,
    ndtri as ndtri,
)
from autotape.ops.special.gamma import (
    beta as beta,
    betaln as betaln,
    gamma as gamma,
    gammaln as gammaln,
    gammasgn as gammasgn,
    multigammaln as multigammaln,
    rgamma as rgamma,
)
from autotape.ops.special.incomplete_gamma import gammainc as gammainc, gammaincc as gammaincc
from autotape.ops.special.information import (
    entr as entr,
    expit as expit,
    kl_div as kl_div,
    log_expit as log_expit,
    log_softmax as log_softmax,
    logit as logit,
    rel_entr as rel_entr,
    softmax as softmax,
    xlog1py as xlog1py,
    xlogy as xlogy,
)
from autotape.ops.special.polygamma import digamma as digamma
from autotape.ops.special.quantiles import (
    betainccinv as betainccinv,
    betaincinv as betaincinv,
    gammainccinv as gammainccinv,
    gammaincinv as gammaincinv,
)
from autotape.ops.special.removable import exprel as exprel, sinc as sinc
from autotape.ops.special.tails import betainc as betainc, betaincc as betaincc
from autotape.ops.special.zeta import polygamma as polygamma, zeta as zeta

psi = digamma

_admit_mutables(globals())
