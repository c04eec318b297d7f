import operator

import jax
import numpy as np
import pytest

from benchmarks.cli import parse, table
from benchmarks.engines import ENGINES
from benchmarks.measure import check_agreement, warm_up
from benchmarks.workloads import WORKLOADS, sizes_of

TINY = {"blocks": 1, "steps": 2, "shortest": 2, "longest": 3, "heads": 2, "batch": 2}


@pytest.mark.parametrize("name", WORKLOADS)
def test_autotape_matches_jax(name):
    workload = WORKLOADS[name](**{size: TINY.get(size, 3) for size in sizes_of(name)})
    ours, theirs = (ENGINES[engine].make_step(workload) for engine in ("autotape", "jax.jit"))
    for number in [*range(len(workload.batches))] * 2:
        got, expected = ours(number), theirs(number)
        assert got.keys() == {"loss", *workload.parameters}
        for key in got:
            assert np.any(expected[key])
            np.testing.assert_allclose(got[key], expected[key], rtol=1e-4, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("wrong", [[1.01, 1.0], [np.nan, 1.0], [1.0]])
def test_disagreement_is_reported(wrong):
    with pytest.raises(AssertionError, match="ours: w"):
        check_agreement("ours", {"w": np.array(wrong)}, {"w": np.ones(2)})


def test_warm_up_outlasts_a_late_compilation():
    calls = []

    def step(number):
        calls.append(number)
        if len(calls) == 3:
            jax.jit(lambda x: x + 1)(1.0)

    warm_up(step, batches=1, patience=60)
    assert len(calls) == 6


def test_rows_have_ratios_to_the_first_engine():
    arguments = "--workloads ode --engines at.function jax.jit --sizes steps=2 --rounds 1 --block 2"
    lines = table(parse([*arguments.split(), "--patience=0"]), run=operator.call)
    head, _, ours, theirs = (line[2:-2].split(" | ") for line in lines)
    assert len(head) == len(ours) == len(theirs)
    assert (ours[1], ours[3]) == ("at.function", "1.00")
    assert (theirs[1], theirs[head.index("Ratio to jax.jit")]) == ("jax.jit", "1.00")


@pytest.mark.parametrize("arguments", ["--sizes colour=2", "--sizes steps=0", "--rounds 0"])
def test_bad_options_are_refused(arguments):
    with pytest.raises(SystemExit):
        parse(arguments.split())
