import copy
import pickle

import pytest

import autotape as at
from autotape import errors


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_copy_of_a_variable_has_its_own_value_and_gradient(execution, duplicate):
    w = at.Variable(1.0, name="w").assign_add(1.0)
    twin = duplicate(w).assign_add(1.0)
    with at.Tape() as tape:
        y = w * twin
    assert [g.item() for g in tape.gradient(y, [w, twin])] == [3, 2]
    assert twin.name == "w"


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_copy_of_an_uninitialised_or_destroyed_variable_is_so_too(duplicate):
    w = at.Variable.uninitialized((2,), at.float32, trainable=False)
    twin = duplicate(w)
    with pytest.raises(errors.FailedPreconditionError, match="uninitialised"):
        twin.read()
    assert (twin.assign([1, 2]).tolist(), twin.trainable) == ([1, 2], False)
    w.destroy()
    with pytest.raises(errors.FailedPreconditionError, match="destroyed"):
        duplicate(w).assign([1, 2])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copy_of_a_tensor_is_a_new_identity_that_passes_gradients_on(execution, duplicate):
    x = at.asarray(1.0) + 2.0
    with at.Tape() as tape:
        tape.watch(x)
        twin = duplicate(x)
        y = x * twin
    assert [g.item() for g in (twin, *tape.gradient(y, [x, twin]))] == [3, 6, 3]


@pytest.mark.parametrize("dtype", [at.int8, at.bfloat16, at.complex64])
def test_pickle_keeps_the_value_and_dtype_of_a_pending_tensor(execution, dtype):
    x = pickled(at.asarray([1, 2], dtype) * 2)
    assert (x.tolist(), x.dtype) == ([2, 4], dtype)
