"""The body of a loop, whose carried values must come out as they went in."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from autotape.gradients.core_ops import cast
from autotape.ir.spec import Spec
from autotape.ops.elementwise.casts import asarray
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of
from autotape.runtime.variable import Variable
from autotape.transforms.control_flow.common import check_alike, gives_way, strong, with_axes
from autotape.transforms.tracing.open_trace import OpenTrace
from autotape.transforms.tracing.subgraph import Subgraph

# (carried values, this step's inputs) -> (new carried values, this step's outputs)
Step = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


class Carry:
    """A nest of carried values. A Python number in it takes the dtype that the body gives it.

    With `may_narrow` the 64-bit values are NumPy's own. They do so too, and one that the body
    gives in place of a narrower tensor is narrowed.
    """

    structure: Any

    def __init__(self, name: str, initial: Any, may_narrow: bool) -> None:
        self._name, self._may_narrow = name, may_narrow
        tensors, self.structure = _flatten_weakly(initial)
        self._weak = [spec_of(x).weak or (may_narrow and spec_of(x).needs_x64) for x in tensors]
        self.has_weak_values = any(self._weak)
        self.initial = [strong(x) for x in tensors]

    def checked(self, old: Sequence[Tensor], returned: Any) -> list[Tensor]:
        new, structure = _flatten_weakly(returned)
        expected = list(old)
        if self.structure == structure:
            for i, (before, after) in enumerate(zip(old, new, strict=True)):
                if spec_of(after).weak and _absorbs(before, after):
                    new[i] = cast(after, before.dtype)
                elif self._weak[i] and before.dtype != after.dtype and _absorbs(after, before):
                    expected[i] = cast(before, after.dtype)
                elif self._may_narrow and gives_way(after, before):
                    new[i] = cast(after, before.dtype)
        subject = f"The values that {self._name} carries in and out of its body"
        check_alike(subject, (expected, self.structure), (new, structure))
        return [strong(x) for x in new]


def _flatten_weakly(nest: Any) -> tuple[list[Tensor], Any]:
    """A nest's leaves as tensors, with Python numbers weakly typed, and its structure."""
    leaves, structure = jax.tree.flatten(nest)
    return [x.read() if isinstance(x, Variable) else to_tensor(x) for x in leaves], structure


def _absorbs(typed: Tensor, weak: Tensor) -> bool:
    return jnp.result_type(typed.dtype, weak.dtype.type(0).item()) == typed.dtype


class LoopBody:
    """A traced step. `carried` maps each carried input's position to its output's.

    The subgraph's parameters are the carried values, then the step's inputs. A Variable that the
    step assigns is carried too.
    """

    def __init__(self, name: str, step: Step, initial: list[Tensor], xs: Sequence[Spec]) -> None:
        while True:
            self.subgraph = _traced(name, step, [spec_of(x) for x in initial], xs)
            # A carried value may gain a hidden axis, a device or its final dtype in the body.
            fitted = list(map(_like, initial, self.subgraph.results))
            if all(new is old for new, old in zip(fitted, initial, strict=True)):
                break
            initial = fitted
        self.initial = initial
        body = self.subgraph
        if body.updates is not None:
            body.updates.will_repeat(body.results[: len(initial)])
        first_value = len(body.inputs) - len(body.uses)
        self.carried = {i: i for i in range(len(initial))} | {
            first_value + body.uses.index(use): len(body.results) + number
            for number, use in enumerate(body.assigned)
        }


def _traced(name: str, step: Step, carry: Sequence[Spec], xs: Sequence[Spec]) -> Subgraph:
    trace = OpenTrace(f"the body of {name}")
    old, inputs = [*map(trace.placeholder, carry)], [*map(trace.placeholder, xs)]

    def body(_: Any) -> list[Tensor]:
        new, outputs = step(old, inputs)
        new = [with_axes(strong(x), spec.axes) for x, spec in zip(new, carry, strict=True)]
        return [*new, *map(strong, outputs)]

    return Subgraph("LoopBody", trace, [*old, *inputs], body)


def _like(x: Tensor, model: Tensor) -> Tensor:
    x = x if x.dtype == model.dtype else cast(x, model.dtype)
    return with_axes(asarray(x, device=spec_of(model).device), spec_of(model).axes)
