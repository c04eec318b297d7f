"""A tensor that one thread reads in place of a Variable."""

from collections.abc import Callable, Hashable
from typing import Any

from autotape.runtime.state import local, recording_only
from autotape.runtime.tensor import Tensor


class Replacement:
    """Recorders that were open when it was made see `value`. Later ones still see the Variable.

    So the code that runs meanwhile can differentiate by the Variable, or give it to a custom
    gradient, and a trace that it makes holds for any value.

    Args:
        identity: The op that gives a tensor a new identity, and passes its gradient on.
    """

    def __init__(self, variable: Any, value: Tensor, identity: Callable[[Tensor], Tensor]) -> None:
        state = local.state
        self.variable, self.value, self._identity = variable, value, identity
        self._trace, self._outer = state.trace, (*state.recorders, *state.paused)

    def renewed(self) -> "Replacement":
        """For code that runs later, such as a backward pass."""
        return Replacement(self.variable, self.value, self._identity)

    def applies(self) -> bool:
        """Not in an inner trace, to which the Variable is an input like any other."""
        trace = local.state.trace
        return trace is None or trace is self._trace

    def read(self) -> Tensor:
        recorders = local.state.recorders
        inner = [recorder for recorder in recorders if recorder not in self._outer]
        if not inner:
            return self.value
        with recording_only([recorder for recorder in recorders if recorder in self._outer]):
            value = self._identity(self.value)
        for recorder in inner:
            recorder.read_variable(self.variable, value)
        return value


class _ReplacedSpecs:
    """Makes a trace stale when a Variable is read with another dtype, device or batch."""

    @property
    def _version(self) -> Hashable:
        if not (values := local.state.earlier_values):
            return ()
        return tuple(
            (identity, each.value._spec)
            for identity, each in values.items()
            if type(each) is Replacement and each.value._spec is not each.variable._spec
        )


replaced_specs = _ReplacedSpecs()
