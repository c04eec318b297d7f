"""Tests that a machine with an accelerator may have to skip, by the start of their ids."""

import jax

# These are about the interpreter, a forked child or the names of CPU devices.
CPU = (
    "tests/backends/test_forking.py",
    "tests/backends/xla/loops/test_products.py",
    "tests/backends/xla/loops/test_rolling.py::test_sequences_of_many_lengths",
    "tests/ops/test_forms.py",
    "tests/ops/test_records.py::RecordTest::test_interpreted",
    "tests/parallel/test_device.py::test_lowest_failure_is_raised_after_all_have_run",
    "tests/parallel/test_device.py::test_prints_each_device_and_value",
    "tests/test_interrupts.py::test_step_that_is_interpreted",
    "tests/transforms/tracing/test_residuals.py::test_it_runs_no_more_ops",
)
# A CPU is given four devices.
DEVICES = {
    "tests/backends/xla/test_meshes.py": 4,
    "tests/benchmarks/test_parallel.py": 2,
    "tests/debug/test_anomalies.py::test_parallel_device": 3,
    "tests/parallel/": 4,
    "tests/runtime/test_placement.py": 4,
}


def reason_to_skip(test_id):
    if jax.default_backend() != "cpu" and test_id.startswith(CPU):
        return "It is about the CPU backend."
    needed = max([n for start, n in DEVICES.items() if test_id.startswith(start)], default=1)
    if test_id.startswith("tests/ops/") and "parallel." in test_id.partition("::")[2]:
        needed = 2  # The records of collectives
    return f"It needs {needed} devices." if jax.device_count() < needed else None
