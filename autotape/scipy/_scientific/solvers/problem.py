"""The derivatives, of every order, of a result that integrates a function.

A gradient comes from the problem's adjoint. That gradient's own derivatives come from the problem
extended by a tangent, which is again a problem of the same kind. Forward mode is one of them.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape.errors import FailedPreconditionError
from autotape.gradients.plan import Mask
from autotape.runtime.state import recording_only
from autotape.runtime.tensor import Tensor
from autotape.scipy._scientific.rules import as_tensor, numbers, pass_options, with_rule
from autotape.scipy._scientific.solvers.closure import Closure, packed, unpacked
from autotape.scipy._scientific.solvers.smoothness import (
    CUT,
    Look,
    hides_its_slope,
    look_at,
    place_of_a_jump,
)

_MAX_LOOKS = 500


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A subclass says how to solve it.

    Attributes:
        starts: The initial state, in parts: the state's, and then its tangents'.
        parameters: The closure's sources, as the user's recorders know them.
    """

    name: str
    closure: Closure
    starts: Sequence[Tensor]
    parameters: Sequence[Tensor]

    def values(self) -> np.ndarray:
        """The result, whose last axis is the state's."""
        raise NotImplementedError

    def adjoint(self, g: np.ndarray) -> np.ndarray:
        """The gradients by the starts and the parameters, `packed`. The largest of `g` is 1."""
        raise NotImplementedError

    def along(
        self, starts: Sequence[Tensor], parameters: Sequence[Tensor], options: dict[str, Any]
    ) -> Any:
        """Extended by its tangent in this direction, taken with these `pass_options`."""
        return dataclasses.replace(
            self,
            closure=self.closure.along(numbers(list(parameters)), options),
            starts=[*self.starts, *starts],
            parameters=[*self.parameters, *parameters],
        )

    def path(self) -> tuple[np.ndarray, Callable[[float], np.ndarray]]:
        """Times that resolve the function, in order, and the state at any time."""
        raise NotImplementedError

    @functools.cached_property
    def flaw(self) -> str | None:
        """Why integrating the function's derivative would not give the result's."""
        (times, state), f, sources = self.path(), self.closure.f, self.closure.sources

        def look(t: float) -> Look:
            return look_at(functools.partial(f, t), state(t), sources)

        times = times[:: 1 + len(times) // _MAX_LOOKS].tolist() + times[-1:].tolist()
        looks = list(map(look, times))
        cuts = [t for t, each in zip(times, looks, strict=True) if each.was_cut]
        if any(
            hides_its_slope(functools.partial(f, t), state(t)) for t in cuts[:: 1 + len(cuts) // 4]
        ):
            return CUT
        if (t := place_of_a_jump(look, times, looks)) is None:
            return None
        subject = "its function" if len(self.starts) == 1 else "its function's derivative"
        return (
            f"{subject} jumps at {t:.6g}, and that place depends on the state or on a parameter. "
            "Make it an event or a limit, and integrate the two sides separately."
        )

    @property
    def inputs(self) -> list[Tensor]:
        return [*self.starts, *self.parameters]

    @functools.cached_property
    def start(self) -> np.ndarray:
        return packed(numbers(list(self.starts)))

    @property
    def gradient_size(self) -> int:
        return sum(x.size * (1 + (x.dtype.kind == "c")) for x in self.inputs)

    @property
    def precision(self) -> float:
        """No tolerance below this can be met, since a gradient has its source's dtype."""
        return 10 * max(float(np.finfo(np.result_type(x.dtype, "f")).eps) for x in self.inputs)


def solution(problem: Problem, known: np.ndarray | None = None) -> Any:
    """The result as a recorded array, whose values may already be `known`."""
    if known is None:
        with recording_only(()), problem.closure.as_it_was():
            known = problem.values()
    rule = lambda gradients, *_: _gradients(problem, gradients[0])  # noqa: E731
    return with_rule(problem.name, problem.inputs, [known], rule)[0]


def _largest(arrays: Sequence[Any]) -> float:
    return float(abs(packed(numbers(list(arrays)))).max(initial=0))


def _gradients(problem: Problem, g: Any) -> list[Any]:
    scale, values = _largest([g]), np.zeros(problem.gradient_size)
    options = pass_options()  # The pass that differentiates this one may have others.
    with recording_only(()), problem.closure.as_it_was():
        if problem.flaw:
            raise FailedPreconditionError(
                f"{problem.name} cannot be differentiated: {problem.flaw}"
            )
        if scale:  # Forward mode gives zeros.
            values += scale * problem.adjoint(numbers(g) / scale) if np.isfinite(scale) else np.nan

    def rule(directions: list[Any], inputs: list[Any], _: Any, wanted: Mask) -> list[Any]:
        # Tolerances are set for a direction of size 1.
        scale, count, g = _largest(directions) or 1.0, len(problem.starts), inputs[-1]
        moves = [as_tensor(direction / scale) for direction in directions]
        extended = problem.along(moves[:count], moves[count:], options)
        of_g = scale * solution(extended)[..., g.shape[-1] :] if wanted[-1] else None
        if not any(wanted[:-1]):
            return [*[None] * len(moves), of_g]
        both = _gradients(extended, np.concatenate([np.zeros(g.shape), scale * g], axis=-1))
        return [*both[:count], *both[2 * count :][: len(problem.parameters)], of_g]

    outputs = list(unpacked(values, problem.inputs))
    return with_rule(f"the adjoint of {problem.name}", [*problem.inputs, g], outputs, rule)
