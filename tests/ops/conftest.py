import pytest

from autotape.backends.xla import cpu_tuning


@pytest.fixture
def quick_compiles(monkeypatch):
    """XLA rewrites programs as usual, but spends less on generating their machine code."""
    usual = cpu_tuning.options_for
    quick = [cpu_tuning.QUICK_COMPILE, ("xla_backend_optimization_level", 0)]
    monkeypatch.setattr(cpu_tuning, "options_for", lambda *given: usual(*given) + quick)
