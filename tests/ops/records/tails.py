import numpy as np
from scipy import special

from autotape.ops.special.quantiles import student_quantile
from tests.ops.record import Record, Sample

Q = np.array([0.2, 0.45, 0.8])


def record(name, ops, *samples):
    return Record(f"special.{name}", ops, getattr(special, name), list(samples))


# Each derivative in a shape compiles a loop, so tests/scipy/distributions/ has most of those.
RECORDS = [
    record("betainc", "BetaFraction GammaPeak", Sample(1.5, 2.5, Q)),
    record("betaincc", "", Sample(2, 1.5, Q)),
    record("betaincinv", "BetaQuantile", Sample(1.5, 2.0, Q)),
    record("betainccinv", "", Sample(2.5, 0.7, Q)),
    record("gammaincinv", "GammaQuantile GammaFraction", Sample(3 * Q, 0.3)),
    record("gammainccinv", "", Sample(1.5, Q)),
    Record(
        "quantile of Student's t",
        "StudentQuantile",
        special.stdtrit,
        [Sample(3.5, Q)],
        function=student_quantile,
    ),
]
