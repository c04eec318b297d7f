import jax
import numpy as np

import autotape as at
from tests.ops.record import Record, Sample, complex_uniform, unary, uniform

RECORDS = [
    Record(
        "asarray",
        "",
        np.asarray,
        [Sample([[uniform(), 1.0], uniform(2)]), Sample([uniform(0, 3)])],
    ),
    Record(
        "astype",
        "Cast",
        lambda x, dtype: (x if np.dtype(dtype).kind == "c" else x.real).astype(dtype),
        [
            Sample(uniform(2, 3), complex),
            Sample(complex_uniform(2, 3), float),
            Sample(uniform(), int),
            Sample(uniform(0, 3), float),
        ],
    ),
    unary("x.copy()", "Identity", np.copy, function=lambda x: x.copy()),
    unary("nn.identity", "Identity", np.copy),
    unary("stop_gradient", "StopGradient", np.copy, differentiable=False),
    Record(
        "identity_n",
        "IdentityN",
        lambda parts: parts,
        [Sample([uniform(2, 3), uniform(), np.arange(2)]), Sample([uniform(0, 3)])],
    ),
    unary(
        "asarray(x, device=...)",
        "ToDevice",
        np.copy,
        function=lambda x: at.asarray(x, device=jax.devices()[0]),
    ),
]
