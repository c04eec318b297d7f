import threading

import pytest

import autotape as at


@pytest.mark.parametrize("wrap", [at.function, at.checkpoint])
def test_no_other_thread_updates_a_variable_between_its_traced_read_and_write(wrap):
    total = at.Variable(0.0)
    go = threading.Event()
    other = threading.Thread(target=lambda: go.wait() and total.assign_add(10.0))

    def let_the_other_try(x):
        go.set()
        other.join(0.05)
        return x

    pause = at.define_host_op("Pause", let_the_other_try, lambda x: x)
    other.start()
    with at.Tape():
        wrap(lambda: total.assign_add(pause(1.0)).shape)()
    other.join()
    assert total == 11
