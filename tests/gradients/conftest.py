import gc

import pytest

import autotape as at
from autotape.transforms.open_trace import OpenTrace


@pytest.fixture(params=["eager", "deferred", "traced"])
def execution(request):
    """Adds "traced": the whole test is in one trace, whose graph is run for each value it reads."""
    if request.param != "traced":
        context = at.execution_mode(request.param)
    else:
        context = OpenTrace("a test", readable=True).opened()
    with context:
        yield request.param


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
