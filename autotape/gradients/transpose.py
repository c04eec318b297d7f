"""Turns a map from outputs' gradients to inputs' gradients into the map that goes the other way."""

from collections.abc import Callable, Sequence
from typing import Any

from autotape.gradients.backward import Gradients, Pass, answer, watching_observers
from autotape.gradients.conform import on_device_of
from autotape.gradients.core_ops import zeros_for
from autotape.gradients.plan import Guards, PassOptions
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
        self.options = options._replace(registry=registry, must_be_linear=False, is_transposed=True)
        self.recording = Recording(registry, watch_accessed_variables=False)
        self.stand_ins = []
        for spec in outputs:
            stand_in = on_device_of(spec, zeros_for(spec))
            for axis in spec.axes:
                stand_in = stand_in if axis in mapped else axis.spread(stand_in)
            self.recording.watch(stand_in)
            self.stand_ins.append(stand_in)
        # Guards would take the stand-ins for true zeros. It is `push` that keeps a zero tangent 0.
        linear = options._replace(must_be_linear=True, nan_safe=False, guards=Guards.OFF)
        with recording_only((*active_recorders(), self.recording)), unobserved():
            self.results = pullback(self.stand_ins, linear)

    def push(self, tangents: Tensors) -> Gradients:
        """The outputs' tangents, given the inputs'."""
        return answer(self._pass(tangents))

    def push_with_reaches(self, tangents: Tensors, reaches: Tensors) -> tuple[Gradients, Gradients]:
        """Likewise, for a caller that follows which elements are masked from op to op."""
        work = self._pass(tangents)
        return work.run_guarded([reaches[at] for at in self._used(tangents)], of_sources=True)

    def _used(self, tangents: Tensors) -> list[int]:
        pairs = enumerate(zip(self.results, tangents, strict=True))
        return [at for at, (result, tangent) in pairs if result is not None and tangent is not None]

    def _pass(self, tangents: Tensors) -> Pass:
        used, recording = self._used(tangents), self.recording
        results: list[Any] = [self.results[at] for at in used]
        seeds, skeleton = [tangents[at] for at in used], recording.skeleton(results)
        observers = watching_observers(recording)
        return Pass(recording, skeleton, results, seeds, self.stand_ins, self.options, observers)

    def __del__(self) -> None:
        self.recording.release()
