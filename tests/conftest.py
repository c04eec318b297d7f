import jax
import pytest

import autotape as at

jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(params=["eager", "deferred"])
def execution(request):
    """Runs a test once in each execution mode."""
    with at.execution_mode(request.param):
        yield request.param
