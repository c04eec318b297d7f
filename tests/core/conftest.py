import gc

import pytest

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
