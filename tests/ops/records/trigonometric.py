import numpy as np

from tests.ops.record import binary, unary

RECORDS = [
    unary("sin", "Sin", np.sin),
    unary("cos", "Cos", np.cos),
    unary("tan", "Tan", np.tan, low=-1.0, high=1.0),
    unary("tanh", "Tanh TanhSlope TanhCurvature", np.tanh),
    unary("sinh", "Sinh", np.sinh),
    unary("cosh", "Cosh", np.cosh),
    unary("asin", "Asin AsinSlope", np.asin, low=-0.8, high=0.8),
    unary("acos", "Acos", np.acos, low=-0.8, high=0.8),
    unary("atan", "Atan AtanSlope", np.atan),
    unary("asinh", "Asinh TimesI", np.asinh),
    unary("acosh", "Acosh AcoshSlope", np.acosh, low=1.3, high=3.0),
    unary("atanh", "Atanh AtanhSlope", np.atanh, low=-0.8, high=0.8),
    binary("atan2", "Atan2 Atan2Slope", np.atan2, complex=False),
    binary("hypot", "Hypot Direction", np.hypot, complex=False),
    unary("deg2rad", "", np.deg2rad, complex=False),
    unary("rad2deg", "", np.rad2deg, complex=False),
]
