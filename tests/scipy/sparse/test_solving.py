import gc

import numpy
import pytest
import scipy.sparse.linalg

import autotape as at
import autotape.numpy as np
from autotape.scipy import sparse
from tests.scipy.derivatives import check

ROWS, COLUMNS = [0, 1, 2, 0, 2, 0], [0, 1, 2, 1, 1, 0]
POINT = [2.0, 3.0, 4.0, 0.5, 0.0, 1.0]
TIGHT = {"rtol": 1e-13}


def matrices(x):
    """Ours, and the same in NumPy if `x` is NumPy's."""
    if type(x) is not numpy.ndarray:
        return sparse.coo_array((x, (ROWS, COLUMNS)))
    return scipy.sparse.coo_array((x, (ROWS, COLUMNS))).toarray()


def preconditioned(a, b):
    inverse = sparse.linalg.LinearOperator((3, 3), lambda v: v / [2, 3, 4])
    return sparse.linalg.gmres(a, b, M=inverse, **TIGHT)[0]


solve, splu = numpy.linalg.solve, sparse.linalg.splu
SOLVERS = {
    "spsolve": (sparse.linalg.spsolve, solve),
    "columns": (
        lambda a, b: sparse.linalg.spsolve(a.tocsr(), np.outer(b, b))[:, 1],
        lambda a, b: solve(a, b * b[1]),
    ),
    "splu": (lambda a, b: splu(a.tocsc()).solve(b, "T"), lambda a, b: solve(a.T, b)),
    "complex": (
        lambda a, b: abs(splu(a + 1j * a.T).solve(b + 2j, "T") + splu(a * 1j + a.T).solve(b, "H")),
        lambda a, b: abs(solve(a.T + 1j * a, b + 2j) + solve(a - 1j * a.T, b)),
    ),
    "complex side": (lambda a, b: splu(a).solve(b * 1j).imag, solve),
    "cg": (lambda a, b: sparse.linalg.cg(a + a.T, b, **TIGHT)[0], lambda a, b: solve(a + a.T, b)),
    "gmres": (preconditioned, solve),
    "dense": (lambda a, b: sparse.linalg.bicgstab(a.toarray(), b, **TIGHT)[0], solve),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_derivatives_are_those_of_a_dense_solve(name):
    def total(solver):
        return lambda x: (solver(matrices(x), x[3:] + 1) ** 2 * [1, 2, 3]).sum()

    check(*map(total, SOLVERS[name]), POINT)


def test_traced_and_batched():
    def f(x):
        return sparse.linalg.spsolve(matrices(x), x[:3] ** 2).sum()

    points = np.array([POINT, POINT]) + [[0], [1]]
    expected = np.array([at.grad(f)(x) for x in points])
    assert np.allclose(at.vmap(at.grad(f))(points), expected)
    assert np.allclose(at.function(at.grad(f))(points[0]), expected[0])
    assert np.allclose(at.grad(at.function(f))(points[1]), expected[1])


def test_a_jacobian_factors_once(monkeypatch):
    calls, real = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda *a, **k: calls.append(a) or real(*a))
    matrix = scipy.sparse.csc_array(matrices(numpy.array(POINT)))
    actual = at.jacobian(lambda b: sparse.linalg.spsolve(matrix, b))(np.ones(3))
    assert np.allclose(actual, numpy.linalg.inv(matrix.toarray())) and len(calls) == 1


def test_later_writes_change_no_gradient():
    def f(x):
        a, b = sparse.diags_array(x), x**2
        solution = sparse.linalg.spsolve(a, b)
        total = solution.sum()
        a.data[:], b[:], solution[:] = 7, 7, 7
        return total

    assert np.allclose(at.grad(f)(np.array([2.0, 5.0])), 1)


def test_a_singular_matrix_fails_as_in_scipy_and_leaves_the_tape_usable():
    x = np.array([1.0, 0.0])
    with at.Tape(persistent=True) as tape:
        tape.watch(x)
        with pytest.raises(RuntimeError, match="singular"):
            splu(sparse.diags_array(x))
        with pytest.warns(scipy.sparse.linalg.MatrixRankWarning):
            failed = sparse.linalg.spsolve(sparse.diags_array(x), [1, 1])
        fine = sparse.linalg.spsolve(sparse.diags_array(x + 1), [1, 1])
    assert np.isnan(failed).all() and np.allclose(tape.gradient(fine, x), [-0.25, -1])
    with pytest.raises(at.errors.FailedPreconditionError, match="singular"):
        tape.gradient(failed, x)


def test_an_unconverged_iteration_has_no_derivative():
    def f(x):
        solution, info = sparse.linalg.cg(sparse.diags_array(x), np.ones(4), maxiter=1)
        assert info == 1
        return solution.sum()

    with pytest.raises(at.errors.FailedPreconditionError, match="did not converge"):
        at.grad(f)(np.arange(1.0, 5))


def test_an_operator_is_differentiable_by_its_right_side_alone():
    def f(b, scale):
        operator = sparse.linalg.LinearOperator((2, 2), lambda v: scale * v, dtype=float)
        return sparse.linalg.cg(operator, b)[0].sum()

    assert np.allclose(at.grad(f)(np.ones(2), np.array(4.0)), 0.25)
    with pytest.raises(at.errors.InvalidArgumentError, match="LinearOperator"):
        at.grad(f, 1)(np.ones(2), np.array(4.0))


@pytest.mark.parametrize("name", ["cg", "bicgstab"])
def test_a_matrix_that_is_not_quite_symmetric_and_a_tiny_seed(name):
    matrix = numpy.array([[4, 0.2], [0, 5]])
    solve = getattr(sparse.linalg, name)
    gradient = at.grad(lambda b: 1e-30 * solve(matrix, b, rtol=1e-9, maxiter=99)[0].sum())(
        np.ones(2)
    )
    assert np.allclose(gradient * 1e30, numpy.linalg.inv(matrix).sum(axis=0))


def test_factors_are_freed_without_the_cycle_collector():
    def f(k):
        return sparse.linalg.spsolve(sparse.diags_array(k), np.ones(2)).sum()

    at.grad(f)(np.ones(2))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        at.grad(f)(np.ones(2))
        gc.collect()
        assert "SuperLU" not in [type(x).__name__ for x in gc.get_referents(*gc.garbage)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
