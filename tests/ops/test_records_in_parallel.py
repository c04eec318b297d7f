"""Runs op records' first sample to second order on a parallel device."""

import jax
import pytest

import autotape as at
from tests.ops.sampling import is_compiled_as
from tests.ops.test_records import RECORDS, check_second_order, oracles, second_order

# These two kinds place their operands themselves.
NAMES = [
    name
    for name, record in RECORDS.items()
    if not name.startswith("parallel.") and record.ops != "ToDevice"
    if is_compiled_as("parallel", name)
]


@pytest.fixture(autouse=True)
def quick_machine_code():
    """As `quick_compiles` does for other programs. `jax.pmap` takes no compiler options."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.parametrize("name", NAMES)
def test_parallel(name):
    with jax.enable_x64(True):
        oracle = oracles(name)[0]

        def run():
            return at.testing.run_model(
                lambda inputs: second_order(oracle, inputs), [oracle.inputs], "parallel"
            )

        if oracle.record.reads_values and oracle.inputs:
            with pytest.raises(at.errors.UnimplementedError):
                run()
        else:
            check_second_order(oracle, run(), "sample 0")
