"""The one interface through which debugging tools see what the engine does.

An observer is attached to a thread, as anomaly detection is, or to a tape's recording, as notes and
hooks are. Every method does nothing by default. The core tells no observer: it leaves the ops of a
thread that has one to Python, and a recording's observers hear only of what Python records.
"""

import contextlib
import enum
from collections.abc import Hashable, Sequence
from typing import Any

from autotape.ir.call import Call

Scope = contextlib.AbstractContextManager[Any]
NO_SCOPE: Scope = contextlib.nullcontext()


class Way(enum.Enum):
    """How a tracked value can get where its recording cannot follow, other than through an op."""

    EXPORT = "to NumPy, JAX or Python"
    ASSIGN = "into a Variable"
    COPY = "into a new Variable"
    DELETE = "by delete_trace"

    __hash__ = object.__hash__  # An enum's own is Python, and each read of a value needs it.


class Observer:
    watches_passes = False  # If so, a backward pass runs each rule, and is never replayed.

    # For a thread's observer only

    def key(self) -> Hashable:
        """Whatever decides the ops that it adds to traced code."""
        return None

    def op_ran(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """An op was called."""

    def indices_used(self, indices: Any, low: int, high: int, subject: str) -> None:
        """An op takes computed indices, which should lie in `[low, high)`."""

    def looking_away(self) -> Scope:
        """For code whose values are stand-ins, or are masked before anyone sees them."""
        return NO_SCOPE

    def differentiating(self, plan: Any, node: Any) -> Scope:
        """Around all the work on one op. Forward mode has no node."""
        return NO_SCOPE

    def running_rule(self) -> Scope:
        """Around the op's rule alone."""
        return NO_SCOPE

    def rule_gave(
        self, plan: Any, position: int, result: Any, gradients: Sequence[Any], saved: Any
    ) -> None:
        """The rule made `result` for one input, from the outputs' gradients."""

    # While recording

    def watching(self, operands: Sequence[Any]) -> None:
        """These were not tracked until now."""

    def op_recorded(self, node: Any) -> None:
        """Python gave an op its node."""

    def value_left(
        self, recording: Any, way: Way | str, operands: Sequence[Any], into: Any = None
    ) -> None:
        """`way` may be the name of an op with no float output. `into` is a Variable."""

    def nodes_renumbered(self, new_indices: dict[int, int]) -> None:
        """Some nodes were moved to the end of their recording."""

    # In a backward pass

    def node_reached(self, node: Any, gradient: Any) -> Any:
        """The whole gradient of a node's tensor is known. Gives the gradient to go on with."""
        return gradient

    def sources_reached(self, sources: Sequence[Any], gradients: list[Any]) -> list[Any]:
        """Likewise for the sources, each Variable's reads having been summed."""
        return gradients
