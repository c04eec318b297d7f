import numpy as np
import pytest

from tests.scipy.same_call import check, check_slope, noise


@pytest.mark.parametrize("name", ["solve_continuous_are", "solve_discrete_are"])
def test_riccati_equations(name):
    def call(sp, a, b, q, r, *rest):
        q, r = (m + m.conj().T + 4 * np.eye(len(m)) for m in (q, r))
        return getattr(sp.linalg, name)(a, b, q, r, *rest)

    matrices = [noise(3, 3), noise(3, 2), noise(3, 3, seed=1), noise(2, 2)]
    matrices += [np.eye(3) + noise(3, 3, seed=2) / 4, noise(3, 2, seed=1) / 4]
    check(call, *matrices)
    check_slope(call, *matrices[:4])
    check_slope(call, *(m + 0.2j * m[::-1] for m in matrices))
    check_slope(lambda sp, a: getattr(sp.linalg, name)(a, 1.0, 2.0, 3.0), np.array(0.5))
