import numpy
import pytest

import autotape as at
import autotape.numpy as np
from autotape.errors import ResourceExhaustedError
from autotape.transforms.sparsity import capacity, closure


@pytest.fixture(autouse=True)
def small_memory(monkeypatch):
    monkeypatch.setattr(capacity, "max_entries", lambda: 10**7)


def test_a_dense_intermediate_of_a_sparse_result_is_never_built():
    x = numpy.linspace(0, 1, 20_000)
    actual = at.sparse_jacobian(lambda x: np.append(x, np.sum((x - x.mean()) ** 2)))(x)
    assert actual.nnz == 2 * len(x) and actual.has_sorted_indices
    numpy.testing.assert_allclose(actual[[-1]].toarray()[0], 2 * (x - 0.5), atol=1e-9)


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: x * x.sum(), "long axis"),
        (np.cumsum, "long axis"),
        (at.custom_gradient(lambda x: (x * 1, lambda g: g)), "cannot see into <lambda>"),
    ],
)
def test_a_pattern_too_large_for_memory_is_refused(f, cause):
    with pytest.raises(ResourceExhaustedError, match=cause):
        at.sparse_jacobian(f)(np.ones(30_000))


@pytest.mark.parametrize("work", [0, 1000])
def test_small_chunks_give_the_same_pattern(monkeypatch, work):
    def f(x):
        for _ in range(4):
            x = np.cumsum((x * np.roll(x, 1)).reshape(-1, 2), 1).ravel()
        return x

    expected = at.sparse_jacobian(f)(np.ones(40))
    monkeypatch.setattr(closure, "_CHUNK", 32)
    monkeypatch.setattr(closure, "_CHEAP_WORK_PER_EDGE", work)
    monkeypatch.setattr(closure, "_CHEAP_WORK_PER_ENTRY", work)
    actual = at.sparse_jacobian(f)(np.ones(40))
    assert actual.indices.tolist() == expected.indices.tolist()
    numpy.testing.assert_allclose(actual.toarray(), at.jacobian(f)(np.ones(40)))
