import pytest

from autotape.backends import compile_log, in_flight, platforms, policy
from autotape.backends.xla import kernel_by_kernel, whole_graph
from autotape.runtime.state import local, run_pending


@pytest.fixture
def no_failed_program(caplog):
    """A program that raises is run again kernel by kernel, which would hide that from a test."""
    with compile_log.log_compiles():
        yield
    assert [r.message for r in caplog.get_records("call") if "op by op" in r.message] == []


@pytest.fixture
def describe_cpu_as():
    """A function that gives the CPU another platform's description, until the test ends."""

    def describe(platform):
        run_pending()
        platforms.by_name["cpu"] = platform
        local.state.log.settings = None  # A log asks about the platform only when it is started.

    original = platforms.by_name["cpu"]
    yield describe
    describe(original)


@pytest.fixture
def accelerator(monkeypatch, describe_cpu_as):
    """A CPU takes an accelerator's path, and shares no program with other tests."""
    describe_cpu_as(platforms.ACCELERATOR)
    for cache in (policy._accounts, policy._funds, whole_graph.programs, kernel_by_kernel.kernels):
        monkeypatch.setattr(cache, "_entries", {})
        monkeypatch.setattr(cache, "_weight", 0)
    yield
    run_pending()
    in_flight.wait_for_all()
