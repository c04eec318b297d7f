"""Runs an op that has no NumPy form, such as a user's, by interpreting the jaxpr of its kernel."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autotape import core
from autotape.backends import costs
from autotape.backends.failure import Failure
from autotape.backends.interpreter.control_flow import CONTROL_FLOW, Allowance
from autotape.backends.interpreter.fusion import Node, Value, fused
from autotape.backends.interpreter.primitives import (
    Unsupported,
    elementwise_action,
    elementwise_function,
    numpy_dtype,
    numpy_function,
    saving_on,
    transposed_product,
)
from autotape.ir.call import Call
from autotape.ir.forms.rules import Shape, broadcast_shape
from autotape.ir.settings import Settings
from autotape.ir.spec import Spec, make_spec
from autotape.support.jax_trace import Literal

# Primitives that only call another jaxpr, with the parameter that holds it
CALLS = {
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
_PER_COMPILED_EQUATION = 4_000.0  # In microseconds, as in `costs.py`


def translated(call: Call) -> tuple[Callable[..., Any], float] | None:
    """A NumPy function with its saving; None if a primitive has no NumPy version."""
    if call.jaxpr is None and call.op.form.numpy is None or call.op.run_on_host:
        return None  # A loop, a branch or a check, whose kernel only JAX can run
    jaxpr = call.jaxpr
    if jaxpr is None or any(spec.axes for spec in call.inputs):
        jaxpr = jax.make_jaxpr(call.emit)(*map(_stored, call.inputs))
    allowance = Allowance()
    allowance.left = costs.COMPILING_A_KERNEL
    try:
        code = _Code(jaxpr, call.settings, allowance)
    except Unsupported:
        return None
    spent = max(0, code.saving) if code.has_control_flow else 0
    if spent > allowance.left:
        return None
    dtypes, multiple = [aval.dtype for aval in jaxpr.in_avals], call.multiple

    def function(*arguments: Any) -> Any:
        allowance.spend(spent)
        results = code.run(list(map(np.asarray, arguments, dtypes)))
        return results if multiple else results[0]

    return function, code.saving - spent


def _stored(spec: Spec) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(spec.stored_shape, spec.dtype, weak_type=spec.weak)


class _Code:
    """A jaxpr as a template of the core's."""

    def __init__(self, closed: Any, settings: Settings, allowance: Allowance) -> None:
        inputs = list(map(_new_value, closed.in_avals))
        listing = _Listing(settings, allowance)
        outputs = list(map(listing.in_full, listing.splice(closed, list(map(_whole, inputs)))))
        self._count, outputs = len(outputs), outputs + listing.checks
        graph, self._constants, self.saving = fused(listing.nodes, inputs, outputs, settings)
        self.has_control_flow = listing.has_control_flow
        count = len(inputs) + len(self._constants)
        self._template = core.Template(graph.steps, graph.outputs, count)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        results = self._template.run([*arguments, *self._constants])
        if Failure in map(type, results):
            raise next(x.cause for x in results if type(x) is Failure)
        if any(map(np.any, results[self._count :])):
            raise Unsupported  # The compiled kernel knows what a failed check means.
        return results[: self._count]


class _Spread(NamedTuple):
    """A value that stands for its broadcast to `shape`, which elementwise primitives never need."""

    value: Value
    shape: Shape


def _new_value(aval: Any) -> Value:
    dtype = numpy_dtype(aval)  # First, since a token has no shape either
    return Value(make_spec(aval.shape, dtype))


def _whole(value: Value) -> _Spread:
    return _Spread(value, value.spec.shape)


def _constant(given: Any, aval: Any) -> Value:
    dtype = numpy_dtype(aval)
    if isinstance(given, jax.core.Tracer):
        raise Unsupported
    array = np.asarray(given, dtype) if dtype == aval.dtype else np.zeros(aval.shape, dtype)
    return Value(make_spec(array.shape, dtype), array)


def _expanded(equation: Any) -> Any:
    """The jaxpr of a primitive that JAX defines by others, as it does `frexp` from 0.12 on."""
    avals = [x.aval for x in (*equation.invars, *equation.outvars)]
    types = [(numpy_dtype(aval), aval.shape) for aval in avals]
    bound = jax.jit(lambda *xs: equation.primitive.bind(*xs, **equation.params))
    closed = bound.trace(*avals[: len(equation.invars)]).lojax.jaxpr
    if [(x.dtype, x.shape) for x in (*closed.in_avals, *closed.out_avals)] != types:
        raise Unsupported  # It was first traced under other settings.
    return closed


