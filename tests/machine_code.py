"""`pytest --machine-code quick` and `--machine-code optimised`, which share the suite between them.

Optimising machine code takes half of a small test's time. With the quick flags XLA rewrites
programs as usual, and only spends less on their machine code. XLA reads its flags once, so the two
kinds need processes of their own.
"""

import os

import jax

# By the start of their ids: the tests of compiling and of compiled values, and those that run long
OPTIMISED = (
    "tests/backends/",
    "tests/benchmarks/",
    "tests/examples/",
    "tests/numpy/",
    "tests/ops/elementwise/",
    "tests/ops/test_extreme_scales.py",
    "tests/ops/test_fusions.py",
    "tests/test_docs.py",
    "tests/test_random_programs.py",
)


def kind_for(test_id):
    return "optimised" if test_id.startswith(OPTIMISED) else "quick"


def use_quick_flags():
    """For this process, which must not have compiled yet, and for its children."""
    flags = [
        "--xla_backend_optimization_level=0",
        "--xla_llvm_disable_expensive_passes=true",
        "--xla_cpu_parallel_codegen_split_count=1",
    ]
    if jax.__version_info__ < (0, 12):  # XLA ends the process at a flag that it no longer has.
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])
