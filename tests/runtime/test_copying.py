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


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_copy_of_a_nest_keeps_a_shared_variable_shared(execution, duplicate):
    w = at.Variable(2.0)
    first, second = duplicate([w, {"tied": w}])
    assert first is second["tied"] and first is not w


def test_pickle_of_a_recorded_tensor_is_an_untracked_value(execution):
    w = at.Variable(3.0)
    with at.Tape(persistent=True) as tape:
        y = w * w
    twin = pickled(y)
    assert (twin.item(), tape.gradient(twin, w), tape.gradient(y, w).item()) == (9, None, 6)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_copy_of_a_generator_goes_on_with_the_same_numbers(execution, duplicate):
    generator = at.random.default_rng(0)
    generator.normal(size=2)
    twin = duplicate(generator)
    assert twin.normal(size=2).tolist() == generator.normal(size=2).tolist()
