"""What the interpreter adds to the forms: registers, writes in place, and ways out to XLA."""

import collections
import tracemalloc

import jax
import numpy as np
import pytest

import autotape as at
from autotape import core, errors
from autotape.backends.interface import counts
from autotape.runtime.control import in_mode

pytestmark = pytest.mark.skipif("jax.default_backend() != 'cpu'")
DATA = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(autouse=True)
def interpreted():
    with in_mode("interpreted"):
        yield


def all_counts():
    """The core keeps its own count of the ops that its kernels ran."""
    return counts + collections.Counter(interpreted_ops=core.interpreted_ops())


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "see", [lambda x: x, lambda x: x.reshape(-1), lambda x: x.T, lambda x: x[:3], at.stop_gradient]
)
@pytest.mark.parametrize("index", [1, np.array([1, 2])])
@pytest.mark.parametrize("is_output", [False, True])
def test_write_leaves_the_old_value_to_whatever_still_sees_it(see, index, is_output):
    old = at.asarray(DATA) + 0.0
    seen, new = see(old), old.at[index].add(100.0)
    if not is_output:
        seen = seen * 1.0
    del old
    expected = DATA.copy()
    expected[index] += 100
    np.testing.assert_array_equal(new, expected)
    np.testing.assert_array_equal(seen, see(at.asarray(DATA)))


def test_write_leaves_an_input_alone():
    x = at.asarray(DATA)
    assert x.at[0].set(-1.0).numpy()[0, 0] == -1 and x.numpy()[0, 0] == 0


def test_chain_of_writes_and_of_ops_holds_few_arrays():
    def run():
        x = at.zeros((100, 2500))
        for row in range(100):
            x = (x.at[row].set(x[row - 1] + 1.0) if row % 2 else x * 1.0).at[row, 0].add(0.0)
        assert x.numpy()[-1, -1] == 1

    assert peak_bytes(run) < 3.5 * 100 * 2500 * 4


def test_small_result_does_not_keep_a_large_array_alive():
    head = (at.ones(10_000) * 2.0)[:4000]
    array = head.numpy()
    while isinstance(array.base, np.ndarray):  # The last may own a block of the core's.
        array = array.base
    assert array.size == 4000


def test_results_are_contiguous_read_only_arrays():
    for y in (at.asarray(DATA).T, at.broadcast_to(1.0, (2, 3)), at.sum(DATA)):
        assert y.numpy().flags.c_contiguous and not y.numpy().flags.writeable


def test_computed_index_raises_whether_or_not_it_was_read_first():
    index = at.asarray([1, 3]) * 2
    index.numpy()
    with pytest.raises(errors.OutOfRangeError):
        at.asarray(DATA[:, 0])[index].numpy()
    with pytest.raises(errors.OutOfRangeError):
        at.asarray(DATA[:, 0])[at.asarray([2, 6])]


def test_weak_result_stays_weak_for_jax_and_for_compiled_code():
    weak, half = at.where(np.array([True, False]), 0.1, 0.2), at.asarray([0.1, 0.1], at.float16)
    assert weak.jax().weak_type and at.multiply(0.1, 1.0).jax().weak_type
    for mode in ("compiled", "eager"):
        with at.execution_mode(mode):
            assert (half >= weak).tolist() == [True, False]


def test_numpy_warns_of_nothing(recwarn):
    with np.errstate(all="raise"):
        values = [at.log(-1.0), at.divide(1.0, 0.0), at.exp(1e4), at.asarray(1) // 0]
        np.testing.assert_array_equal([x.item() for x in values], [np.nan, np.inf, np.inf, 0])
    assert not recwarn


def test_op_that_only_xla_can_run_shares_a_log_with_the_others():
    sort = at.define_op("UsersSort", lambda x: jax.lax.top_k(x, len(x))[0][::-1])
    before = all_counts()
    assert (sort(at.asarray([3.0, 1.0, 2.0]) * 2.0) + 1.0).tolist() == [3, 5, 7]
    assert all_counts() - before == {"interpreted_ops": 2, "kernel_compilations": 1}


def test_users_kernel_is_interpreted_without_compiling():
    swish = at.define_op("Swish", lambda x, *, rate: x * jax.nn.sigmoid(rate * x))
    before = all_counts()
    np.testing.assert_allclose(swish(DATA, rate=2.0), DATA / (1 + np.exp(-2 * DATA)), rtol=1e-6)
    assert (all_counts() - before).keys() == {"interpreted_ops"}


def test_matrix_that_lapack_refuses_gets_the_kernels_result():
    matrices, before = np.float32([[[4, 0], [0, 9]], [[1, 2], [2, 1]]]), counts["careful_runs"]
    factors = (at.linalg.cholesky(matrices) * 2.0).numpy()
    assert factors[0].tolist() == [[4, 0], [0, 6]] and np.isnan(factors[1, 1, 1])
    assert counts["careful_runs"] == before + 1


def test_long_sums_keep_their_precision():
    x = np.full((1_000_000, 2), 0.1, np.float32)
    np.testing.assert_allclose(at.sum(x, axis=0), 1e5, rtol=1e-6)
    np.testing.assert_allclose(at.cumsum(x[:, 0])[-1], 1e5, rtol=1e-6)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("size", [None, 3, (5, 7)])
def test_draws_have_the_bits_of_compiled_ones(x64, size):
    def draws():
        rng = at.random.default_rng(3)
        exact = [rng.random(size), rng.integers(-5, 1000, size), rng.permutation(50), rng.state]
        exact += [rng.integers(0, 2**32, size, at.uint32), rng.choice(3, size, p=[0.2, 0.3, 0.5])]
        names = "normal laplace logistic gumbel exponential standard_cauchy".split()
        return exact, [getattr(rng, name)(size=size) for name in names]

    with jax.enable_x64(x64):
        before = counts["kernel_compilations"]
        ours, theirs = (at.testing.run_model(draws, [], m) for m in ("interpreted", "deferred"))
    assert counts["kernel_compilations"] == before
    for got, want in zip(ours[0], theirs[0], strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-11 if x64 else 2e-5, atol=1e-7)


def test_a_backward_pass_keeps_no_dead_gradients():
    layers, x = 32, at.asarray(np.ones((256, 256), np.float32))

    def deep(x):
        for _ in range(layers):
            x = at.sin(x)
        return at.sum(x)

    assert peak_bytes(lambda: at.grad(deep)(x).numpy()) < (layers + 8) * x.numpy().nbytes
