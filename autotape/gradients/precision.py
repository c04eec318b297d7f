"""A backward pass is as precise as the ops that it differentiates, wherever it is called."""

import contextlib
from collections.abc import Sequence

from autotape.gradients.recording import Recording
from autotape.ir.settings import current_settings, settings_vary, wide_enough
from autotape.runtime.tensor import Operand, specs_of


def as_recorded(
    recording: Recording, operands: Sequence[Operand]
) -> contextlib.AbstractContextManager:
    """A context with x64 on if any op had it, and with the ops' precision for matrix products."""
    if not settings_vary():
        return wide_enough(specs_of(operands))
    plans = {node.key[0] for node in recording.live_nodes()}
    current = current_settings()
    used = {current, *(plan.call.settings for plan in plans if plan.call is not None)}
    specs = [*specs_of(operands), *(s for p in plans if p.call is None for s in p.outputs)]
    x64 = any(each.x64 for each in used) or any(spec.needs_x64 for spec in specs)
    precisions = {each.matmul_precision for each in used} - {None}
    precision = "highest" if len(precisions) > 1 else next(iter(precisions), None)
    return current.with_precision(x64, precision).applied()
