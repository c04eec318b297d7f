"""What the code that the hook adds calls. A hooked module has this module as `__autotape__`."""

import sys
from operator import eq as eq, ne as ne
from types import CodeType
from typing import Any

from autotape.core import meets_arrays as meets_arrays
from autotape.libraries.calls import (
    hook_vectorized,
    indexed as indexed,
    parent as parent,
    redirected as redirected,
)
from autotape.libraries.classes import class_of as class_of, matching as matching
from autotape.libraries.equality import (
    beside_state as beside_state,
    compared_with_state as compared_with_state,
    equal_throughout as equal_throughout,
    unequal_anywhere as unequal_anywhere,
)
from autotape.libraries.holders import note_method_call as note_method_call
from autotape.libraries.jit_compilers import unhooking as unhooking
from autotape.libraries.nodes import HIDDEN
from autotape.libraries.operators import divide as divide, item as item, matmul as matmul
from autotape.libraries.refusals import reraise_refusal as reraise_refusal
from autotape.libraries.searches import (
    Search as Search,
    guessed as guessed,
    ordered as ordered,
    peeked as peeked,
    resumed_search as resumed_search,
    signed as signed,
)
from autotape.libraries.texts import (
    formatted as formatted,
    interpolated as interpolated,
    join as join,
)
from autotape.libraries.ties import (
    asked as asked,
    compared as compared,
    decided as decided,
    listen as listen,
    truth as truth,
    unless_special as unless_special,
)
from autotape.libraries.twins import twin as twin
from autotape.libraries.writes import in_place as in_place, target as target, writing as writing
from autotape.numpy._arrays.array_likes import for_the_caller as for_the_caller
from autotape.runtime.state import outside_transforms
from autotape.support.location import HOOK_GLOBAL

count = len  # A library may give the name another meaning.


def run_module(code: CodeType, namespace: dict[str, Any]) -> None:
    """Its tables are NumPy's own, even if it is first imported while something records."""
    namespace[HOOK_GLOBAL] = sys.modules[__name__]
    with outside_transforms():
        exec(code, namespace)
    hook_vectorized(namespace)


def visible(variables: dict[str, Any]) -> dict[str, Any]:
    """`locals()`, without the variables that a twin adds."""
    return {name: value for name, value in variables.items() if not name.startswith(HIDDEN)}
