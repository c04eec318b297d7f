import gc
import os
import pathlib
import time

import jax
import numpy as np
import pytest

import autotape as at
from autotape.backends import platforms
from tests import machine_code
from tests.needs import reason_to_skip
from tests.quick import is_quick

jax.config.update("jax_num_cpu_devices", 4)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Processes share a GPU.


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run the quick tier: tests/quick.py")
    parser.addoption("--as-accelerator", action="store_true", help="treat the CPU as one")
    parser.addoption(
        "--machine-code", choices=["quick", "optimised"], help="see tests/machine_code.py"
    )


def pytest_configure(config):
    if config.getoption("--machine-code") == "quick":
        machine_code.use_quick_flags()
    if jax.default_backend() != "cpu":
        # Tolerances assume float32's digits. The variable is for the tests' child processes.
        jax.config.update("jax_default_matmul_precision", "highest")
        os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    if config.getoption("--as-accelerator"):
        platforms.by_name["cpu"] = platforms.ACCELERATOR


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        items[:] = [item for item in items if is_quick(item.nodeid)]
    if kind := config.getoption("--machine-code"):
        items[:] = [item for item in items if machine_code.kind_for(item.nodeid) == kind]
    if jax.default_backend() != "cpu":
        for item in items:
            if reason := reason_to_skip(item.nodeid):
                item.add_marker(pytest.mark.skip(reason))


def pytest_collection_finish():
    """A full collection scans JAX, SciPy and all that is cached, and frees next to nothing."""
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 200)


@pytest.fixture(autouse=True)
def room_for_machine_code():
    """XLA maps each kernel by itself, and crashes at Linux's limit of 65,530 mappings."""
    start, maps = time.monotonic(), pathlib.Path("/proc/self/maps")
    yield
    if time.monotonic() > start + 1 and maps.exists() and maps.read_text().count("\n") > 25_000:
        jax.clear_caches()


@pytest.fixture(params=["eager", "deferred"])
def untraced(request):
    """For tests of memory and threads: a trace holds no values, and belongs to one thread."""
    with at.execution_mode(request.param):
        yield request.param


@pytest.fixture
def no_gc():
    """Leaves reference counts as the only way to free an object."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(params=["eager", "deferred"])
def execution(request):
    """Runs a test once in each execution mode."""
    with at.execution_mode(request.param):
        yield request.param


@pytest.fixture(params=[*at.testing.MODES, "interpreted"])
def check(request):
    """`check(model, inputs, expected)` runs a model in one mode and compares its whole nest."""

    def check(model, inputs, expected, rtol=1e-5):
        runs = at.stats().program_runs
        actual = at.testing.run_model(model, inputs, request.param)
        structure = jax.tree.structure(actual, is_leaf=lambda leaf: leaf is None)
        pairs = zip(structure.flatten_up_to(actual), structure.flatten_up_to(expected), strict=True)
        for value, wanted in pairs:
            assert (value is None) == (wanted is None)
            if value is not None:
                assert value.shape == np.shape(wanted)
                np.testing.assert_allclose(value.astype(complex), wanted, rtol=rtol)
        if request.param == "deferred" and jax.tree.leaves(actual):
            assert at.stats().program_runs > runs
        return actual

    # A plain source's gradient is the sum over this many components.
    check.components = min(2, jax.local_device_count()) if request.param == "parallel" else 1
    return check
