"""Turns a map from outputs' gradients to inputs' gradients into the map that goes the other way."""

from collections.abc import Callable, Sequence

from autotape.gradients.backward import gradients_of
from autotape.gradients.conform import on_device_of
from autotape.gradients.core_ops import zeros_for
from autotape.gradients.plan import PassOptions
from autotape.gradients.recording import Recording
from autotape.ir.spec import Axis, Spec
from autotape.runtime.state import active_recorders, recording_only, unobserved
from autotape.runtime.tensor import Tensor

Tensors = Sequence[Tensor | None]


class Transposed:
    """Records `pullback` on stand-in gradients. It is linear, so their values never matter.

    The stand-ins lack the hidden axes in `mapped`, over which the map acts on each component alone.
    """

    def __init__(
        self,
        pullback: Callable[[list[Tensor], PassOptions], Tensors],
        outputs: Sequence[Spec],
        options: PassOptions,
        mapped: Sequence[Axis] = (),
    ) -> None:
        registry = options.registry._for_transposing
        self.options = options._replace(registry=registry, must_be_linear=False)
        self.recording = Recording(registry, watch_accessed_variables=False)
        self.stand_ins = []
        for spec in outputs:
            stand_in = on_device_of(spec, zeros_for(spec))
            for axis in spec.axes:
                stand_in = stand_in if axis in mapped else axis.spread(stand_in)
            self.recording.watch(stand_in)
            self.stand_ins.append(stand_in)
        # Masks would take the stand-ins for true zeros. It is `push` that keeps a zero tangent 0.
        linear = options._replace(must_be_linear=True, nan_safe=False)
        with recording_only((*active_recorders(), self.recording)), unobserved():
            self.results = pullback(self.stand_ins, linear)

    def push(self, tangents: Tensors) -> list[Tensor | None]:
        """The outputs' tangents, given the inputs'."""
        pairs = [
            (result, tangent)
            for result, tangent in zip(self.results, tangents, strict=True)
            if result is not None and tangent is not None
        ]
        results, seeds = [result for result, _ in pairs], [tangent for _, tangent in pairs]
        return gradients_of(self.recording, results, seeds, self.stand_ins, self.options)

    def __del__(self) -> None:
        self.recording.release()
