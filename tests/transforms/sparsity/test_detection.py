"""Each op's pattern is exactly that of its dense derivative at a generic point."""

import numpy
import pytest

import autotape as at
import autotape.numpy as np
from autotape.gradients.declare import builtin_ops
from autotape.runtime.dispatch import apply
from autotape.transforms.sparsity import detection, site

RNG = numpy.random.default_rng(0)
X = RNG.uniform(0.5, 1.5, 24)
W = RNG.uniform(0.5, 1.5, (4, 5))
IDS = numpy.array([3, 0, 3, 5, -1, 0])


def written(x):
    y = x.reshape(4, 6) * 2
    view, before = y[1:3, ::-2], np.sin(y)
    view *= x[:3]
    y[0] = 1.0
    y[[3, 3], [1, 1]] = x[7:9]
    return y, before


def added_at(x):
    y = x[:8].copy()
    np.add.at(y, IDS, x[10:16] ** 2)
    return y


def looped(x):
    y = np.zeros(8)
    for i in range(1, 8):
        y[i] = x[i] * x[i + 1] + (y[i - 1] if i % 3 else 0)
    return y


def cube(x):
    return x.reshape(2, 3, 4)


TIGHT = {
    "elementwise": lambda x: np.sin(x) * x[::-1] + 1,
    "broadcast": lambda x: x[:4, None] * x[4:9] + x[23],
    "slices": lambda x: cube(x)[::-1, 1, None, 3:0:-2],
    "gather": lambda x: cube(x)[:, [[0], [2]], [1, -1, 1]],
    "mask": lambda x: x[X > 1],
    "out of range": lambda x: at.segment_sum(x[:4], at.asarray([0, 1, 1, 3]) * 3, 4, mode="drop"),
    "writes": written,
    "add.at": added_at,
    "loop": looped,
    "segments": lambda x: at.segment_sum(x.reshape(6, 4), IDS % 4, 5),
    "join": lambda x: np.stack([np.concatenate([x[:2], np.ones(2)]), x[5:9]], -1),
    "pad": lambda x: (np.pad(cube(x)[0], 1), np.pad(x[:5], 2, "reflect")),
    "roll": lambda x: np.roll(cube(x), (1, -1), (1, 2)),
    "transpose": lambda x: cube(x).transpose(2, 0, 1).ravel(),
    "diagonals": lambda x: (np.diag(x[:3], -1), np.diagonal(cube(x), 1, 1, 2), np.triu(cube(x), 1)),
    "reductions": lambda x: (cube(x).sum((0, 2)), cube(x).std(1, keepdims=True), cube(x).prod(2)),
    "softmax": lambda x: (at.nn.softmax(np.array(cube(x)), 1), at.nn.rms_norm(cube(x), np.ones(4))),
    "cumsum": lambda x: (np.cumsum(x[:11]), np.cumsum(cube(x), 1), np.cumprod(cube(x), 2)),
    "diff": lambda x: np.diff(cube(x), 2),
    "matmul": lambda x: (cube(x) @ W, W.T @ x[:4], x[:3] @ cube(x), x[:2] @ x[2:4]),
    "einsum": lambda x: np.einsum("abc,cd,b->dab", cube(x), x[:8].reshape(4, 2), x[-3:]),
    "convolve": lambda x: np.convolve(x[:9], x[20:23], "same"),
    "conv": lambda x: at.nn.conv(x[:16].reshape(1, 4, 4), x[16:].reshape(2, 2, 2), 2, 1, groups=2),
    "resize": lambda x: at.nn.resize(x.reshape(1, 4, 3, 2), (3, 5), "cubic"),
    "avg_pool": lambda x: at.nn.avg_pool(x.reshape(1, 4, 3, 2), 2, 1),
    "solve": lambda x: np.linalg.solve(x[:8].reshape(2, 2, 2), x[8:12].reshape(2, 2, 1)),
    "vmap": lambda x: at.vmap(lambda row: np.cumsum(row)[1:] * x[0], 1)(x.reshape(4, 6)),
    "vmap of indices": lambda x: at.vmap(lambda i: at.asarray(x)[i] ** 2)(at.asarray(IDS)),
    "nested vmap": lambda x: at.vmap(lambda a: at.vmap(lambda b: a * b)(x[4:7]))(x[:2]),
    "function": lambda x: at.function(written)(x * x[::-1]),
    "checkpoint": lambda x: at.checkpoint(lambda y: at.checkpoint(added_at)(y) * x[0])(x + 1),
    "chunks": lambda x: at.vmap(lambda row: row[1:] * row[0], chunk_size=3)(x.reshape(4, 6)),
    "stop_gradient": lambda x: x * at.stop_gradient(x[::-1]) + np.floor(x[0]),
}


