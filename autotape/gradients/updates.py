"""Refuses a gradient that would have to pass through an assignment to a trainable Variable."""

from collections.abc import Sequence

from autotape.errors import InvalidArgumentError
from autotape.gradients.recording import Recording
from autotape.runtime.tensor import Tensor
from autotape.runtime.variable import Variable


def through_assignment(variable: Variable) -> str:
    return (
        f"{variable._label()} is read after it was assigned a value that is being recorded, and no "
        "gradient flows through an assignment. To differentiate through an update, make it on "
        "tensors, and give those to the model with at.functional_call. If the cut is meant, assign "
        "at.stop_gradient(value)."
    )


def refuse_reads_of_updates(recording: Recording, targets: Sequence[Tensor]) -> None:
    """Raises if a target depends on a read that came after one of `recording.updates`."""
    late_reads = {
        index: variable
        for identity, (variable, reads) in recording.variables.items()
        for index in reads
        if index >= recording.updates.get(identity, recording.count)
    }
    if not late_reads:
        return
    first = min(late_reads)
    nodes = [node for node in map(recording.node_of, targets) if node is not None]
    for node in recording.ancestors(nodes, first):
        if node.index in late_reads:
            raise InvalidArgumentError(through_assignment(late_reads[node.index]))
