"""SciPy's own array API code, differentiated unchanged."""

import os
import subprocess
import sys

PROGRAM = """
import numpy as np
from scipy import integrate, special, stats
import autotape as at

point, weights = np.array([0.3, 1.2, 2.0, 0.7]), np.array([1.0, -2.0, 0.5, 3.0])
for function in (special.softmax, stats.gmean, integrate.trapezoid):
    x = at.asarray(point)
    with at.Tape() as tape:
        tape.watch(x)
        y = at.sum(function(x) * weights)
    ends = [[np.sum(function(point + h * e) * weights) for e in np.eye(4)] for h in (1e-6, -1e-6)]
    np.testing.assert_allclose(tape.gradient(y, x), np.subtract(*ends) / 2e-6, atol=1e-7)
"""


def test_gradients_match_finite_differences(pytestconfig):
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "JAX_ENABLE_X64": "1"}
    command = [sys.executable, "-c", PROGRAM]
    subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, check=True)
