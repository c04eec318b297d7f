"""The built-in rules: pure functions whose parameter names say what they need.

The first parameter is the output's gradient (a tuple, if there are several outputs). Each other
parameter is one of:

- the name of one of the kernel's inputs, or `out`: that value is saved for the backward pass;
- such a name followed by `_spec`: its shape and dtype, with nothing saved;
- the name of an attribute;
- `wanted`: for each input, whether its gradient is needed.

A name that stands for several tensors (`*parts`, or `out` of several outputs) gives a tuple.
Knowing this much without running a rule lets a tape save only what is needed, and replay a traced
rule from a cache.
"""

import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autotape.gradients.registry import ForwardOperation, GradientFunction
from autotape.ir.caches import memoized
from autotape.ir.op import Attrs, Op
from autotape.ir.spec import Spec
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of

Formula = Callable[..., Any]


class Patch(NamedTuple):
    """A gradient that is zero outside a region, so it is added in place instead of being built."""

    add_to: Callable[[Tensor], Tensor]
    zeros: Callable[[], Tensor]
    rows: tuple[Tensor, Tensor] | None = (
        None  # If the region is whole rows: their indices and values
    )

    def dense(self) -> Tensor:
        return self.add_to(self.zeros())


# Where a formula's argument is: among the saved values followed by the specs of the inputs and the
# outputs, at one position or at several, or else in the attribute of this name. None is `wanted`.
Parameter = int | tuple[int, ...] | str | None


class BoundRule(NamedTuple):
    saves: tuple[int, ...]  # Positions among the inputs followed by the outputs
    # (saved, g, wanted, the specs of the inputs and the outputs, attributes) -> gradients
    run: Callable[[Sequence[Tensor], Any, Sequence[bool], Sequence[Spec], Attrs], Sequence[Any]]
    # Each formula with its input's position, or -1 if it is joint, and its parameters. None if
    # `run` does more than call them.
    formulas: tuple[tuple[int, Formula, tuple[Parameter, ...]], ...] | None


class Rule:
    """A gradient-function factory made of one formula per input, or of one `joint` formula.

    `conjugate` wraps a formula as conj(formula(conj(g))) on complex values, so that a holomorphic
    op's rule is written as for reals.
    """

    def __init__(
        self,
        op: Op,
        partials: Sequence[Formula | None],
        joint: Formula | None,
        conjugate: Callable[[Tensor], Tensor] | None,
    ) -> None:
        self.op = op
        self._partials = partials
        self._joint = joint
        self._conjugate = conjugate
        code = getattr(inspect.unwrap(op.kernel), "__code__", None)
        self.declared_at = code and f"{code.co_filename}:{code.co_firstlineno}"

    def __call__(self, op: ForwardOperation) -> GradientFunction:
        tensors = [to_tensor(x) for x in (*op.inputs, *op.outputs)]
        specs = [spec_of(x) for x in tensors]
        count, multiple = len(op.inputs), len(op.outputs) > 1
        wanted = [i not in op.skip_input_indices and specs[i].inexact for i in range(count)]
        attrs = self.op.default_attrs | dict(op.attrs)
        bound = self.bind(specs, multiple, tuple(wanted))
        saved = [tensors[position] for position in bound.saves]

        def gradient_function(*gradients: Any) -> tuple:
            given = tuple(g if g is None else to_tensor(g) for g in gradients)
            results = bound.run(saved, given if multiple else given[0], wanted, specs, attrs)
            return tuple(r.dense() if type(r) is Patch else r for r in results)

        return gradient_function

    def ignores(self, position: int) -> bool:
        """Whether it has no formula for that input."""
        return self._joint is None and not any(self._partials[position : position + 1])

    def bind(self, specs: Sequence[Spec], multiple: bool, wanted: tuple[bool, ...]) -> BoundRule:
        """The rule for one call; `specs` are the inputs' followed by the outputs'."""
        return _bound(self, len(specs), multiple, any(map(_is_complex, specs)), wanted)

    def _bind(self, total: int, multiple: bool, is_complex: bool, wanted: Sequence[bool]) -> Any:
        positions = self._positions(len(wanted), total, multiple)
        chosen = [(i, f) for i, f in enumerate(self._partials[: len(wanted)]) if f and wanted[i]]
        chosen = [(-1, self._joint)] if self._joint else chosen
        names = [f.__code__.co_varnames[1 : f.__code__.co_argcount] for _, f in chosen]
        saves: list[int] = []
        for name in itertools.chain(*names):
            where = positions.get(name, ())
            saves += [where] if isinstance(where, int) else where
        saves = list(dict.fromkeys(saves))
        saved_at = {position: index for index, position in enumerate(saves)}

        def parameter(name: str) -> Parameter:
            where = positions.get(name, positions.get(name.removesuffix("_spec")))
            if where is None:
                return None if name == "wanted" else name
            place = saved_at.__getitem__ if name in positions else len(saves).__add__
            return place(where) if isinstance(where, int) else tuple(map(place, where))

        formulas = tuple(
            (position, formula, tuple(map(parameter, own)))
            for (position, formula), own in zip(chosen, names, strict=True)
        )
        conjugate = self._conjugate if is_complex else None

        def run(
            saved: Sequence[Tensor], g: Any, wanted: Sequence[bool], specs: Any, attrs: Attrs
        ) -> Any:
            known: Any = (*saved, *specs)
            if conjugate:
                g = tuple(_apply(conjugate, g)) if multiple else conjugate(g)
            results: Any = [None] * len(wanted)
            for position, formula, parameters in formulas:
                if position < 0:
                    results = formula(g, *_arguments(parameters, known, attrs, wanted))
                elif wanted[position]:
                    results[position] = formula(g, *_arguments(parameters, known, attrs, wanted))
            return _apply(conjugate, results) if conjugate else results

        return BoundRule(tuple(saves), run, None if conjugate or multiple else formulas)

    def _positions(self, inputs: int, total: int, multiple: bool) -> dict[str, int | range]:
        positions: dict[str, int | range] = {"out": range(inputs, total) if multiple else inputs}
        for index, parameter in enumerate(self.op.parameters):
            if parameter.kind is parameter.VAR_POSITIONAL:
                positions[parameter.name] = range(index, inputs)
            elif parameter.kind is not parameter.KEYWORD_ONLY:
                positions[parameter.name] = index
        return positions


_is_complex = operator.attrgetter("is_complex")
_bound = memoized("bound rules", 4096)(Rule._bind)  # Shapes play no part, so new ones cost nothing.


def _arguments(
    parameters: Sequence[Parameter], known: Sequence[Any], attrs: Attrs, wanted: Sequence[bool]
) -> list[Any]:
    arguments = []
    for where in parameters:
        if isinstance(where, int):
            arguments.append(known[where])
        elif isinstance(where, tuple):
            arguments.append(tuple([known[at] for at in where]))
        else:
            arguments.append(wanted if where is None else attrs[where])
    return arguments


def _apply(function: Callable[[Tensor], Tensor], gradients: Sequence[Any]) -> list[Any]:
    dense = (g.dense() if type(g) is Patch else g for g in gradients)
    return [g if g is None else function(g) for g in dense]
