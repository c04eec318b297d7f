"""Programs that Python does not wait for. On a CPU too, XLA reports a lack of memory late."""

import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape import errors
from autotape.backends import in_flight
from autotape.backends.reuse import MIN_BYTES
from autotape.backends.xla.program import RUNS_BEFORE_REUSE, Program
from autotape.runtime.state import run_pending

pytestmark = pytest.mark.usefixtures("accelerator")
# A GPU's allocator refuses at the call.
fails_late = pytest.mark.skipif("jax.default_backend() != 'cpu'")


def huge_kernel(x):
    """It needs 64 TiB."""
    n = 2**22
    return x + jnp.sort(jnp.broadcast_to(x.sum() * jnp.arange(n), (n, n)), 1)[5].sum()


huge = at.define_op("Huge", huge_kernel)


@at.define_op("Slow")
def slow(x):
    return jax.lax.fori_loop(0, 30, lambda _, y: jnp.tanh(y @ x), x)


@pytest.fixture(params=["deferred", "compiled"])
def mode(request):
    with at.execution_mode(request.param):
        yield


def raises_huge():
    return pytest.raises(errors.ResourceExhaustedError, match=r"Huge\(")


@pytest.mark.parametrize("transform", [lambda f: f, at.function])
def test_python_goes_on_while_a_program_runs(mode, transform):
    x, function = at.asarray(jnp.eye(400)), transform(lambda x: slow(x) * 2.0)
    function(x).numpy()
    y = function(x)
    run_pending()
    z = y + 1.0
    assert not y._value.is_ready()
    at.sync()
    assert y._value.is_ready() and not in_flight.unconfirmed
    np.testing.assert_allclose(z.numpy(), y.numpy() + 1)


@fails_late
@pytest.mark.parametrize("read", [at.Tensor.item, at.Tensor.jax])
def test_failure_names_its_op_when_read_and_spares_other_values(mode, read):
    x = at.asarray(1.0)
    failed, unrelated = huge(x * 2.0) + 1.0, x * 3.0
    assert run_pending() is None
    later, also_unrelated = failed * 2.0, unrelated + 1.0
    run_pending()
    for tensor in (later, failed, failed):
        with raises_huge():
            read(tensor)
    assert (unrelated.item(), also_unrelated.item(), (unrelated * 2.0).item()) == (3, 4, 6)
    at.sync()  # The failure has been reported.


@fails_late
def test_failure_names_its_op_to_a_host_op_and_to_a_check(mode):
    double = at.define_host_op("Double", lambda x: 2 * x, lambda x: x)
    checked = at.function(lambda x: at.check_numerics(x, "x"))
    for use in (double, checked, lambda x: at.check_numerics(x, "x")):
        use(at.asarray(1.0))
        with raises_huge():
            use(huge(at.asarray(1.0)))


@fails_late
def test_sync_raises_once_and_only_in_the_thread_that_ran_it(mode):
    failed = huge(at.asarray(1.0))
    run_pending()
    finished = []
    other = threading.Thread(target=lambda: finished.append(at.sync()))
    other.start()
    other.join()
    assert finished == [None]
    with raises_huge():
        at.sync()
    at.sync()
    with raises_huge():
        failed.item()


@fails_late
@pytest.mark.parametrize("transform", [lambda f: f, at.function])
def test_variable_holds_the_failure_until_it_is_assigned(mode, transform):
    w, count = at.Variable(5.0), at.Variable(0)

    @transform
    def step():
        w.assign_add(huge(w))
        count.assign_add(1)

    step()
    run_pending()
    with raises_huge():
        w.item()
    assert count.item() == 1
    assert (w.assign(2.0) * 2.0).item() == 4


@fails_late
def test_loop_that_reads_nothing_is_stopped_by_a_failure(mode):
    w = at.Variable(5.0)
    w.assign(huge(w))
    with raises_huge():
        for _ in range(in_flight.MAX_RUNS + 3):
            with at.Tape() as tape:
                loss = w * w
            w.assign_sub(tape.gradient(loss, w))


@pytest.mark.parametrize("transform", [lambda f: f, at.function])
def test_eager_mode_still_raises_at_the_call(transform):
    w = at.Variable(5.0)
    with at.execution_mode("eager"), raises_huge():
        transform(lambda: w.assign_add(huge(w)).read())()
    assert w.item() == 5


def test_check_in_a_traced_function_still_raises_at_the_call(mode):
    function = at.function(lambda x: at.check_numerics(at.log(x), "the log") * 2.0)
    assert function(at.asarray(1.0)).item() == 0
    with pytest.raises(errors.InvalidArgumentError, match="the log"):
        function(at.asarray(-1.0))


def test_runs_and_the_inputs_that_they_keep_are_bounded(mode, monkeypatch):
    monkeypatch.setattr(in_flight._Run, "has_ended", lambda _: False)
    x, old = at.asarray(jnp.ones(100)), []
    for limit, kept in [(2**20, in_flight.MAX_RUNS), (400, 2)]:
        monkeypatch.setattr(in_flight, "MAX_KEPT_BYTES", limit)
        for _ in range(2 * in_flight.MAX_RUNS):
            old.append(weakref.ref(x._value))
            x = x + 1.0
            run_pending()
        assert sum(ref() is not None for ref in old) == kept
    at.sync()
    assert not any(ref() for ref in old) and x[0].item() == 1 + len(old)


def _warm_variable():
    w = at.Variable(jnp.zeros(MIN_BYTES // 4))
    for _ in range(RUNS_BEFORE_REUSE + 3):
        w.assign_add(at.ones_like(w))
        run_pending()
    return w


def test_buffers_are_reused_while_running_ahead():
    with at.execution_mode("compiled"):
        w = _warm_variable()
        address = w._tensor._value.unsafe_buffer_pointer()
        w.assign_add(at.ones_like(w))
        at.sync()
        assert w._tensor._value.unsafe_buffer_pointer() == address
        np.testing.assert_array_equal(w.numpy(), RUNS_BEFORE_REUSE + 4)


@fails_late
def test_program_that_fails_where_its_kernels_do_not_gives_their_values(monkeypatch):
    call, poisoned = Program.__call__, []

    def failing_once(*arguments):
        results = call(*arguments)
        if not poisoned:
            poisoned.append(True)
            return [jax.jit(huge_kernel)(x) for x in results]
        return results

    monkeypatch.setattr(Program, "__call__", failing_once)
    with at.execution_mode("compiled"):
        w = at.Variable(0.0)
        for _ in range(20):
            w.assign_add(1.0)
            run_pending()
        assert poisoned and w.item() == 20


@fails_late
def test_failure_after_an_overwrite_gives_an_error_and_no_value(monkeypatch):
    reusing = Program._reusing

    def failing(*arguments):
        return [jax.jit(huge_kernel)(x) for x in reusing(*arguments)]

    with at.execution_mode("compiled"):
        w = _warm_variable()
        monkeypatch.setattr(Program, "_reusing", failing)
        w.assign_add(at.ones_like(w))
        run_pending()
        with pytest.raises(errors.ResourceExhaustedError, match="AssignAdd.*values are lost"):
            w.numpy()


def test_a_bad_index_in_a_run_that_is_not_waited_for(accelerator):
    x, read = at.asarray([1.0, 2.0, 3.0]), at.function(lambda x, i: x[i] + 17)
    for mode in "deferred", "compiled":
        with at.execution_mode(mode):
            assert read(x, at.asarray([2])).item() == 20
            with pytest.raises(at.errors.OutOfRangeError, match="Index 3"):
                (read(x, at.asarray([3])) * 2).item()
