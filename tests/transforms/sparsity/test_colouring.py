import numpy as np
import pytest
from scipy.sparse import csr_array

from autotape.transforms.sparsity.colouring import colourings


def passes(dense, may_go_forward=True):
    """By direction, after checking that they give back a matrix with this pattern."""
    pattern = csr_array(dense != 0)
    rows, columns = pattern.nonzero()
    values = (dense != 0) * np.random.default_rng(0).uniform(1, 2, dense.shape)
    found, counts = np.zeros(pattern.nnz), {}
    for each in colourings(pattern, may_go_forward):
        seeds = each.colours == np.arange(each.passes)[:, None]
        matrix, seeded, read = (
            (values.T, columns, rows) if each.forward else (values, rows, columns)
        )
        own = slice(None) if each.entries is None else each.entries
        found[own] = (seeds @ matrix)[each.colours[seeded], read][own]
        counts["forward" if each.forward else "reverse"] = each.passes
    np.testing.assert_allclose(found, values[rows, columns])
    return counts


def test_a_band_takes_its_width():
    assert passes(sum(np.eye(50, k=k) for k in range(-1, 4))) == {"forward": 5}


def test_it_takes_the_direction_with_fewer_passes():
    matrix = np.eye(50)
    matrix[:, 0] = 1
    assert passes(matrix) == {"forward": 2}
    assert passes(matrix.T) == {"reverse": 2}
    assert passes(matrix, may_go_forward=False) == {"reverse": 50}


def test_an_arrowhead_takes_both_directions():
    matrix = np.eye(50)
    matrix[7] = matrix[:, 7] = 1
    assert sum(passes(matrix).values()) == 3


@pytest.mark.parametrize("seed", range(20))
def test_random_patterns(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.random(rng.integers(1, 80, 2)) < rng.choice([0, 0.02, 0.2])
    matrix[rng.random(len(matrix)) < 0.03] = True
    matrix[:, rng.random(matrix.shape[1]) < 0.03] = True
    assert sum(passes(matrix).values()) <= min(matrix.shape)
