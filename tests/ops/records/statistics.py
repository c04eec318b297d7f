import numpy as np

import autotape as at
from tests.ops.record import Record, Sample, complex_uniform, uniform

X, Z, EMPTY = uniform(2, 3), complex_uniform(2, 3), uniform(0, 3)
MASK = np.array([[True, False, True], [True, True, True]])
GAPS, ZEROS = np.where(MASK, X, np.nan), np.array([2.0, 0.0, 1.5, 0.0])
SCALAR = uniform()
KNOTS, WEIGHTS = np.array([-1.0, 0.25, 1.5]), uniform(3, low=0.5)


def record(name, *samples, ops="", **options):
    return Record(name, ops, getattr(np, name), list(samples), **options)


DEGENERATE = [Sample(SCALAR), Sample(EMPTY, axis=-1)]


def quantiles(q):
    return [Sample(SCALAR, q), Sample(EMPTY, q, -1)]


def masked(name, **options):
    sample = Sample(X, axis=-1, where=MASK, **options)
    return Record(
        f"{name}(where)",
        "",
        getattr(np, name),
        [sample, Sample(EMPTY, axis=-1, where=MASK[0], **options)],
        getattr(at, name),
    )


RECORDS = [
    record("cumsum", Sample(X, -1), Sample(uniform()), Sample(EMPTY, 0), ops="CumSum"),
    record(
        "cumprod",
        Sample(X, -1),
        Sample(ZEROS),
        Sample(Z, 0),
        *DEGENERATE,
        ops="CumProd RunningProductsGradient RunningProducts",
    ),
    *(
        record(f"cumulative_{name}", Sample(X, axis=-1, include_initial=True), *DEGENERATE)
        for name in ("sum", "prod")
    ),
    record("vander", Sample(KNOTS), Sample(ZEROS, 3, True), Sample(Z[0], 0), Sample(uniform(0), 2)),
    record("diff", Sample(X, 2, -1, SCALAR), Sample(EMPTY)),
    record("ediff1d", Sample(X, SCALAR), Sample(SCALAR), Sample(EMPTY)),
    record("gradient", Sample(X), Sample(X, KNOTS, axis=-1, edge_order=2), Sample(EMPTY, axis=-1)),
    record("trapezoid", Sample(X, KNOTS), Sample(X, dx=0.5, axis=0), Sample(EMPTY, axis=0)),
    record("count_nonzero", Sample(ZEROS), *DEGENERATE, differentiable=False),
    record("ptp", Sample(X, -1), *DEGENERATE),
    record(
        "average",
        Sample(X, -1, WEIGHTS, True),
        Sample(X),
        Sample(SCALAR),
        Sample(EMPTY, -1, WEIGHTS),
    ),
    *(
        record(f"nan{name}", Sample(GAPS, -1), *DEGENERATE)
        for name in "sum prod mean var std median cumsum cumprod".split()
    ),
    record("nanmax", Sample(GAPS, -1), *DEGENERATE, ops="NanMax"),
    record("nanmin", Sample(GAPS, -1), *DEGENERATE, ops="NanMin"),
    *(
        record(name, Sample(GAPS, -1), *DEGENERATE, ops="NanArgExtreme", differentiable=False)
        for name in ("nanargmax", "nanargmin")
    ),
    record("median", Sample(X), *DEGENERATE, ops="OrderStatistics TieGroups"),
    record("quantile", Sample(X, np.array([0.3, 0.8]), -1, keepdims=True), *quantiles(0.3)),
    record("percentile", Sample(X, 30, method="hazen"), *quantiles(30)),
    record("nanquantile", Sample(GAPS, 0.3, -1), *quantiles(0.3)),
    record("nanpercentile", Sample(GAPS, 30), *quantiles(30)),
    record("cov", Sample(X), Sample(Z, fweights=[1, 2, 3], aweights=WEIGHTS), Sample(EMPTY)),
    record("corrcoef", Sample(X), Sample(EMPTY)),
    record(
        "interp",
        Sample(X, KNOTS, WEIGHTS),
        Sample(X, KNOTS, WEIGHTS, period=3),
        Sample(SCALAR, KNOTS, WEIGHTS),
        Sample(EMPTY, KNOTS, WEIGHTS),
        ops="InterpolationKnots PeriodicOrder",
        narrow_dtypes=("float32",),
    ),
    record(
        "convolve",
        Sample(KNOTS, uniform(2)),
        Sample(uniform(2), KNOTS, "same"),
        Sample(SCALAR, KNOTS),
        ops="Correlate",
    ),
    record("correlate", Sample(KNOTS, uniform(2)), Sample(complex_uniform(2), Z[0], "same")),
    *(masked(name, initial=0.5) for name in ("sum", "prod", "max", "min")),
    masked("std", ddof=1),
]
