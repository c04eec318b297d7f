import numpy as np

from tests.ops.record import unary

RECORDS = [
    unary("nn.relu", "Relu WherePositive", lambda x: np.maximum(x, 0), complex=False),
    unary("nn.sigmoid", "Sigmoid SigmoidSlope", lambda x: 1 / (1 + np.exp(-x))),
]
