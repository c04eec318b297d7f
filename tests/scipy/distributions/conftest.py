import pytest

from tests.ops.conftest import quick_compiles  # noqa: F401


@pytest.fixture(autouse=True)
def _compile_quickly(quick_compiles):  # noqa: F811
    """Compiling takes most of the time here."""
