import numpy as np
from scipy import special

import autotape as at
from tests.ops.record import Record, Sample, reduction, unary, uniform


def real(name, ops, low=-2.0, high=2.0, **options):
    return unary(f"special.{name}", ops, getattr(special, name), low, high, False, **options)


def weighted_logsumexp(a, b, **options):
    return at.special.logsumexp(a, b=b, **options)


RECORDS = [
    reduction("special.logsumexp", "LogSumExp", special.logsumexp),
    Record(
        "special.logsumexp with weights",
        "",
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
]
