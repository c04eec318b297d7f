import pickle

import jax
import numpy
import pytest
from scipy.optimize import least_squares
from scipy.sparse import csr_array

import autotape as at
import autotape.numpy as np
from autotape.errors import InvalidArgumentError, NotFoundError
from autotape.gradients import jacobian as dense_jacobian
from autotape.transforms.sparsity import evaluation

X = numpy.linspace(0.5, 2, 6)
SORTED, PICKED = at.function(lambda x: np.sort(x)), at.function(lambda x, ids: x[ids] ** 2)


def chain(x):
    return x[1:] * x[:-1] ** 2


def arrowhead(x):
    return np.sum((x[1:] ** 2 + x[0] ** 2) ** 2)


@pytest.fixture
def detections(monkeypatch):
    calls, detect = [], evaluation.detect
    monkeypatch.setattr(evaluation, "detect", lambda s: calls.append(s) or detect(s))
    return calls


@pytest.mark.parametrize("mode", ["deferred", "compiled", "eager"])
def test_the_result_is_a_canonical_csr_array(mode):
    with at.execution_mode(mode):
        actual = at.sparse_jacobian(chain)(np.array(X))
    assert type(actual) is csr_array and actual.dtype == numpy.float64 and actual.nnz == 10
    actual.check_format()
    numpy.testing.assert_allclose(actual.toarray(), at.jacobian(chain)(np.array(X)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_narrow_tensors_give_float32(dtype):
    actual = at.sparse_jacobian(lambda x: x * x)(at.ones(2, dtype))
    assert actual.dtype == numpy.float32 and actual.data.tolist() == [2, 2]


def test_nests_are_flattened_leaf_by_leaf():
    def f(p, unused, scale, *, shift):
        return {"a": p["w"] * scale, "b": (at.ones(1), scale, at.argmax(p["w"]), p["b"] + shift)}

    p = {"w": at.asarray([[2.0], [3.0]]), "b": 1.0}
    actual = at.sparse_jacobian(f, (2, 0, 1))(p, 0.0, 5.0, shift=1)
    assert actual.toarray().tolist() == [
        [2, 0, 5, 0, 0], [3, 0, 0, 5, 0], [0] * 5, [1, 0, 0, 0, 0], [0] * 5, [0, 1, 0, 0, 0]
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("f", "size", "shape"),
    [
        (at.sin, 0, (0, 0)),
        (lambda x: x[:0], 3, (0, 3)),
        (lambda x: 1.0, 3, (1, 3)),
        (at.sum, 0, (1, 0)),
    ],
)
def test_empty_matrices(f, size, shape):
    actual = at.sparse_jacobian(f)(at.ones(size))
    assert actual.shape == shape and actual.nnz == 0


def test_a_pattern_is_reused_and_its_results_share_nothing(detections):
    jacobian = at.sparse_jacobian(chain)
    first = jacobian(np.zeros(6))
    first.eliminate_zeros()
    numpy.testing.assert_allclose(jacobian(np.array(X)).toarray(), at.jacobian(chain)(np.array(X)))
    assert len(detections) == 1 and first.nnz == 0


@pytest.mark.parametrize(
    "f",
    [
        lambda x, k: x[numpy.array([k, 3])],
        lambda x, k: x[k] * x[3:5],
        lambda x, k: x[k : k + 2],
        lambda x, k: x[numpy.arange(6) % 2 == k],
        lambda x, k: np.roll(x, k),
        lambda x, k: np.sort(x * (1 - 2 * k)),
        lambda x, k: x * (x[::-1] if k else x),
        lambda x, k: (x * 2, x[::-1] * 2)[k],
        lambda x, k: SORTED(x * (1 - 2 * k)),
        lambda x, k: PICKED(x, np.array([k, 3])),
        lambda x, k: at.checkpoint(lambda: PICKED(x, np.array([k, 3]) + 1)[k, None])(),
        lambda x, k: at.segment_sum(x, numpy.arange(6) % 2 * k, 2),
    ],
)
def test_a_pattern_follows_indices_and_branches(f, detections):
    jacobian, x = at.sparse_jacobian(f), np.array(X)
    for k in (0, 1, 0, 1):
        numpy.testing.assert_allclose(jacobian(x, k).toarray(), at.jacobian(f)(x, k))
    assert len(detections) == 2


def test_it_sees_changes_to_what_the_function_closes_over():
    ids, weights = numpy.array([0, 1]), at.Variable([1.0, 2.0])
    jacobian = at.sparse_jacobian(lambda x: x[ids] * weights)
    jacobian(at.ones(3))
    weights.assign([3.0, 4.0])
    assert jacobian(at.ones(3)).toarray().tolist() == [[3, 0, 0], [0, 4, 0]]
    ids[0] = 2
    assert jacobian(at.ones(3)).toarray().tolist() == [[0, 0, 3], [0, 4, 0]]


def test_a_large_arrowhead_hessian():
    actual = at.sparse_hessian(arrowhead)(numpy.ones(30_000))
    assert actual.nnz == 3 * 30_000 - 2
    assert (actual[0, 0], actual[5, 5], actual[0, 5], actual[5, 0]) == (16 * 29_999, 16, 8, 8)


@pytest.mark.parametrize("budget", [1, 20_000])
def test_passes_in_chunks(monkeypatch, budget):
    def f(x):
        return arrowhead(x) + np.sum(x[2:] * x[1:-1] * x[:-2])

    x = numpy.linspace(0, 1, 40)
    expected = at.hessian(f)(x)
    monkeypatch.setattr(dense_jacobian, "MAX_CHUNK_BYTES", budget)
    numpy.testing.assert_allclose(at.sparse_hessian(f)(x).toarray(), expected)


@pytest.mark.parametrize("rule", [lambda g: at.clip(g, -1, 1), lambda g: at.clip(g.numpy(), -1, 1)])
def test_a_rule_without_a_transpose_takes_reverse_passes(rule, detections):
    clipped = at.custom_gradient(lambda x: (x * 1, rule))
    jacobian = at.sparse_jacobian(lambda x: clipped(x[0]) * at.asarray([0.5, 3, 4]) + x[1:])
    for _ in range(2):
        actual = jacobian(at.ones(4)).toarray()
        assert actual.tolist() == [[0.5, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]]
    assert len(detections) == 1


def test_what_the_function_keeps_still_has_its_value():
    kept = []
    at.sparse_jacobian(lambda x: kept.extend([x, x * 2]) or kept[1])(X)
    numpy.testing.assert_allclose(kept[1].numpy(), 2 * kept[0].numpy())


def test_nan_safe():
    actual = at.sparse_jacobian(lambda x: np.sqrt(x[:-1]) + x[1:], nan_safe=True)(numpy.arange(3.0))
    assert actual.toarray().tolist() == [[numpy.inf, 1, 0], [0, 0.5, 1]]


def test_least_squares_takes_it():
    def residuals(x):
        return np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x])

    jacobian = at.sparse_jacobian(residuals)
    result = least_squares(lambda x: residuals(x).numpy(), numpy.full(8, 0.8), jacobian)
    numpy.testing.assert_allclose(result.x, 1, atol=1e-5)


