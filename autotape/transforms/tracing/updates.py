"""What a tape around traced code must know of its assignments to trainable Variables."""

import functools
from collections.abc import Sequence

from autotape.gradients.updates import through_assignment
from autotape.runtime.state import active_recorders
from autotape.runtime.tensor import Operand, Tensor
from autotape.transforms.tracing.journal import Journal


class Updates:
    """They are taken together, since each search for origins is of the whole journal."""

    def __init__(self, journal: Journal, parameters: Sequence[Tensor]) -> None:
        self._journal, self._parameters = journal, parameters
        self._read_again = journal.read_after_update
        self._carried: Sequence[Tensor] = ()

    def will_repeat(self, carried: Sequence[Tensor]) -> None:
        """Notes that the code is a loop's body, which is given its first results again."""
        journal, self._carried = self._journal, carried
        for identity in journal.read & journal.updates.keys():
            self._read_again = journal.updates[identity][0]

    @functools.cached_property
    def _origins(self) -> tuple[list[Operand], list[int]]:
        """What the values come from: operands from outside, and the places of parameters."""
        journal = self._journal
        values = [x for _, given in journal.updates.values() for x in given]
        reached = journal.reached_from(values)
        if any(id(x) in reached for x in self._parameters[: len(self._carried)]):
            reached = journal.reached_from([*values, *self._carried])
        places = [place for place, x in enumerate(self._parameters) if id(x) in reached]
        return journal.outside(reached), places

    def tell_recorders(self, arguments: Sequence[Tensor]) -> None:
        outside, places = self._origins
        origins = [*outside, *(arguments[place] for place in places)]
        if self._read_again is not None:
            for origin in origins:
                origin._refuse_plain_use(through_assignment(self._read_again))
        for recorder in active_recorders():
            for variable, _ in self._journal.updates.values():
                recorder.note_assign_from(variable, origins)
