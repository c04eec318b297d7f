"""Import this `execution` in place of the usual one, to run tests inside a trace as well."""

import pytest

import autotape as at
from autotape.transforms.tracing.open_trace import OpenTrace


@pytest.fixture(params=["eager", "deferred", "traced"])
def execution(request):
    """In "traced", the whole test is one trace, whose graph is run for each value that it reads."""
    if request.param != "traced":
        context = at.execution_mode(request.param)
    else:
        context = OpenTrace("a test", readable=True).opened()
    with context:
        yield request.param
