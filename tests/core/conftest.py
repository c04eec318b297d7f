import gc

import pytest

from autotape.backends import in_flight
from autotape.runtime.control import in_mode


@pytest.fixture
def interpreted():
    """Keeps every log in the core's own loop, however often it repeats."""
    with in_mode("interpreted"):
        yield


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """These tests run the cycle collector often. It need not scan all of JAX each time."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def nothing_in_flight():
    """A run that a test of accelerators left unread would keep logs from the core's own loop."""
    in_flight.unconfirmed.clear()
