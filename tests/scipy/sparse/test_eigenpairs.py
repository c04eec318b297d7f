import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp
from tests.scipy.against_scipy import assert_close
from tests.scipy.same_call import check, check_slope, noise

DIAGONAL, BESIDE, MASSES = np.arange(8.0) - 2.3, noise(7), noise(8) / 4 + 1


def chain(sp, diagonal, beside):
    return sp.sparse.diags_array([beside, diagonal, beside.conj()], offsets=[-1, 0, 1]).tocsc()


def test_a_pencil_to_second_order():
    def call(sp, diagonal, beside, masses):
        a, m = chain(sp, diagonal, beside), chain(sp, masses, beside / 8)
        values, vectors = sp.sparse.linalg.eigsh(a, 2, m, sigma=0.1, v0=np.ones(8))
        return values, vectors * vectors[:1]

    check(call, DIAGONAL, BESIDE, MASSES)


@pytest.mark.parametrize("which", ["LM", "SM", "SA"])
def test_eigenvalues_alone_keep_scipys_order(which):
    def call(sp, diagonal, beside):
        a = chain(sp, diagonal, beside)
        return sp.sparse.linalg.eigsh(a, 3, which=which, return_eigenvectors=False)

    check_slope(call, DIAGONAL, BESIDE)


@pytest.mark.parametrize("is_dense", [False, True])
def test_a_complex_matrix(is_dense):
    def call(sp, diagonal, beside):
        a = chain(sp, diagonal, beside)
        values, vectors = sp.sparse.linalg.eigsh(a.toarray() if is_dense else a, 1, which="SA")
        return values, vectors * vectors[:1].conj()

    check_slope(call, DIAGONAL, BESIDE + 1j * BESIDE[::-1])


def test_at_a_tie_only_the_eigenvalues_have_a_derivative():
    def lowest(d):
        return sp.sparse.linalg.eigsh(sp.sparse.diags_array(d), 2, which="SA")

    d, expected = anp.array([1.0, 1, 3, 4, 5, 6]), [1, 1, 0, 0, 0, 0]
    assert_close(at.grad(lambda d: lowest(d)[0].sum())(d), expected, 1e-9)
    assert_close(at.jvp(lambda d: lowest(d)[0].sum(), (d,), (d,))[1], 2, 1e-9)
    with pytest.raises(at.errors.FailedPreconditionError, match="is repeated"):
        at.grad(lambda d: lowest(d)[1].sum())(d)