def test_it_can_be_pickled_after_use():
    hessian = at.sparse_hessian(arrowhead)
    expected = hessian(X)
    assert (pickle.loads(pickle.dumps(hessian))(X) != expected).nnz == 0


def test_a_tape_that_tracks_something_else_does_not_matter():
    with at.Tape():
        assert at.sparse_jacobian(chain)(at.ones(3)).data.tolist() == [2, 1, 2, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda j: j(at.arange(3)), "float or complex"),
        (lambda j: j(at.ones(3) * 1j), "real arguments"),
        (lambda j: j(), "argnums"),
        (lambda j: at.function(lambda x: j(x).sum())(at.ones(3)), "plain values"),
        (lambda j: at.vmap(j)(at.ones((2, 3))), "plain values"),
        (lambda j: jax.jit(j)(numpy.ones(3)), "plain values"),
        (lambda j: at.grad(lambda x: j(x).sum())(at.ones(3)), "no gradient passes"),
        (lambda j: at.sparse_jacobian(lambda x: None)(1.0), "returned None"),
        (lambda j: at.sparse_hessian(chain)(at.ones(3)), "real float scalar"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(InvalidArgumentError, match=message):
        call(at.sparse_jacobian(chain))


def test_an_op_without_a_rule_is_an_error():
    with pytest.raises(NotFoundError, match="SparseNoRule"):
        at.sparse_jacobian(at.define_op("SparseNoRule", lambda x: x * 2))(at.ones(2))
