import numpy as np

from autotape.ops.elementwise.complex_parts import make_complex
from tests.ops.record import binary, unary

RECORDS = [
    unary("real", "Real", np.real),
    unary("imag", "Imag", np.imag),
    unary("angle", "Angle", np.angle),
    binary("x + 1j * y", "Complex", lambda x, y: x + 1j * y, complex=False, function=make_complex),
]
