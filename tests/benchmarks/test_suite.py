import argparse
import operator

import numpy as np
import pytest

from benchmarks.measure import Measurement
from benchmarks.suite import Suite, parse, table


def constant_step(problem, engine):
    return lambda _: {"value": np.array(1 + 1e-6 * (engine == "jax.jit"))}


SUITE = Suite(["a", "b"], constant_step, slow_to_compile=["b"])


def rows(arguments, suite=SUITE, run=operator.call):
    arguments = f"--engines jax.jit autotape --rounds 1 --block 1 {arguments}"
    options = parse(suite, argparse.ArgumentParser(), arguments.split())
    return [line[2:-2].split(" | ") for line in table(suite, options, run)][2:]


def test_the_last_row_is_the_geometric_mean():
    def run(measure, suite, problem, options):
        ratios = {"autotape": 1, "jax.jit": {"a": 2, "b": 8}[problem]}
        return {name: Measurement(1, ratio, 1, 1, {}) for name, ratio in ratios.items()}

    assert rows("", run=run)[-1] == ["Geometric mean of 2", "jax.jit", "", "4.00", "", ""]


def test_jit_skips_what_is_slow_to_compile():
    *_, skipped, mean = rows("")
    assert skipped[:3] == ["b", "jax.jit", "skipped"] and mean[0] == "Geometric mean of 1"
    assert rows("--no-skips")[-1][0] == "Geometric mean of 2"


def test_engines_must_agree_to_the_suites_tolerance():
    with pytest.raises(AssertionError, match="jax.jit: value"):
        rows("", SUITE._replace(tolerance=1e-9))
