import numpy as np

from tests.ops.record import unary

RECORDS = [
    unary("exp", "Exp", np.exp),
    unary("expm1", "Expm1", np.expm1),
    unary("log", "Log", np.log, low=0.5),
    unary("log1p", "Log1p", np.log1p, low=-0.5),
]
