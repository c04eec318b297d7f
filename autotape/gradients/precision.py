"""A backward pass is as precise as the ops that it differentiates, wherever it is called."""

import contextlib
from collections.abc import Sequence

import jax

from autotape.backends.platforms import has_only_a_cpu
from autotape.gradients.recording import Recording
from autotape.ir.caches import UNBOUNDED, memoized
from autotape.ir.call import Call
from autotape.ir.graph import Composite
from autotape.ir.settings import current_settings, settings_vary, wide_enough
from autotape.runtime.tensor import Operand, specs_of


@memoized("whether products are rounded", UNBOUNDED)  # Asking JAX would add 2 µs to each pass.
def _rounds_products() -> bool:
    return not has_only_a_cpu() and jax.default_backend() != "cpu"


def needs_precise_gradient(call: Call) -> bool:
    """Whether its op has that trait, or one of the ops that it stands for."""
    return _of_composite(call) if type(call) is Composite else call.op.traits.needs_precise_gradient


@memoized("precisions of composite calls", 256)
def _of_composite(call: Composite) -> bool:
    return any(map(needs_precise_gradient, call.graph.calls()))


def as_recorded(
    recording: Recording, operands: Sequence[Operand]
) -> contextlib.AbstractContextManager:
    """A context with x64 on if any op had it, and with the ops' precision for matrix products.

    On an accelerator, a pass that reaches the vectors of a decomposition has full precision
    throughout. Rounded products on the way would look like a use of tied vectors, which gives NaN.
    """
    rounds_products = _rounds_products()
    if not rounds_products and not settings_vary():
        return wide_enough(specs_of(operands))
    needs_plans = rounds_products or recording.has_functions  # Listing them walks the whole tape.
    plans = recording.skeleton().distinct_plans() if needs_plans else ()
    current = current_settings()
    used = {current, *recording.settings_used}
    specs = [*specs_of(operands), *(s for p in plans if p.call is None for s in p.outputs)]
    x64 = any(each.x64 for each in used) or any(spec.needs_x64 for spec in specs)
    precisions = {each.matmul_precision for each in used} - {None}
    precision = "highest" if len(precisions) > 1 else next(iter(precisions), None)
    if rounds_products and any(needs_precise_gradient(p.call) for p in plans if p.call is not None):
        precision = "highest"
    return current.with_precision(x64, precision).applied()
