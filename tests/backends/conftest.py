import pytest

from autotape.backends import compile_log, in_flight, platforms, policy
from autotape.backends.xla import kernel_by_kernel, whole_graph
from autotape.runtime.state import run_pending


@pytest.fixture
def no_failed_program(caplog):
    """A program that raises is run again kernel by kernel, which would hide that from a test."""
    with compile_log.log_compiles():
        yield
    assert [r.message for r in caplog.get_records("call") if "op by op" in r.message] == []


@pytest.fixture
def accelerator(monkeypatch):
    """A CPU takes an accelerator's path, and shares no program with other tests."""
    run_pending()
    monkeypatch.setitem(platforms.by_name, "cpu", platforms.ACCELERATOR)
    for cache in (policy._accounts, policy._funds, whole_graph.programs, kernel_by_kernel.kernels):
        monkeypatch.setattr(cache, "_entries", {})
        monkeypatch.setattr(cache, "_weight", 0)
    yield
    run_pending()
    in_flight.wait_for_all()
