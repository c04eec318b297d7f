"""The NumPy forms sort large inputs in other ways than small ones."""

import jax
import numpy as np
import pytest

import autotape as at
from autotape.ops.sorting import sorting_forms

DTYPES = "f2 f4 f8 i1 i4 u4 i8 u8 ?".split()


def rows_of(dtype, distinct, shape=(3, 2100)):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "f":
        odd = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]
    else:
        odd = [0, 1] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x = rng.integers(-distinct, distinct, shape).astype(dtype)
    x[0, rng.permutation(shape[1])[:12]] = np.resize(np.array(odd, dtype), 12)
    return x


def stable_order(x, descending):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, kind="stable")


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_large_sorts_are_stable(dtype, descending):
    distinct = np.random.default_rng(0).permutation(2000)[None].astype(dtype)
    for x in (rows_of(dtype, 3), rows_of(dtype, 10_000), distinct):
        want = stable_order(x, descending)
        np.testing.assert_array_equal(sorting_forms._order(x, axis=1, descending=descending), want)
        got = sorting_forms._order(x.T.copy(), axis=0, descending=descending)
        np.testing.assert_array_equal(got.T, want)


@pytest.mark.parametrize("k", [0, 1, 3, 20, 2100])
@pytest.mark.parametrize("dtype", DTYPES)
def test_top_k_of_long_rows(dtype, k):
    for x in (rows_of(dtype, 3), rows_of(dtype, 300), np.sort(rows_of(dtype, 10_000))):
        want = stable_order(x, True)[:, :k]
        np.testing.assert_array_equal(sorting_forms._top(x, k=k, axis=1), want)
        np.testing.assert_array_equal(sorting_forms._top(x.T.copy(), k=k, axis=0).T, want)


@pytest.mark.parametrize("mode", at.testing.MODES)
def test_every_mode_agrees(mode):
    def model(x):
        return at.argsort(x, descending=True), at.vmap(lambda row: at.top_k(row, 9)[1])(x)

    x = rows_of("f4", 300)
    order, top = at.testing.run_model(model, [x], mode)
    np.testing.assert_array_equal(order, stable_order(x, True))
    np.testing.assert_array_equal(top, order[:, :9])


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="Only a CPU interprets")
def test_a_step_that_mostly_sorts_stays_interpreted():
    x, before = at.asarray(rows_of("f4", 10_000, (8, 4096))), at.stats().compilations
    with at.execution_mode("deferred"):
        for _ in range(600):
            at.grad(lambda x: at.sum(at.tanh(at.sort(x)) * x))(x).numpy()
    assert at.stats().compilations == before
