import numpy as np
import pytest

import autotape as at
from autotape import errors


@pytest.mark.parametrize("method", ["assign", "assign_add", "assign_sub"])
@pytest.mark.parametrize("value", [1.0, np.ones(3), np.ones(2, np.int32), np.ones(2, np.float16)])
def test_assignment_needs_the_same_shape_and_dtype(execution, method, value):
    w = at.Variable([1.0, 2.0], name="w")
    with pytest.raises(errors.InvalidArgumentError, match=rf"'w'.*\(2,\).*float32.*{method}"):
        getattr(w, method)(value)
    assert w.tolist() == [1, 2]


def test_variables_alias_nothing(execution):
    data = np.ones(64, np.float32)
    first = at.Variable(data)
    second, third, read = at.Variable(first), at.Variable(data).assign(data), first.read()
    data[:] = 5
    first.assign_add(data)
    assert [set(x.tolist()) for x in (first, second, third, read)] == [{6}, {1}, {1}, {1}]


def test_assign_initialises_and_destroy_is_final(execution):
    w = at.Variable.uninitialized((2,), at.float32)
    with pytest.raises(errors.FailedPreconditionError, match="uninitialised"):
        w + 1.0
    doubled = w.assign([1.0, 2.0]) * 2.0
    w.destroy()
    for use in (w.read, w.numpy, lambda: w.assign([1.0, 2.0])):
        with pytest.raises(errors.FailedPreconditionError, match="destroyed"):
            use()
    assert doubled.tolist() == [2, 4]
