"""A branch of `cond`, and its gradient where only some elements or devices take it."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from autotape.gradients.plan import Mask, PassOptions
from autotape.ir.spec import Axis
from autotape.ops.elementwise.casts import like
from autotape.ops.elementwise.selection import where
from autotape.runtime.state import open_axes, set_open_axes
from autotape.runtime.tensor import Tensor, spec_of
from autotape.support.contexts import context
from autotape.transforms.control_flow.common import any_along
from autotape.transforms.tracing.composite import Gradients
from autotape.transforms.tracing.host_results import NOTHING_KEPT, Kept
from autotape.transforms.tracing.open_trace import OpenTrace
from autotape.transforms.tracing.subgraph import Subgraph


class Branch:
    """A traced function of no arguments, whose results may be None."""

    def __init__(self, function: Callable[[], Gradients]) -> None:
        self.results: Gradients = ()

        def body(_: Any) -> list[Tensor]:
            self.results = function()
            return [result for result in self.results if result is not None]

        self.body = Subgraph("Branch", OpenTrace("a branch of cond"), [], body)
        self.inputs = self.body.implicit_inputs(())

    def run(
        self,
        inputs: Sequence[Tensor],
        unchanged: dict[int, Tensor],
        pullback: Callable | None = None,
    ) -> list[Tensor | None]:
        """The results, and then a value for each Variable in `unchanged`."""
        outputs = iter(self.body.apply(inputs, pullback))
        results = [None if result is None else next(outputs) for result in self.results]
        assigned = {use.variable._identity: next(outputs) for use in self.body.assigned}
        return [*results, *(unchanged | assigned).values()]


class MaskedBranch(Branch):
    """A branch that runs everywhere. Its float results are 0 where it is not `taken`.

    An element that skips it has a gradient of 0, which a NaN or an inf in the branch turns into
    NaN. So the elements' gradients are kept apart, and masked before a shared input gets their sum.
    """

    def __init__(self, function: Callable[[], Gradients], taken: Tensor) -> None:
        self.taken = taken
        super().__init__(
            lambda: [
                y if y is None or not spec_of(y).inexact else where(taken, y, 0) for y in function()
            ]
        )

    @property
    def mixes_devices(self) -> bool:
        """Whether a device that skips the branch still feeds those that take it."""
        return spec_of(self.taken).across is not None and self.body.call.effects.mixes_devices

    def run_masked(self, inputs: Sequence[Tensor]) -> list[Tensor | None]:
        return self.run(inputs, {}, self._pullback)

    def _pullback(
        self,
        inputs: Sequence[Tensor],
        gradients: Gradients,
        wanted: Mask,
        options: PassOptions,
        kept: Kept = NOTHING_KEPT,
    ) -> Gradients:
        pull = functools.partial(self.body.pull, inputs, gradients, wanted, kept=kept)
        backward = None
        if not self.mixes_devices:
            # The backward pass is such a branch too, which takes care of higher orders.
            with _kept_apart(spec_of(self.taken).axes):
                backward = MaskedBranch(lambda: pull(options), self.taken)
        if backward is None or backward.mixes_devices:
            found = self._pull_across_devices(pull, options)
        else:
            found = backward.run_masked(backward.inputs)
        return [
            g if g is None else self._summed(g, x, options)
            for g, x in zip(found, inputs, strict=True)
        ]

    def _pull_across_devices(
        self, pull: Callable[[PassOptions], Gradients], options: PassOptions
    ) -> Gradients:
        """A collective gives a device that skips the branch true gradients, which no mask spares.

        So zeros are made to stay zeros. That would also hide a singularity on a device that takes
        the branch, which is found from that device's own gradients, and put back as NaN.
        """
        axes = spec_of(self.taken).axes
        devices, batches = axes[:1], axes[1:]
        is_strict = not (options.nan_safe or options.must_be_linear)
        taken = any_along(self.taken, devices)
        with _kept_apart(batches):
            found = list(pull(options._replace(nan_safe=True) if is_strict else options))
        with _kept_apart(axes):
            own = pull(options) if is_strict else ()
        for i, g in enumerate(own):
            if g is not None and (safe := found[i]) is not None:
                is_singular = any_along(self.taken & (g != g), devices)
                found[i] = safe * like(where(is_singular, math.nan, 1.0), safe)
        return [g if g is None else where(taken, g, 0) for g in found]

    def _summed(self, gradient: Tensor, x: Tensor, options: PassOptions) -> Tensor:
        for axis in reversed(spec_of(self.taken).axes) if options.sums_hidden_axes else ():
            if axis not in spec_of(x).axes and axis.is_summed():
                gradient = axis.sum(gradient)
        return gradient


@context
def _kept_apart(axes: Sequence[Axis]) -> Iterator[Any]:
    """A context in which backward passes do not sum over these axes."""
    outer = open_axes()
    yield lambda: set_open_axes(outer)
    set_open_axes(tuple(dict.fromkeys((*outer, *axes))))
