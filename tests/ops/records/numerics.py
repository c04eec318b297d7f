import numpy as np

import autotape as at
from tests.ops.record import unary

RECORDS = [
    unary("check_numerics", "CheckNumerics", np.copy, function=lambda x: at.check_numerics(x, "x"))
]
