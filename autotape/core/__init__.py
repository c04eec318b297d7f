"""The stream of steps, the reverse sweep over it, and the loop that runs it.

`reference/` defines them in plain Python, and `native/` is the same in Cython. The compiled one
is used if it was built from today's sources, unless AUTOTAPE_NATIVE is 0.
"""

import importlib.util
import os
from typing import TYPE_CHECKING

from autotape.core import sources


def _is_built() -> bool:
    if os.environ.get("AUTOTAPE_NATIVE") == "0":
        return False
    name = "autotape.core._native"
    if importlib.util.find_spec(name) is None:
        return False
    return importlib.import_module(name).CHECKSUM == sources.checksum()


IS_NATIVE = _is_built()

if TYPE_CHECKING or not IS_NATIVE:
    from autotape.core.reference import *  # noqa: F403
else:
    from autotape.core._native import *  # noqa: F403
