"""Each expression runs on SciPy's own arrays for its expected values."""

import numpy
import pytest
import scipy.sparse

import autotape as at
import autotape.numpy as np
from autotape.scipy import sparse
from tests.scipy.derivatives import check

ROWS, COLUMNS = [0, 2, 1, 0, 2, 0], [1, 0, 1, 1, 2, 0]  # (0, 1) is repeated.
VALUES = [0.7, -1.2, 0.0, 0.4, 2.0, 1.5]
DENSE = numpy.arange(9.0).reshape(3, 3) - 3
CONSTANT = scipy.sparse.csr_array(numpy.triu(DENSE))


def assigned(s, a, x):
    a = a.tocsr()
    a[0, :] = 0
    a[0, 0] = x[1]
    a[[1, 2], [2, 2]] = x[:2]
    return a


def scaled_in_place(s, a, x):
    alias = a
    a *= x[0]
    return alias


def with_diagonal(s, a, x):
    a = a.tocsr()
    a.setdiag(x[:3])
    return a


def permuted(s, a, x):
    a = a.tocsr()
    a.indices = numpy.array([2, 0, 1])[a.indices]
    a = a.tocoo()
    a.row = 2 - a.row
    return a.tocsr()[:2] @ x[:3]


def written_out(s, a, x):
    out = x[:3] * 0
    assert a.sum(axis=0, dtype=float, out=out) is out
    return out + a.sum(axis=(0, 1))


EXPRESSIONS = {
    "itself": lambda s, a, x: a,
    "formats": lambda s, a, x: a.tocsc().tocoo().tocsr(),
    "data": lambda s, a, x: a.tocsr().data,
    "compressed": lambda s, a, x: s.csc_array((x[:4], [2, 0, 0, 1], [0, 3, 3, 4]), shape=(3, 3)),
    "of dense": lambda s, a, x: s.csr_array(x.reshape(2, 3)),
    "transpose": lambda s, a, x: a.T,
    "sum": lambda s, a, x: a + a.T - 2 * CONSTANT,
    "reflected sum": lambda s, a, x: CONSTANT - a,
    "Python's sum": lambda s, a, x: sum([a, a.T]),
    "plus dense": lambda s, a, x: DENSE - a,
    "scaling": lambda s, a, x: x[0] * a / x[1] * 3,
    "scaling SciPy's": lambda s, a, x: x[0] * CONSTANT + CONSTANT * x[1] + CONSTANT / x[3],
    "scaling in place": scaled_in_place,
    "elementwise": lambda s, a, x: a * a.T + a.multiply(CONSTANT),
    "by a row": lambda s, a, x: a * x[:3],
    "power": lambda s, a, x: a**3 + abs(-a * (CONSTANT != 0).T),
    "vector": lambda s, a, x: a @ x[:3] + x[3:] @ a + a.dot([1, 2, 3]),
    "matrix": lambda s, a, x: a @ x.reshape(3, 2) + (DENSE @ a)[:, :2],
    "SciPy's": lambda s, a, x: CONSTANT @ x[:3] + x[3:] @ CONSTANT + CONSTANT.dot(x[:3]),
    "SciPy's matrix": lambda s, a, x: scipy.sparse.csr_matrix(CONSTANT) * x[:3],
    "SciPy's diagonals": lambda s, a, x: scipy.sparse.eye_array(3, k=1) @ x.reshape(3, 2),
    "sparse product": lambda s, a, x: CONSTANT.T @ a @ a,
    "matrix product": lambda s, a, x: s.csr_matrix(a) * s.csc_matrix(a) ** 2,
    "sums": lambda s, a, x: a.sum(axis=0) * a.sum(axis=-1) + a.sum() * a.trace(),
    "diagonal": lambda s, a, x: a.diagonal(1),
    "rows": lambda s, a, x: a.tocsr()[[2, 0]][:, 1:],
    "element": lambda s, a, x: a.tocsc()[0, 1] + a.tocsc()[1, 2],
    "assignment": assigned,
    "assigned indices": permuted,
    "out": written_out,
    "keywords": lambda s, a, x: (
        s.block_diag(mats=[a.astype(float, casting="safe", copy=False).conj(copy=False)])
        .transpose(copy=True)
        .power(2, dtype=float)
        .toarray(order="F")
    ),
    "setdiag": with_diagonal,
    "diags_array": lambda s, a, x: s.diags_array([x[:2], x[3:], [2.0, 1]], offsets=[-1, 0, 1]),
    "diags of scalars": lambda s, a, x: s.diags([x[0], -2.0], [1, 0], shape=(3, 4)),
    "one diagonal": lambda s, a, x: s.diags_array(x, format="csc"),
    "kron": lambda s, a, x: s.kron(a, s.eye_array(2)) + s.kron(x[:4].reshape(2, 2), a),
    "blocks": lambda s, a, x: s.block_array([[a, None], [CONSTANT, a.T]]),
    "stacks": lambda s, a, x: s.vstack([s.hstack([a, a]), s.block_diag([a, s.tril(a)])]),
}