def dense(blocks):
    blocks = blocks if isinstance(blocks, tuple) else [blocks]
    return numpy.concatenate([block.numpy().reshape(-1, X.size) for block in blocks])


def stored(matrix):
    matrix = matrix.copy()
    matrix.data[:] = 1
    return matrix.toarray() == 1


@pytest.mark.parametrize("name", TIGHT)
def test_the_pattern_is_tight(name):
    expected, actual = dense(at.jacobian(TIGHT[name])(X)), at.sparse_jacobian(TIGHT[name])(X)
    numpy.testing.assert_allclose(actual.toarray(), expected, rtol=1e-9, atol=1e-12)
    numpy.testing.assert_array_equal(stored(actual), expected != 0)


@pytest.mark.parametrize(
    "name", ["writes", "add.at", "cumsum", "convolve", "conv", "vmap", "function", "checkpoint"]
)
def test_so_is_that_of_the_ops_in_its_gradient(name):
    def f(x):
        ys = TIGHT[name](x)
        return sum(np.sum(np.sin(y)) for y in (ys if isinstance(ys, tuple) else [ys]))

    expected, actual = dense(at.hessian(f)(X)), at.sparse_hessian(f)(X)
    numpy.testing.assert_allclose(actual.toarray(), expected, rtol=1e-9, atol=1e-12)
    numpy.testing.assert_array_equal(stored(actual), expected != 0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(x[:3] > 0, x[:3], x[3:]),
        lambda x: np.maximum(x[:3], x[3:]),
        lambda x: at.nn.relu(x[:3]) + 0 * x[3:],
        lambda x: x[:3] * x[3:],
        lambda x: x.reshape(2, 3).max(0),
    ],
)
def test_values_do_not_change_the_pattern(f):
    for x in ([0.0] * 6, [1.0, -1, 2, 3, 0, -4]):
        assert (stored(at.sparse_jacobian(f)(np.array(x))) == numpy.tile(numpy.eye(3), 2)).all()


@at.custom_gradient
def turned(x):
    """Its gradient has another pattern than its body."""
    return x * 1, lambda g: g[::-1]


def opaque_calls():
    registry = at.GradientRegistry(at.default_registry)
    for name in ("Neg", "SparseFlip", "SparseHostFlip"):
        registry.register(name, lambda op: lambda g: g[::-1])
    flip = at.define_op("SparseFlip", lambda x: x[::-1])
    on_host = at.define_host_op("SparseHostFlip", lambda x: x[::-1], lambda spec: spec)
    return registry, {
        "custom_gradient": turned,
        "replaced rule": lambda x: -x,
        "user op": flip,
        "host op": on_host,
        "lift": at.lift(lambda x: x[::-1] ** 2),
        "in a function": at.function(lambda x: turned(x) * -x),
        "scan": lambda x: at.scan(lambda c, y: (c * y, c + y), x[0], x)[1],
    }


REGISTRY, OPAQUE = opaque_calls()


@pytest.mark.parametrize("name", OPAQUE)
def test_an_op_of_unknown_structure_loses_no_entry(name):
    def f(x):
        return at.concat([OPAQUE[name](x[:3]), x[3:] ** 2, OPAQUE[name](x[3:6])])

    x = at.asarray(X[:9])
    actual = at.sparse_jacobian(f, registry=REGISTRY)(x)
    expected = at.jacobian(f, registry=REGISTRY)(x)
    numpy.testing.assert_allclose(actual.toarray(), expected.numpy(), rtol=1e-5)
    assert actual.nnz <= 9 + 6 + 9


def test_a_custom_gradient_under_vmap_is_dense_only_within_an_element():
    actual = at.sparse_jacobian(at.vmap(turned))(at.ones((5, 2)))
    assert actual.nnz == 20
    numpy.testing.assert_array_equal(actual.toarray(), numpy.kron(numpy.eye(5), [[0, 1], [1, 0]]))


def test_every_rule_is_of_a_built_in_op():
    assert detection.rules.keys() <= builtin_ops.keys()


def test_declared_links_are_used_and_follow_the_indices(monkeypatch):
    gather = builtin_ops["Gather"]
    monkeypatch.setitem(site.rules, "Gather", None)
    site.declare_links("Gather", lambda call, position, indices: ([0, 1, 1], [*indices[1], 0]))
    jacobian = at.sparse_jacobian(lambda x, i: apply(gather, [x, i]))
    assert jacobian(at.ones(4), at.asarray([2, 3])).indices.tolist() == [2, 0, 3]
    assert jacobian(at.ones(4), at.asarray([1, 2])).indices.tolist() == [1, 0, 2]
