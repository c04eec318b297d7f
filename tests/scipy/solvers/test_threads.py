"""A solver in a worker thread does not lose the values that another thread's tape tracks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import autotape as at
import autotape.numpy as np
from autotape.scipy import integrate, optimize

SOLVERS = {
    "quad": lambda k: integrate.quad(lambda x: k * x, 0, 1)[0],
    "a limit": lambda k: integrate.quad(lambda x: x, 0, k)[0],
    "odeint": lambda k: integrate.odeint(lambda y, t: -k * y, 1.0, [0, 1])[1, 0],
    "a start": lambda k: integrate.solve_ivp(lambda t, y: -y, (0, 1), [k]).y[0, -1],
    "brentq": lambda k: optimize.brentq(lambda x: x * x - k, 0, 9),
    "minimize": lambda k: optimize.minimize(lambda x: (x[0] - k) ** 2, 0).x[0],
    "curve_fit": lambda k: optimize.curve_fit(lambda x, a: a * x, [1, 2], [k, 3])[0][0],
    "no version": lambda k: integrate.fixed_quad(lambda x: k * x, 0, 1)[0],
}


@pytest.mark.parametrize("name", SOLVERS)
def test_the_gradient_raises_only_if_the_result_is_used(name):
    k = np.float64(2)
    with at.Tape(persistent=True) as tape, ThreadPoolExecutor(1) as pool:
        tape.watch(k)
        result = pool.submit(SOLVERS[name], k).result()
        used, unused = k * result, k * k
    assert np.isclose(result, SOLVERS[name](np.float64(2)))
    assert tape.gradient(unused, k) == 4
    with pytest.raises(at.errors.FailedPreconditionError, match="another thread"):
        tape.gradient(used, k)
