"""Undoes what a function assigns, so that all its calls begin from the same state."""

from collections.abc import Callable
from typing import Any

from autotape.runtime.recorder import Recorder
from autotape.runtime.state import active_recorders, recording_only
from autotape.runtime.tensor import Tensor
from autotape.runtime.variable import Variable, assign_all


class _EarlierValues(Recorder):
    """Notes what each Variable that is not trainable held at its first use."""

    def __init__(self) -> None:
        self._before: dict[int, tuple[Variable, Tensor | None]] = {}

    def record(self, call: Any, inputs: Any, outputs: Any) -> None:
        return None

    def record_function(self, plan: Any, inputs: Any, outputs: Any, saved: Any) -> None:
        return None

    def read_variable(self, variable: Variable, value: Tensor) -> None:
        self.note_assign(variable, value)  # Traced code reports only its reads.

    def note_assign(self, variable: Variable, value: Tensor, initial: bool = False) -> None:
        if id(variable) not in self._before and not variable.trainable:
            self._before[id(variable)] = variable, None if initial else variable._current()

    def changed(self) -> list[tuple[Variable, Tensor]]:
        return [(v, x) for v, x in self._before.values() if not (x is None or x is v._current())]


class WithoutAssignments:
    """Calls a function, and then puts back the statistics and the random state that it changed.

    Only the first call is watched, since a recorder takes ops off the core's quick paths, which
    are to be checked too. From the same state, the later calls assign the same Variables.
    """

    def __init__(self, f: Callable[..., Any]) -> None:
        self._f = f
        self._state: list[tuple[Variable, Tensor]] | None = None

    @property
    def has_state(self) -> bool:
        return bool(self._state)

    def __call__(self, *args: Any) -> Any:
        try:
            return self._watched(args) if self._state is None else self._f(*args)
        finally:
            if self._state:
                assign_all([v for v, _ in self._state], [x for _, x in self._state])

    def _watched(self, args: tuple) -> Any:
        earlier = _EarlierValues()
        try:
            with recording_only((*active_recorders(), earlier)):
                return self._f(*args)
        finally:
            self._state = earlier.changed()
