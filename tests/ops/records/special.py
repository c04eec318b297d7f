import numpy as np
from scipy import special

import autotape as at
from tests.ops.record import Record, Sample, binary, reduction, unary, uniform


def real(name, ops, low=-2.0, high=2.0, **options):
    return unary(f"special.{name}", ops, getattr(special, name), low, high, False, **options)


def pair(name, ops, low=0.5, high=3.0, complex=False):
    return binary(f"special.{name}", ops, getattr(special, name), low, high, complex)


def custom(name, ops, *samples):
    return Record(f"special.{name}", ops, getattr(special, name), list(samples))


def weighted_logsumexp(a, b, **options):
    return at.special.logsumexp(a, b=b, **options)


def shape_slope(x):
    a = at.full_like(x, 1.5)
    with at.Tape() as tape:
        tape.watch(a)
        y = at.special.gammainc(a, x)
    return tape.gradient(y, a)


def expected_shape_slope(x):
    """The series of gammainc(1.5, x), differentiated term by term."""
    a, x = 1.5 + np.arange(40), x[..., None]
    terms = x**a * np.exp(-x) / special.gamma(a + 1)
    return np.sum(terms * (np.log(x) - special.digamma(a + 1)), -1)


RECORDS = [
    reduction("special.logsumexp", "LogSumExp", special.logsumexp),
    Record(
        "special.logsumexp with weights",
        "BelowTop",
        lambda a, b, **options: special.logsumexp(a, b=b, **options),
        [
            Sample(uniform(2, 3), uniform(3, low=0.5), axis=-1),
            Sample(uniform(2, 3), np.array([0.0, -1.0, 0.2]), axis=1, return_sign=True),
            Sample(uniform(3), uniform(2, 1, low=0.5), keepdims=True),
        ],
        function=weighted_logsumexp,
    ),
    real("erf", "Erf ErfSlope"),
    real("erfc", "Erfc"),
    real("erfcx", "Erfcx", -0.5, 4.0),
    real("erfinv", "Erfinv", -0.8, 0.8),
    real("erfcinv", "", 0.2, 1.8),
    real("ndtr", "Ndtr"),
    real("ndtri", "Ndtri", 0.1, 0.9),
    real("log_ndtr", "LogNdtr LogNdtrSlope LogNdtrExcess", -4.0),
    real("gamma", "Gamma", 0.5, 3.0),
    real("gammaln", "Gammaln", 0.5, 4.0),
    real("gammasgn", "GammaSign", -4.0, differentiable=False),
    real("rgamma", "Rgamma SinPi"),
    real("digamma", "Polygamma", 0.5, 4.0),
    custom(
        "polygamma",
        "",
        Sample(1, uniform(2, 3, low=1.0)),
        Sample(np.array([0, 1, 2]), uniform(low=1.0)),
    ),
    custom("multigammaln", "", Sample(uniform(2, 3, low=1.5, high=4), 3), Sample(uniform(0, 3), 1)),
    pair("beta", "", low=1.0),
    pair("betaln", "Betaln PolygammaDrop"),
    # They have no second derivative in a, so the first has a record of its own.
    custom("gammainc", "Gammainc GammaDensity", Sample(1.5, uniform(2, 3, low=0.5))),
    custom("gammaincc", "Gammaincc", Sample(2.5, uniform(2, 3, low=0.5)), Sample(1, uniform(0, 3))),
    Record(
        "special.gammainc(slope in a)",
        "GammaincShapeSlope",
        expected_shape_slope,
        [Sample(uniform(2, 3, low=0.5))],
        function=shape_slope,
    ),
    custom(
        "zeta",
        "Zeta",
        Sample(uniform(2, 1, low=2.0, high=3.0), uniform(3, low=1.0)),
        Sample(np.array([-2.5, 0.2, 3.0])),
    ),
    real("i0", "BesselI"),
    real("i1", ""),
    real("i0e", "ScaledBesselI"),
    real("i1e", ""),
    real("exprel", "Exprel"),
    unary("sinc", "Sinc", np.sinc),
    real("expit", ""),
    real("log_expit", ""),
    real("logit", "Logit", 0.15, 0.85),
    real("entr", "Entr", 0.3),
    pair("xlogy", "Xlogy", complex=True),
    pair("xlog1py", "Xlog1py", complex=True),
    pair("rel_entr", "RelEntr LogRatio"),
    pair("kl_div", "KlDiv"),
    custom("softmax", "", Sample(uniform(2, 3)), Sample(uniform(2, 3), axis=-1)),
    custom("log_softmax", "", Sample(uniform(2, 3)), Sample(uniform(2, 3), axis=-1)),
]
