import pytest

import autotape as at
import autotape.numpy as anp


@pytest.mark.parametrize("make", [at.asarray, at.Variable])
def test_pythons_round(make, execution):
    with at.Tape():
        assert round(make(1.2345), 2).item() == pytest.approx(1.23)
        assert round(make(125), -1).item() == 120
        assert type(whole := round(make(2.5))) is int and whole == 2
    assert at.function(lambda x: round(x, 1))(make([0.26, 0.5])).tolist() == pytest.approx(
        [0.3, 0.5]
    )
    with pytest.raises(at.errors.InvalidArgumentError, match="not one number"):
        round(make([1.0, 2.0]))
    assert not hasattr(anp.ones(2), "__round__")
