"""Traced code runs its ops' factories during the backward pass, where a tape runs them at once.

That gives the same gradient unless a rule, or a Variable that a factory reads, changed in between.
"""

import threading
from collections.abc import Sequence
from typing import Any

from autotape.errors import FailedPreconditionError
from autotape.gradients.registry import Entry
from autotape.runtime.variable import Variable

# A rule that replaced another, with its op's name, or a Variable that a factory read
EarlyRead = tuple[str, Entry] | Variable


class _Differentiating(threading.local):
    recorded_at: int | None = None  # The tick at which a tape recorded the call


differentiating = _Differentiating()


def refuse_if_changed(name: str, reads: Sequence[Any]) -> None:
    if (since := differentiating.recorded_at) is None:
        return
    for read in reads:
        if isinstance(read, Variable):
            changed_at, what = (
                read._assigned_at,
                f"{read._label()}, which a factory reads, was assigned",
            )
        else:
            changed_at, what = read[1].replaced_at, f"The rule of {read[0]} was replaced"
        if changed_at > since:
            raise FailedPreconditionError(
                f"{what} after a tape recorded {name}. The factories of traced code run only when "
                "it is differentiated, so take the gradient before making that change."
            )
