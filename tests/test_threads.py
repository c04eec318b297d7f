"""Eight threads, each with its own tapes, use the same tensors, Variables and functions."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import autotape as at
from tests.faults import engine_state

THREADS, ROUNDS = 8, 15
DATA = np.array([0.5, 1.0, 2.0], np.float32)


def in_threads(work):
    """Each thread's `work(number, barrier)`, with threads switched as often as Python can."""
    barrier, interval = threading.Barrier(THREADS, timeout=60), sys.getswitchinterval()

    def run(number):
        with at.execution_mode("eager" if number % 4 == 0 else "deferred"):
            before = engine_state() | {"held locks": None}
            try:
                result = work(number, barrier)
            except BaseException:
                barrier.abort()
                raise
            assert engine_state() | {"held locks": None} == before
            return result

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            futures = [pool.submit(run, number) for number in range(THREADS)]
    finally:
        sys.setswitchinterval(interval)
    # A thread's own error comes before the broken barrier that it gave the others.
    for future in futures:
        if not isinstance(future.exception(), threading.BrokenBarrierError):
            future.result()
    return [future.result() for future in futures]


@pytest.mark.filterwarnings("ignore:.*was traced")  # Each of the first callers traces.
@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_gradients_by_shared_tensors_and_variables(wrap):
    w = at.Variable(DATA)
    with at.execution_mode("deferred"):
        shared = [at.asarray(DATA) + float(shift) for shift in range(ROUNDS)]
        model = wrap(lambda x, scale: at.sum(w * x * x) * scale)

        def work(number, barrier):
            for shift, x in enumerate(shared):
                barrier.wait()
                with at.Tape() as outer:
                    outer.watch(x)
                    with at.Tape() as inner:
                        inner.watch(x)
                        y = model(x, number + 1.0)
                    dx, dw = inner.gradient(y, [x, w])
                ddx = outer.gradient(dx, x)
                value, scale = DATA + shift, number + 1
                assert dx.tolist() == [*(2 * scale * DATA * value)]
                assert dw.tolist() == [*(scale * value**2)]
                assert ddx.tolist() == [*(2 * scale * DATA)]

        in_threads(work)


def test_threads_use_tensors_that_are_pending_in_each_others_logs():
    published = [at.asarray(DATA)] * THREADS

    def work(number, barrier):
        own, total = at.Variable(DATA), 0.0
        for step in range(ROUNDS):
            published[number] = own.assign_add(DATA) * float(number)
            barrier.wait()
            x = published[number - 1]
            with at.Tape() as tape:
                y = at.sum(own * x)
            total = total + tape.gradient(y, own)
            barrier.wait()
            assert step % 3 or own.tolist() == [*((step + 2) * DATA)]
        return total.tolist()

    steps = sum(range(2, ROUNDS + 2))
    assert in_threads(work) == [[*((n - 1) % THREADS * steps * DATA)] for n in range(THREADS)]


def test_readers_see_a_whole_value_of_a_variable_that_is_updated_in_place():
    w = at.Variable(np.zeros(2**16, np.float32))
    done = threading.Event()

    def work(number, barrier):
        barrier.wait()
        if number == 1:
            try:
                for _ in range(200):
                    w.assign_add(at.ones_like(w))
                    at.sync()
            finally:
                done.set()
        latest = 0
        while not done.wait(0.02):
            values = w.numpy()
            assert latest <= values.min() == values.max()
            latest = values[0]

    in_threads(work)
    assert (w.numpy() == 200).all()


@pytest.mark.parametrize("is_read", [True, False])
def test_log_of_a_finished_thread_is_freed(no_gc, is_read):
    at.sync()
    w, results, threshold = at.Variable(1.0), [], gc.get_threshold()

    def work():
        data = jax.numpy.ones(1237)
        with at.Tape() as tape:
            y = w * at.sum(data)
            for _ in range(300):
                y = y * 1.0
        results.extend([weakref.ref(data), tape.gradient(y, w)])

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert gc.get_threshold() == threshold
    assert not is_read or results[1] == 1237
    del results[1]
    assert results[0]() is None
