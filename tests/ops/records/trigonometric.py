import numpy as np

from tests.ops.record import unary

RECORDS = [
    unary("sin", "Sin", np.sin),
    unary("cos", "Cos", np.cos),
    unary("tan", "Tan", np.tan, low=-1.0, high=1.0),
    unary("tanh", "Tanh TanhSlope", np.tanh),
]
