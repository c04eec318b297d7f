import functools

import numpy as np

import autotape as at
from tests.ops.record import Record, Sample, reduction, uniform

POSITIONS = [
    Sample(uniform(2, 3), axis=-1),
    Sample(uniform(2, 3), keepdims=True),
    Sample(uniform()),
    Sample(uniform(0, 3), axis=1),
]

RECORDS = [
    reduction("sum", "Sum", np.sum),
    reduction("mean", "Mean", np.mean),
    reduction("max", "Max", np.max, complex=False),
    reduction("min", "Min", np.min, complex=False),
    reduction("prod", "Prod RunningProductsGradient", np.prod),
    reduction("var", "Var", np.var),
    reduction("std", "Std", np.std),
    Record(
        "std(correction=1)",
        "",
        functools.partial(np.std, ddof=1),
        [Sample(uniform(2, 3), axis=-1)],
        function=functools.partial(at.std, correction=1),
    ),
    reduction("all", "All", np.all, differentiable=False),
    reduction("any", "Any", np.any, differentiable=False),
    Record("argmax", "ArgMax", np.argmax, POSITIONS, differentiable=False),
    Record("argmin", "ArgMin", np.argmin, POSITIONS, differentiable=False),
]
