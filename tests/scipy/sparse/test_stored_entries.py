"""Recording changes neither which entries are stored nor which arrays share them."""

import numpy
import pytest
import scipy.sparse

import autotape as at
import autotape.numpy as np
from autotape.errors import InvalidArgumentError
from autotape.scipy import sparse

DENSE = numpy.array([[0, 1.0, 0], [2, 0, 0], [0, 3, 4]])
INFINITE = numpy.array([numpy.inf, 1, 2])


def assigned(s, x):
    a = s.csr_array(x)
    a[0, 0] = x[2, 2]
    return a


def with_explicit_zeros(s, x):
    return s.coo_array((x[0], ([0, 1, 2], [0, 1, 2])))


BUILDERS = {
    "dense": lambda s, x: s.csr_array(x),
    "converted": lambda s, x: s.coo_array(x).T.tocsc().tocoo(),
    "times 0": lambda s, x: s.csr_array(x) * 0,
    "difference": lambda s, x: s.csr_array(x) - s.csr_array(numpy.triu(DENSE)),
    "product": lambda s, x: s.csr_array(x) @ s.csr_array(x),
    "product with inf": lambda s, x: s.diags_array(INFINITE).tocsr() @ s.csr_array(x),
    "elementwise": lambda s, x: s.csr_array(x) * s.csr_array(x.T),
    "times inf": lambda s, x: s.csr_array(x) * INFINITE,
    "reciprocal": lambda s, x: s.csr_array(x).power(-1),
    "diagonals": lambda s, x: s.diags_array(x[2], format="csr"),
    "slice": lambda s, x: s.csr_array(x)[1:],
    "stack": lambda s, x: s.vstack([s.coo_array(x), with_explicit_zeros(s, x)]),
    "kron": lambda s, x: s.kron(s.csr_array(x), x, format="csr"),
    "assigned": assigned,
}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_the_stored_entries_are_scipys(build):
    want, x = build(scipy.sparse, DENSE), np.array(DENSE)
    with at.Tape() as tape:
        tape.watch(x)
        got = build(sparse, x)
        assert got.nnz == want.nnz
        numpy.testing.assert_array_equal(got.toarray().numpy(), want.toarray())
        numpy.testing.assert_array_equal(
            (got @ INFINITE.repeat(got.shape[1] // 3)).numpy(),
            want @ INFINITE.repeat(got.shape[1] // 3),
        )
    assert sorted(got.to_scipy().data) == sorted(want.data)


def test_a_hidden_zero_keeps_its_gradient_or_data_raises():
    def of_data(x, eliminate=False):
        a = sparse.csr_array(x)
        if eliminate:
            a.eliminate_zeros()
        return np.exp(a.data).sum()

    assert at.grad(lambda x: sparse.csr_array(x).sum())(DENSE).tolist() == [[1.0] * 3] * 3
    for f in (at.grad(of_data), at.function(of_data)):
        numpy.testing.assert_array_less(0, f(DENSE + 1))
        with pytest.raises(InvalidArgumentError, match="eliminate_zeros"):
            f(DENSE)
    numpy.testing.assert_allclose(at.grad(of_data)(DENSE, True), numpy.exp(DENSE) * (DENSE != 0))


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("index", [(0, 1), (0, 0), ([0, 0], [0, 1]), "diagonal"], ids=str)
def test_a_transpose_sees_the_writes_that_it_sees_in_scipy(index, is_recorded):
    def f(v, s=sparse):
        a = s.csr_array(DENSE * v if is_recorded else DENSE)
        transposed = a.T
        a.setdiag(5 * v) if index == "diagonal" else a.__setitem__(index, 5 * v)
        a[1, 0] = 7 * v
        return transposed.sum() + 100 * a.sum()

    want = f(2.0, scipy.sparse)
    value, slope = at.value_and_grad(f)(numpy.float64(2))
    assert (value, slope) == (want, f(3.0, scipy.sparse) - want)
