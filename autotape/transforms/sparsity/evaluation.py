"""From a recorded call to its sparse Jacobian, with the patterns that earlier calls left."""

import copy

import numpy as np
from scipy.sparse import csr_array

from autotape.errors import AutotapeError, InvalidArgumentError
from autotape.gradients.bare_tape import BareTape
from autotape.gradients.precision import as_recorded
from autotape.ir.caches import Cache
from autotape.runtime.state import active_recorders
from autotape.runtime.tensor import Tensor
from autotape.transforms.sparsity.colouring import colourings
from autotape.transforms.sparsity.detection import detect
from autotape.transforms.sparsity.passes import Passes
from autotape.transforms.sparsity.structure import Structure


class Layout:
    """A pattern, and the passes that fill it."""

    def __init__(self, structure: Structure) -> None:
        self._structure, self._pattern = structure, detect(structure)
        is_wide = any(spec.dtype == np.float64 for _, spec in structure.sources)
        self._dtype = np.dtype(np.float64 if is_wide else np.float32)  # SciPy has none narrower.
        self._pattern.sum_duplicates()  # There are none, and each result now knows that.
        self._colour(may_go_forward=True)

    def _colour(self, may_go_forward: bool) -> None:
        self._passes = [
            Passes(self._structure, self._pattern, colouring, self._dtype)
            for colouring in colourings(self._pattern, may_go_forward)
        ]

    def filled(self, tape: BareTape, ys: list[Tensor], xs: list[Tensor]) -> csr_array:
        pattern, recording = self._pattern, tape._recording
        data = np.empty(pattern.nnz, self._dtype)
        for passes in (every := self._passes):
            for first, entries, places in passes.chunks:
                try:
                    with as_recorded(recording, [*xs, *ys]):
                        compressed = passes.run(recording, ys, xs, tape._options, first)
                except AutotapeError:
                    if not passes.forward:
                        raise
                    # A rule has no transpose. Any other fault comes up again in reverse mode.
                    self._colour(may_go_forward=False)
                    return self.filled(tape, ys, xs)
                if passes is every[-1] and places is passes.chunks[-1][2]:
                    # What is still alive when the log runs, its program must write to memory.
                    recording.release()
                    tape._pins.forget()
                    del xs[:], ys[:]
                values = _exported(compressed).ravel()
                if entries is None:
                    values.take(places, out=data, mode="clip")  # Checking would copy.
                else:
                    data[entries] = values.take(places)
        # SciPy's methods write into the indices too, so each result has its own.
        result = copy.copy(pattern)  # The constructor's checks take 50 µs.
        result.data, result.indices = data, pattern.indices.copy()
        result.indptr = pattern.indptr.copy()
        return result


def _exported(compressed: Tensor) -> np.ndarray:
    for recorder in active_recorders():
        recorder.refuse_if_tracked(
            compressed,
            "A sparse Jacobian or Hessian is a SciPy array, through which no gradient passes. Use "
            "at.jacobian, at.jvp or at.vjp, or apply at.stop_gradient to what it depends on.",
        )
    if not compressed._is_readable():
        raise needs_values()
    return compressed.numpy()


def needs_values() -> Exception:
    return InvalidArgumentError(
        "A sparse Jacobian or Hessian is a SciPy array, which needs plain values. Call it outside "
        "at.function, vmap, JAX's transformations and parallel devices, or use at.jacobian."
    )


def evaluate(
    layouts: Cache[Layout], tape: BareTape, ys: list[Tensor], xs: list[Tensor]
) -> csr_array:
    """Uses up the tape, and empties `ys` and `xs`."""
    structure = Structure(tape._recording, ys, xs)
    layout = layouts.get(structure) or layouts.put(structure, Layout(structure))
    return layout.filled(tape, ys, xs)