def dense(s, expression, x):
    result = expression(s, s.coo_array((x * 1, (ROWS, COLUMNS)), shape=(3, 3)), x)
    return result.toarray() if hasattr(result, "toarray") else result


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_values_and_derivatives_are_scipys(name):
    expected = dense(scipy.sparse, EXPRESSIONS[name], numpy.array(VALUES))
    weights = numpy.cos(numpy.arange(expected.size)).reshape(expected.shape)

    def total(s):
        return lambda x: (weights * dense(s, EXPRESSIONS[name], x) ** 2).sum()

    recorded, _ = at.vjp(lambda x: dense(sparse, EXPRESSIONS[name], x), np.array(VALUES))
    numpy.testing.assert_allclose(recorded.numpy(), expected, atol=1e-12, strict=True)
    check(total(sparse), total(scipy.sparse), VALUES, second=name in ("sparse product", "kron"))


def test_a_zero_of_a_recorded_dense_array_keeps_its_gradient():
    gradient = at.grad(lambda x: sparse.csr_array(x).sum())(np.zeros((2, 2)))
    assert gradient.tolist() == [[1, 1], [1, 1]]


def test_scipys_array_times_a_tensor_is_a_tensor(check):
    def model(x):
        with at.Tape() as tape:
            tape.watch(x)
            y = CONSTANT @ x + x @ CONSTANT
        assert type(y) is at.Tensor and y.dtype == x.dtype
        return tape.gradient(y, x)

    check(model, [numpy.ones(3, "f")], CONSTANT.sum(axis=0) + CONSTANT.sum(axis=1))


def test_scipys_array_times_a_variable():
    x = at.Variable([1.0, 2.0, 3.0])
    with at.Tape() as tape:
        y = CONSTANT @ x
    assert tape.gradient(y, x).tolist() == CONSTANT.sum(axis=0).tolist()
    assert type(CONSTANT @ x) is numpy.ndarray


@pytest.mark.parametrize(
    "use", [lambda a: a.max(), lambda a: a.todok(), sparse.linalg.norm, sparse.linalg.inv]
)
def test_what_has_no_version_runs_on_values_and_refuses_recorded_ones(use):
    use(sparse.diags_array(np.array([1.0, 2.0]), format="csc"))
    with pytest.raises(at.errors.InvalidArgumentError, match="no differentiable version"):
        at.grad(lambda x: use(sparse.diags_array(x)))(np.ones(2))


@pytest.mark.parametrize(
    "bad",
    [
        lambda x: sparse.coo_array((x, ([0, 5], [0, 0])), shape=(2, 2)),
        lambda x: sparse.coo_array((x, ([0], [0]))),
        lambda x: sparse.diags_array(x) @ np.ones(3),
        lambda x: sparse.diags_array(x) + sparse.eye_array(3),
    ],
)
def test_bad_shapes_raise(bad):
    with pytest.raises(ValueError):
        at.vjp(bad, np.ones(2))


@pytest.mark.parametrize(
    "use",
    [lambda m: m.sum(0), lambda m: m.todense(), lambda m: m - DENSE, lambda m: m[[0, 1], [1, 1]]],
)
@pytest.mark.filterwarnings("ignore:the matrix subclass:PendingDeprecationWarning")
def test_a_matrix_gives_numpys_matrix(use):
    got, expected = (use(s.csr_matrix(DENSE)) for s in (sparse, scipy.sparse))
    assert type(got) is numpy.matrix
    numpy.testing.assert_array_equal(got, expected, strict=True)
    recorded, _ = at.vjp(lambda x: use(sparse.csr_matrix(x)), np.array(DENSE))
    assert isinstance(recorded, numpy.matrix)
    numpy.testing.assert_allclose((recorded * recorded.T).numpy(), expected * expected.T)


def test_keywords_are_honoured():
    a = sparse.csr_array(DENSE, maxprint=3)
    assert a.toarray(order="F").flags.f_contiguous and a.sum(dtype="f").dtype == "f"
    assert a.astype(float, copy=False) is a and sparse.eye_array(2, format="dia").format == "dia"
    with pytest.raises(TypeError, match="safe"):
        a.astype(int, casting="safe")
    with pytest.raises(at.errors.InvalidArgumentError, match="cannot be assigned"):
        a.shape = (1, 9)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sparse.dok_array((2, 2)),
        lambda: sparse.csr_matrix((2, 2)).todok(),
    ],
)
def test_a_dictionary_of_keys_holds_only_constants(make):
    def f(x):
        matrix = make()
        matrix[0, 1] = x
        return (matrix.tocsr() @ np.ones(2)).sum()

    assert f(np.float64(3)) == 3
    with pytest.raises(at.errors.InvalidArgumentError, match="coo_array"):
        at.grad(f)(np.float64(3))
