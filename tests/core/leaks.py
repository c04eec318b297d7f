import contextlib
import gc

import autotape as at
import autotape.numpy as np
from autotape import core

# The compiled core keeps steps of recent numbers. These are enough to take every place there.
_FLOATS = [float(number) for number in range(6000 if core.IS_NATIVE else 0)]


def _steps_at_rest():
    x = at.asarray(0.0)
    for number in _FLOATS:
        x + number
    with at.Tape() as tape:
        tape.watch(array := np.ones(1024))
        for number in _FLOATS:
            array[int(number) % 1024] * number
    del tape, array
    at.sync()
    gc.collect()
    return core.step_count()


@contextlib.contextmanager
def leaves_no_steps():
    before = _steps_at_rest()
    yield
    after = _steps_at_rest()
    assert after == before, f"{before} steps became {after}."
