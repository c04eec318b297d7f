import gc

import pytest


@pytest.fixture
def no_gc():
    """Leaves reference counts as the only way to free an object."""
    gc.disable()
    yield
    gc.enable()
