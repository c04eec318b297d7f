"""The quick tier, `pytest --quick`: most of the core's tests, and a fixed sample of the others."""

import zlib

# One test in this many runs, by the longest matching start of its id. With 0, none does.
STRIDES = {
    "": 1,
    "tests/numpy/": 6,
    "tests/backends/test_policy.py::test_rerun": 0,
    "tests/backends/test_reuse.py": 3,
    "tests/backends/xla/loops/": 4,
    "tests/backends/xla/loops/test_rolling.py::test_random": 0,
    "tests/benchmarks/": 6,
    "tests/debug/test_anomalies.py": 4,
    "tests/examples/": 0,
    "tests/examples/test_digits.py": 1,
    "tests/gradients/test_forward.py": 3,
    "tests/gradients/test_freeing.py::test_long_chain": 0,
    "tests/gradients/test_nan_safe.py::test_unreached": 4,
    "tests/interface/": 24,
    "tests/interface/test_keywords.py": 1,
    "tests/libraries/test_installed.py": 0,
    "tests/models/": 8,
    "tests/models/test_module.py": 1,
    "tests/ops/": 24,
    "tests/ops/test_forms.py": 0,
    "tests/ops/test_lowering.py": 16,
    "tests/ops/test_records": 90,
    "tests/parallel/": 10,
    "tests/pickles/": 4,
    "tests/runtime/test_history.py": 4,
    "tests/runtime/test_tensor.py": 3,
    "tests/parallel/test_processes.py": 0,
    "tests/scipy/": 10,
    "tests/test_docs.py::test_code_runs": 0,
    "tests/test_interrupts.py": 5,
    "tests/test_random_programs.py": 0,
    "tests/transforms/": 8,
}


def is_quick(test_id):
    stride = STRIDES[max(filter(test_id.startswith, STRIDES), key=len)]
    return stride > 0 and zlib.crc32(test_id.encode()) % stride == 0
