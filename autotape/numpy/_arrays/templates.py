"""Traces a mirrored function, so that the compiled core can repeat its ops without its Python."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape import core
from autotape.ir.graph import Graph
from autotape.ir.spec import Spec
from autotape.numpy._arrays.array import Array, of_tensor, scalar, unproxied
from autotape.numpy._arrays.functions import traceable_version
from autotape.numpy._arrays.ufuncs import ufunc_for
from autotape.runtime.trace import ClosedTrace, NeedsValues

_MAX_CONSTANT_BYTES = 2**14  # A template keeps its constants alive.
# Their ops depend on ranks, and on which sizes are 1 or equal, so one template serves many sizes.
# Others may not: `roll(x, 3)` is a copy only if `x` has 3 elements.
_IGNORE_SIZES = frozenset({
    np.all, np.amax, np.amin, np.any, np.clip, np.concatenate, np.dot, np.hstack, np.inner,
    np.linalg.det, np.linalg.inv, np.linalg.norm, np.matmul, np.max, np.mean, np.min, np.outer,
    np.stack, np.sum, np.vstack, np.where,
})  # fmt: skip


class _ValueFreeTrace(ClosedTrace):
    """Versions skip their checks where values cannot be read, and a template must skip none."""

    is_template = True  # It serves operands in any memory order, so the core orders its results.

    @property
    def readable(self) -> bool:  # type: ignore[override]
        raise NeedsValues

    def note_host_lookup(self) -> None:
        raise NeedsValues


def trace_function(
    real: Any, specs: Sequence[Spec], args: tuple, kwargs: dict[str, Any], is_operator: bool
) -> tuple | None:
    """The fields of the core's `TracedFunction`, or None if the function must run every time.

    `specs` are those of the arrays and float scalars among the arguments, in order.
    """
    function = _function(real, is_operator)
    if function is None:
        return None
    trace = _ValueFreeTrace()
    try:
        with trace.active():
            placeholders = iter([trace.placeholder(spec) for spec in specs])
            inputs: list[Array] = []
            args = _with_inputs(args, placeholders, inputs)
            kwargs = {name: _with_inputs(x, placeholders, inputs) for name, x in kwargs.items()}
            result = getattr(function, "unchecked", function)(*args, **kwargs)
            results = list(result) if isinstance(result, tuple) else [result]
            if not _are_new(results, inputs):
                return None
            graph = trace.graph([y._read_as_operand() for y in results]).pruned()
    except (NeedsValues, NotImplementedError, TypeError, ValueError, IndexError):
        return None  # If the arguments are at fault, the general function says so.
    if not _can_be_repeated(graph):
        return None
    return (
        core.Template(graph.steps, graph.outputs, trace.input_count),
        tuple(trace.integers),
        tuple(type(y) is scalar for y in results),
        getattr(type(result), "_make", tuple) if isinstance(result, tuple) else None,
        hasattr(function, "unchecked"),
        isinstance(real, np.ufunc) and real.signature is None or real in _IGNORE_SIZES,
    )


def _function(real: Any, is_operator: bool) -> Callable[..., Any] | None:
    if not isinstance(real, np.ufunc):
        return traceable_version(real)
    return ufunc_for(real).operate if is_operator else ufunc_for(real)


def _with_inputs(x: Any, placeholders: Any, inputs: list[Array]) -> Any:
    x = unproxied(x)
    if isinstance(x, Array | np.ndarray | np.inexact | np.bool_):
        inputs.append(of_tensor(next(placeholders), isinstance(x, scalar | np.generic)))
        return inputs[-1]
    if isinstance(x, list | tuple):
        return type(x)(_with_inputs(item, placeholders, inputs) for item in x)
    return x


def _are_new(results: Sequence[Any], inputs: Sequence[Array]) -> bool:
    """Whether they are whole arrays that share nothing, and no input was written to."""
    if not all(isinstance(y, Array) and y._view is None for y in results):
        return False
    storages = [x._storage for x in itertools.chain(results, inputs)]
    if len(set(map(id, storages))) < len(storages) or any(
        y._storage.tensor is None for y in results
    ):
        return False
    return not any(x._storage.was_written for x in inputs)


def _can_be_repeated(graph: Graph) -> bool:
    if min(graph.outputs, default=-1) < 0 or len(set(graph.outputs)) < len(graph.outputs):
        return False
    for call in graph.calls():
        if not call.is_loggable or call.is_placed:
            return False
        if call.op.name == "Constant" and call.outputs[0].nbytes > _MAX_CONSTANT_BYTES:
            return False
        if call.op.name == "Cast" and call.inputs[0].is_complex > call.outputs[0].is_complex:
            return False  # It warns each time.
    return True
