"""For each of `samples.py`'s samples, by its name: what must hold once it has been unpickled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp
from autotape import errors
from tests.pickles import program
from tests.pickles.samples import MATRIX, trained_model

ALL = {}


def checking(name):
    return lambda check: ALL.setdefault(name, check)


def same(actual, expected):
    assert type(actual) is type(expected) and actual._fields == expected._fields
    for ours, theirs in zip(actual, expected, strict=True):
        assert_allclose(np.abs(ours.numpy()), np.abs(theirs.numpy()), atol=1e-5)


@checking("tensor")
def _(x):
    assert type(x) is at.Tensor and x.dtype == at.float32
    assert_allclose(at.grad(lambda x: at.sum(x * x))(x), 4 * MATRIX)


@checking("narrow tensors")
def _(xs):
    assert [(x.tolist(), x.dtype) for x in xs] == [([1, 2], at.int8), ([1, 2], at.bfloat16)]


@checking("64-bit tensor")
def _(x):
    assert (x.tolist(), x.dtype) == ([1 / 3], at.float64)


@checking("tied variables")
def _(pair):
    w, tied = pair
    assert w is tied and (type(w), w.trainable, w.name) == (at.Variable, False, "w")
    assert w.assign_add([1.0, 1.0]).tolist() == [2, 3]


@checking("uninitialised variable")
def _(w):
    with pytest.raises(errors.FailedPreconditionError, match="uninitialised"):
        w.read()
    assert (w.assign([1, 2]).tolist(), w.dtype) == ([1, 2], at.int32)


@checking("spec")
def _(spec):
    assert spec == at.TensorSpec((None, 3), at.int8)


@checking("generator")
def _(generator):
    fresh = at.random.default_rng(7)
    fresh.random()
    assert generator.normal(size=2).tolist() == fresh.normal(size=2).tolist()


@checking("explanation")
def _(report):
    assert "Floor" in report and report.connected is False


@checking("forward operation")
def _(op):
    assert (type(op), op.op_name) == (at.ForwardOperation, "Neg")
    assert_allclose(op.outputs[0], -MATRIX)


@checking("factorizations")
def _(results):
    for result, name in zip(results, "eig eigh qr svd".split(), strict=True):
        same(result, getattr(at.linalg, name)(MATRIX))


@checking("solutions")
def _(results):
    same(results[0], at.linalg.slogdet(MATRIX))
    same(results[1], at.linalg.lstsq(MATRIX, MATRIX))


@checking("unique")
def _(results):
    for result, name in zip(results, ["all", "counts", "inverse"], strict=True):
        same(result, getattr(at, f"unique_{name}")(MATRIX))


@checking("errors")
def _(raised):
    assert [*map(type, raised)] == [errors.AxisError, errors.BadIndexError, errors.OutOfRangeError]
    assert "4" in str(raised[0]) and all(isinstance(error, IndexError) for error in raised)


@checking("stats")
def _(stats):
    assert type(stats) is type(at.stats()) and stats.program_runs == stats["program_runs"]


@checking("limits")
def _(limits):
    assert limits.eps == 2**-23


@checking("namespace info")
def _(info):
    assert info.capabilities()["boolean indexing"]


@checking("traced program")
def _(traced):
    assert traced.output_specs == at.TensorSpec((3,)) and str(traced)


@checking("bound methods")
def _(methods):
    assert [method().tolist() for method in methods] == [7, [1, 2]]


OF_VALUES = list(ALL)  # The first release could pickle only those above.


@checking("module")
def _(module):
    assert list(module.variables()) == ["layers.0.w"] and module.activation is at.nn.relu


@checking("model and optimizer")
def _(pair):
    """The next step needs the weights, the velocity and the generator's state."""
    assert_allclose(program.train(*pair), program.train(*trained_model()), rtol=1e-5)


@checking("registry")
def _(registry):
    slope = at.grad(lambda x: at.sin(x) + at.cos(x) + x, registry=registry)
    assert slope(1.0).item() == 3


@checking("derivatives")
def _(functions):
    assert [f(2.0).item() for f in functions] == [12] * 6


@checking("value and gradient")
def _(f):
    assert [x.item() for x in f(0.0)] == [0, 2]


@checking("vmap")
def _(f):
    assert f(np.array([[1.0, 2.0], [3.0, 4.0]])).tolist() == [4, 6]


@checking("sparse derivatives")
def _(functions):
    matrices = [f(np.array([1.0, 2.0])).toarray().tolist() for f in functions]
    assert matrices == [[[3, 0], [0, 12]], [[0, 1], [1, 0]]]


@checking("wrong derivative")
def _(error):
    assert type(error) is errors.GradientCheckError and "Reverse mode" in str(error)


@checking("nonlinear rule")
def _(error):
    assert type(error) is errors.NotLinearError and error.code == errors.Code.UNIMPLEMENTED


@checking("array")
def _(array):
    array[0, 1] = 5
    assert type(array) is anp.ndarray and array.tolist() == [[1 / 3, 5], [0, 2]]


@checking("scalar")
def _(scalar):
    assert isinstance(scalar, anp.float64) and scalar == 1 / 3 + 2


@checking("flat")
def _(flat):
    assert type(flat) is anp.flatiter and list(flat) == [1 / 3, 0, 0, 2]


@checking("numpy generators")
def _(pair):
    assert [*map(type, pair)] == [anp.random.Generator, anp.random.RandomState]
    assert pair[0].normal() == np.random.default_rng(3).normal(size=2)[1]
    assert pair[1].normal() == np.random.RandomState(3).normal()


@checking("vectorized")
def _(f):
    assert f(anp.array([1.0, 2.0])).tolist() == [1, 8]


@checking("sparse")
def _(matrices):
    for matrix, kind in zip(matrices, ["coo", "csr", "csc"], strict=True):
        assert type(matrix) is getattr(sp.sparse, f"{kind}_array")
        slope = at.grad(lambda x, matrix=matrix: (matrix @ x).sum())(anp.ones(2))
        assert slope.tolist() == [1 / 3, 2]


@checking("sparse constants")
def _(matrices):
    assert [*map(type, matrices)] == [sp.sparse.lil_array, sp.sparse.dok_matrix]
    assert [matrix.toarray().tolist() for matrix in matrices] == [MATRIX.tolist()] * 2


@checking("frozen distribution")
def _(normal):
    assert normal.dist is sp.stats.norm and (normal.mean(), normal.std()) == (1, 2)
    assert_allclose(at.grad(normal.logpdf)(anp.float64(3.0)), -0.5)
