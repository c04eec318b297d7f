import re

import pytest

import autotape as at


@pytest.mark.parametrize("make", [at.asarray, at.Variable])
@pytest.mark.parametrize(
    "habit, error, remedy",
    [
        (lambda x: x.transpose(1, 2), ValueError, "x.swapaxes(1, 2)"),
        (lambda x: x.transpose(-2, -1), ValueError, "x.swapaxes(-2, -1)"),
        (lambda x: x.flatten(1), TypeError, "x.reshape(len(x), -1)"),
        (lambda x: x.flatten(start_dim=1), TypeError, "x.reshape(len(x), -1)"),
        (lambda x: x.sum(dim=1, keepdim=True), TypeError, "axis= for dim= and keepdims= for"),
        (lambda x: x.argmax(dim=1), TypeError, "axis= for dim="),
        (lambda x: at.concat([x, x], dim=1), TypeError, "axis= for dim="),
        (lambda x: at.nn.softmax(x, dim=-1), TypeError, "axis= for dim="),
        (lambda x: at.permute_dims(x, dims=(2, 1, 0)), TypeError, "axes= for dims="),
        (lambda x: at.reshape(x, -1, dim=0), TypeError, "unexpected keyword argument 'dim'"),
        (lambda x: x.backward(), AttributeError, "tape.gradient(loss, model)"),
    ],
)
def test_a_habit_from_pytorch_gets_its_remedy(make, habit, error, remedy):
    with pytest.raises(error, match=re.escape(remedy)):
        habit(make(at.zeros((2, 3, 4))))