class _Listing:
    """The primitives of a jaxpr, with its inner calls spliced in."""

    def __init__(self, settings: Settings, allowance: Allowance) -> None:
        self._settings, self._allowance = settings, allowance
        self._broadcasts: dict[_Spread, Value] = {}
        self._products: dict[Value, tuple[int, Any]] = {}  # The place of its node, and its equation
        self.nodes: list[Node] = []
        self.checks: list[Value] = []  # Each is true where a check has failed.
        self.has_control_flow = False

    def splice(self, closed: Any, arguments: Sequence[_Spread]) -> list[_Spread]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, given in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            known[variable] = _whole(_constant(given, variable.aval))

        def read(x: Any) -> _Spread:
            return _whole(_constant(x.val, x.aval)) if isinstance(x, Literal) else known[x]

        for equation in jaxpr.eqns:
            results = self._results(equation, list(map(read, equation.invars)))
            known.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _results(self, equation: Any, operands: list[_Spread]) -> list[_Spread]:
        name = equation.primitive.name
        if name in CALLS:
            return self.splice(equation.params[CALLS[name]], operands)
        if name == "call_hi_primitive":
            return self.splice(_expanded(equation), operands)
        if name == "custom_linear_solve":  # Its other jaxprs, and their constants, are for rules.
            counts = equation.params["const_lengths"]
            start = counts.matvec + counts.vecmat
            used = operands[start : start + counts.solve] + operands[sum(counts) :]
            return self.splice(equation.params["jaxprs"].solve, used)
        if name in _IDENTITIES:
            return operands
        if name == "check" and equation.params["debug"]:
            self.checks += [x.value for x in operands if x.value.spec.dtype == bool]
            return []
        self._allowance.left += _PER_COMPILED_EQUATION
        if name == "broadcast_in_dim":
            return [self._broadcast(equation, operands[0].value)]
        if action := elementwise_action(equation):
            value = self._elementwise(action, [x.value for x in operands], equation)
            return [_Spread(value, equation.outvars[0].aval.shape)]
        results = [_new_value(y.aval) for y in equation.outvars]
        if name in CONTROL_FLOW:
            function, saving = CONTROL_FLOW[name](equation, self._inner, self._allowance)
            self.has_control_flow = True
        else:
            function, saving = numpy_function(equation), saving_on(equation)
        values = list(map(self.in_full, operands))
        if name == "dot_general":
            self._products[results[0]] = len(self.nodes), equation
        elif name == "transpose" and values[0] in self._products:
            self._lay_out_product(values[0], equation.params["permutation"])
        self.nodes.append(
            Node(function, values, results, saving, equation.primitive.multiple_results)
        )
        return list(map(_whole, results))

    def _lay_out_product(self, value: Value, permutation: Sequence[int]) -> None:
        """`vmap` makes `(w @ x.T).T` of `w @ x`. Later steps are slow on a transposed result."""
        at, product = self._products.pop(value)
        if function := transposed_product(product, permutation):
            self.nodes[at] = self.nodes[at]._replace(action=function)

    def _inner(self, closed: Any) -> _Code:
        return _Code(closed, self._settings, self._allowance)

    def _elementwise(self, action: tuple, operands: list[Value], equation: Any) -> Value:
        dtype = equation.outvars[0].aval.dtype
        if action[0] == "convert_element_type" and operands[0].spec.dtype == dtype:
            return operands[0]
        if all([x.is_number for x in operands]):
            with np.errstate(all="ignore"):
                number = elementwise_function(*action)(*[x.constant for x in operands])
            return _constant(number, equation.outvars[0].aval)
        result = Value(make_spec(broadcast_shape(*[x.spec.shape for x in operands]), dtype))
        self.nodes.append(Node(action, operands, [result], saving_on(equation)))
        return result

    def _broadcast(self, equation: Any, x: Value) -> _Spread:
        shape, axes = equation.outvars[0].aval.shape, equation.params["broadcast_dimensions"]
        if list(axes) != sorted(axes):
            raise Unsupported
        if x.spec.ndim not in (0, len(shape)):
            sizes = dict(zip(axes, x.spec.shape, strict=True))
            aligned = tuple([sizes.get(axis, 1) for axis in range(len(shape))])
            x = self._moved(operator.methodcaller("reshape", aligned), x, aligned)
        return _Spread(x, shape)

    def in_full(self, spread: _Spread) -> Value:
        x, shape = spread
        if x.spec.shape == shape:
            return x
        if spread not in self._broadcasts:
            dtype = x.spec.dtype
            self._broadcasts[spread] = self._moved(lambda x: np.full(shape, x, dtype), x, shape)
        return self._broadcasts[spread]

    def _moved(self, function: Callable[..., Any], x: Value, shape: Shape) -> Value:
        result = Value(make_spec(shape, x.spec.dtype))
        self.nodes.append(Node(function, [x], [result], 0.0))
        return result
