import weakref

import numpy as np
import pytest

import autotape as at
from autotape.gradients.dependence import Dependence
from autotape.runtime.state import recording_only


@pytest.mark.parametrize("through_cuts", [False, True])
def test_dependence_passes_an_op_without_a_gradient_only_if_asked(through_cuts):
    x, other = at.asarray(2.0), at.asarray(3.0)
    record = Dependence([x], through_cuts=through_cuts)
    with recording_only([record]):
        results = x * other, other * other, at.floor(x) * other, at.where(x > 0, other, 0.0)
    assert list(map(record.is_dependent, results)) == [True, False, through_cuts, through_cuts]
    record.release()
    assert not record.is_dependent(results[0])


def test_the_record_lists_ops_captures_variables_and_exports():
    x, outside, w = at.asarray(2.0), at.asarray(3.0), at.Variable(4.0)
    record = Dependence([x], captures=lambda operand: operand is outside, keeps=lambda *_: ())
    with recording_only([record]):
        y = at.sin(x * outside) * w
        assert not record.was_exported
        y.item()
    assert [(step.call.op.name, step.dependent) for step in record.steps] == [
        ("Mul", (True, True)),
        ("Sin", (True,)),
        ("Mul", (True, False)),
    ]
    [(operand, call)], [variable] = record.captured, record.variables_read
    assert operand is outside and call.op.name == "Mul" and variable is w and record.was_exported
    record.release()


def test_a_bodys_intermediates_are_freed_while_it_runs():
    @at.custom_gradient
    def shifted(x):
        y, references = x, []
        for _ in range(3):
            constant = at.ones(4) * 2
            y = y + constant
            references += weakref.ref(y), weakref.ref(constant)
        assert [reference() for reference in references[:-2]] == [None] * 4
        return y, lambda g: g

    assert at.grad(lambda x: at.sum(shifted(x)))(np.ones(4, "f")).tolist() == [1] * 4


def test_forward_mode_names_a_nonlinear_op_although_the_rule_goes_on_to_fail():
    f = at.custom_gradient(lambda x: (x, lambda g: (g * g, 1 / 0)))
    with pytest.raises(at.errors.UnimplementedError, match="applies Mul"):
        at.jvp(f, (1.0,), (1.0,))
