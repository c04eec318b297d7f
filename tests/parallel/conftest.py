import jax
import pytest

import autotape as at


@pytest.fixture(scope="session")
def device():
    """Four devices. It is shared, since each ParallelDevice compiles its own programs."""
    return at.ParallelDevice(jax.devices()[:4])


@pytest.fixture(scope="session")
def pair():
    """Two devices, out of order and without the default one."""
    return at.ParallelDevice([jax.devices()[3], jax.devices()[1]])
