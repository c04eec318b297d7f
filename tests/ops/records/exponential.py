import numpy as np

from tests.ops.record import binary, unary

RECORDS = [
    unary("exp", "Exp", np.exp),
    unary("expm1", "Expm1", np.expm1),
    unary("log", "Log", np.log, low=0.5),
    unary("log1p", "Log1p", np.log1p, low=-0.5),
    unary("exp2", "Exp2", np.exp2),
    unary("log2", "Log2", np.log2, low=0.5),
    unary("log10", "Log10", np.log10, low=0.5),
    binary("logaddexp", "LogAddExp LogAddExpShare", np.logaddexp, complex=False),
    binary("logaddexp2", "LogAddExp2 LogAddExp2Share", np.logaddexp2, complex=False),
]
