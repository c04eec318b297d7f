import numpy as np
import pytest

import autotape as at
from benchmarks import totals
from benchmarks.libraries import autotape
from benchmarks.programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_gives_the_losses_that_jax_kernels_give(name):
    scale = 0.004
    with at.execution_mode("eager"):
        expected = PROGRAMS[name](autotape(), scale)
    with at.execution_mode("deferred"):
        np.testing.assert_allclose(PROGRAMS[name](autotape(), scale), expected, rtol=1e-3)


def test_worst_total_is_found_beyond_the_peers_own_run():
    ours = np.array([1, 2, 3, 12, 13]) + totals.ALLOWANCE
    assert totals.worst_ratio(ours, np.array([1.0, 2.0])) == (pytest.approx(3), 4)
