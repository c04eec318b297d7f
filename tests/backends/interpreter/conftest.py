import pytest

import autotape as at
from autotape.backends.interface import counts
from autotape.runtime.control import in_mode


def compilations():
    return counts["compilations"] + counts["kernel_compilations"]


@pytest.fixture
def nothing_compiles():
    at.sync()
    before = compilations(), counts["careful_runs"]
    with in_mode("interpreted"):
        yield
    assert (compilations(), counts["careful_runs"]) == before
