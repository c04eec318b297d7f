import weakref

import jax
import numpy as np

import autotape as at
from autotape.backends.xla.host_arrays import device_copies


def test_array_that_programs_keep_using_moves_to_the_device_and_is_not_kept_twice():
    w = at.Variable(np.ones(100, np.float32))
    array = weakref.ref(w._tensor._value)
    with at.execution_mode("compiled"):
        for _ in range(4):
            with at.Tape():
                assert at.sum(w * 2.0).item() == 200
    assert isinstance(w._tensor._value, jax.Array) and array() is None


def test_plain_tensor_moves_too_but_the_users_integers_stay_on_the_host():
    x, indices = at.asarray(np.ones(3, np.float32)), at.asarray(np.arange(3, dtype=np.int32))
    array = weakref.ref(x._value)
    with at.execution_mode("compiled"):
        assert [(x + indices).tolist() for _ in range(4)] == [[1, 2, 3]] * 4
    assert isinstance(x._value, jax.Array) and array() is None
    assert type(indices._value) is np.ndarray


def test_copy_dies_with_its_array():
    indices = at.asarray(np.arange(3, dtype=np.int32))
    key = id(indices._value)
    with at.execution_mode("compiled"):
        assert [(indices + 1).tolist() for _ in range(3)] == [[1, 2, 3]] * 3
    assert device_copies[key][1] is not None
    del indices
    assert key not in device_copies
