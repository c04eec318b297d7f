"""Describes what a function traces to, without running it."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autotape.errors import AutotapeError
from autotape.ir.graph import Graph
from autotape.ir.spec import Spec, make_spec
from autotape.ops.elementwise.casts import asarray
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.tensor_spec import TensorSpec
from autotape.transforms.tracing.open_trace import OpenTrace
from autotape.transforms.tracing.subgraph import Subgraph

# Unknown sizes are all set to each of these in turn; a result's size that varies is unknown.
# They have many divisors, for reshapes. The large ones are used if the small ones fail, or cost no
# more than those do.
_SIZES = (12, 24, 1, 5040, 10080, 1_441_440)
_SMALL_SIZES = 3
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


@dataclasses.dataclass(frozen=True)
class TracedProgram:
    """`output_specs` is the function's result, with a `TensorSpec` in place of each tensor."""

    output_specs: Any
    _text: str = dataclasses.field(repr=False)

    def as_text(self) -> str:
        """One line for each op, with `?` for an unknown size."""
        return self._text


def inspect_function(name: str, f: Callable[[list[Any]], Any], leaves: list[Any]) -> TracedProgram:
    unknown = any(isinstance(leaf, TensorSpec) and None in leaf.shape for leaf in leaves)
    traces: list[tuple[Subgraph, Any]] = []
    errors, costs = [], set[tuple[int, int]]()
    for attempt, size in enumerate(_SIZES if unknown else _SIZES[:1]):
        if attempt >= _SMALL_SIZES and len(costs) > 1:
            break
        try:
            traces.append(_traced(name, f, leaves, size))
            if size != 1 or not costs:  # Ops take shortcuts at size 1.
                costs.add(_cost(traces[-1][0]))
        except AutotapeError as error:
            errors.append(error)
        except Exception:  # The code may refuse a large size, which it was never meant for.
            if attempt < _SMALL_SIZES or len(traces) < 2:
                raise
    if len(traces) < 1 + unknown:
        if unknown:
            errors[0].add_note(
                f"Every unknown size was set to {_SIZES[0]}; it may need to be known."
            )
        raise errors[0]
    bodies = [body for body, _ in traces]
    results = zip(*([spec_of(y) for y in body.results] for body in bodies), strict=True)
    specs = [TensorSpec(_common_shape(versions), versions[0].dtype) for versions in results]
    supply = iter(specs)
    nest = jax.tree.map(lambda x: next(supply) if isinstance(x, Operand) else x, traces[0][1])
    return TracedProgram(nest, _text(name, bodies))


def _traced(
    name: str, f: Callable[[list[Any]], Any], leaves: list[Any], size: int
) -> tuple[Subgraph, Any]:
    trace = OpenTrace(f"the traced function {name}")
    returned = []

    def body(_: Any) -> list[Tensor]:
        returned.append(f(arguments))
        return [asarray(x) for x in jax.tree.leaves(returned) if isinstance(x, Operand)]

    def argument(leaf: Any) -> Any:
        if isinstance(leaf, TensorSpec):
            shape = tuple(size if n is None else n for n in leaf.shape)
            return trace.placeholder(make_spec(shape, leaf.dtype))
        return trace.parameter(leaf) if isinstance(leaf, Tensor) else leaf

    arguments = [argument(leaf) for leaf in leaves]
    parameters = [x for x in arguments if isinstance(x, Tensor)]
    return Subgraph("Function", trace, parameters, body), returned[0]


def _cost(body: Subgraph) -> tuple[int, int]:
    """It varies with the sizes if the code loops over them, or makes NumPy's arrays of them."""
    return len(body.events), sum(x.size for x in body.captures)


def _common_shape(versions: Sequence[Spec]) -> tuple[int | None, ...]:
    """A size of 1 may have been squeezed away, so versions of another rank do not count."""
    shapes = [spec.shape for spec in versions if spec.ndim == versions[0].ndim]
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))


def _text(name: str, bodies: Sequence[Subgraph]) -> str:
    graph = bodies[0].graph
    alike = [body for body in bodies if _outline(body.graph) == _outline(graph)]

    def label(slot: int) -> str:
        return f"%{slot}" if slot >= 0 else f"in{~slot}"

    def typed(slot: int) -> str:
        specs = [b.graph.result_spec(slot) if slot >= 0 else b.call.inputs[~slot] for b in alike]
        sizes = ", ".join("?" if n is None else str(n) for n in _common_shape(specs))
        return f"{label(slot)}: {specs[0].dtype.name}[{sizes}]"

    used = sorted({*graph.input_specs(), *(~slot for slot in graph.outputs if slot < 0)})
    lines = [f"{name}({', '.join(typed(~number) for number in used)}):"]
    for at, step in enumerate(graph.steps):
        if step is not None:
            call, *operands = step
            results = ", ".join(map(typed, range(at, at + len(call.outputs))))
            attrs = (f"{key}={_shown(value)}" for key, value in call.attrs.items())
            arguments = ", ".join(itertools.chain(map(label, operands), attrs))
            lines.append(f"  {results} = {call.op.name}({arguments})")
    return "\n".join([*lines, f"  return {', '.join(map(label, graph.outputs))}"])


def _shown(value: Any) -> str:
    """A static attribute, in words that are the same on every run."""
    if type(value).__repr__ is object.__repr__:
        return f"<{type(value).__name__}>"
    return str(value) if isinstance(value, np.dtype) else _ADDRESS.sub("", repr(value))


def _outline(graph: Graph) -> list[Any]:
    return [step and (step[0].op.name, *step[1:]) for step in graph.steps]
