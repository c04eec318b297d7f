"""Runs an op that has no NumPy form, such as a user's, by interpreting the jaxpr of its kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autotape.backends import costs
from autotape.backends.interpreter.primitives import Unsupported, numpy_function
from autotape.ir.call import Call
from autotape.ir.spec import Spec
from autotape.support.jax_trace import Literal

# Primitives that only call another jaxpr, with the parameter that holds it
_CALLS = {
    "jit": "jaxpr",
    "pjit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat": "jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
}
_IDENTITIES = frozenset({"optimization_barrier", "autotape_fence", "copy", "stop_gradient", "name"})


def translated(call: Call) -> tuple[Callable[..., Any], float] | None:
    """A NumPy function with its saving; None if a primitive has no NumPy version."""
    if call.jaxpr is None and call.op.form.numpy is None or call.op.run_on_host:
        return None  # A loop, a branch or a check, whose kernel only JAX can run
    jaxpr = call.jaxpr
    if jaxpr is None or any(spec.axes for spec in call.inputs):
        jaxpr = jax.make_jaxpr(call.emit)(*map(_stored, call.inputs))
    try:
        code = _Code(jaxpr, call.multiple)
    except Unsupported:
        return None
    return code.run, code.saving


def _stored(spec: Spec) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(spec.stored_shape, spec.dtype, weak_type=spec.weak)


class _Code:
    """A jaxpr with its inner calls spliced in. Each value has a position in one list."""

    def __init__(self, closed: Any, multiple: bool) -> None:
        self._multiple = multiple
        self._dtypes = [aval.dtype for aval in closed.in_avals]
        self._start: list[Any] = [None] * len(self._dtypes)
        self._steps: list[tuple[Callable[..., Any], list[int], int, list[int]]] = []
        self.saving = 0.0
        self._outputs = self._splice(closed, range(len(self._dtypes)))
        needed = set(self._outputs)
        for _, operands, _, last_uses in reversed(self._steps):
            last_uses += set(operands) - needed
            needed.update(operands)

    def _new_position(self, value: Any = None) -> int:
        self._start.append(value)
        return len(self._start) - 1

    def _constant(self, value: Any, aval: Any) -> int:
        if not isinstance(aval.dtype, np.dtype) or isinstance(value, jax.core.Tracer):
            raise Unsupported
        return self._new_position(np.asarray(value, aval.dtype))

    def _splice(self, closed: Any, arguments: Sequence[int]) -> list[int]:
        jaxpr = getattr(closed, "jaxpr", closed)
        positions = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            positions[variable] = self._constant(value, variable.aval)

        def position_of(x: Any) -> int:
            return self._constant(x.val, x.aval) if isinstance(x, Literal) else positions[x]

        for equation in jaxpr.eqns:
            name, results = equation.primitive.name, list(map(position_of, equation.invars))
            if name in _CALLS:
                results = self._splice(equation.params[_CALLS[name]], results)
            elif name not in _IDENTITIES:
                function, operands, results = (
                    numpy_function(equation),
                    results,
                    [self._new_position()],
                )
                self._steps.append((function, operands, results[0], []))
                self.saving += costs.of_primitive(equation)
            positions.update(zip(equation.outvars, results, strict=True))
        return list(map(position_of, jaxpr.outvars))

    def run(self, *arguments: Any) -> Any:
        values = self._start.copy()
        values[: len(arguments)] = map(np.asarray, arguments, self._dtypes)
        for function, operands, result, last_uses in self._steps:
            values[result] = function(*[values[position] for position in operands])
            for position in last_uses:
                values[position] = None
        results = [values[position] for position in self._outputs]
        return results if self._multiple else results[0]
