"""A line search's `value_fn`, traced on each step, since it may now read other data."""

import dataclasses
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.ir.attributes import freeze, freeze_any
from autotape.ir.weak_types import typed_as
from autotape.models.functional_call import replacing
from autotape.runtime.convert import DATA_TYPES
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.module import is_module
from autotape.runtime.state import in_kernel, unobserved
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.user_op import ClosureWatcher
from autotape.runtime.variable import Variable
from autotape.support.jax_trace import ClosedJaxpr, Literal, trace_now
from autotape.transforms.functional import value_and_grad
from autotape.transforms.tracing.open_trace import OpenTrace
from autotape.transforms.tracing.subgraph import Subgraph


@dataclasses.dataclass(frozen=True)
class _Code:
    """Traces of the same structure are equal, so that new data compiles nothing."""

    key: Hashable
    # From the parameters and then the data, to the value and then the parameters' gradients
    run: Callable[..., Sequence[Any]] = dataclasses.field(compare=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """A JAX function of the parameters. As a nest, its leaves are all else that it reads."""

    data: list[Any]
    code: _Code = dataclasses.field(metadata={"static": True})
    keywords: tuple[str, ...] = dataclasses.field(default=(), metadata={"static": True})
    # By number, the values of the frozen parameters, which stay wherever the search goes
    frozen: dict[int, Any] = dataclasses.field(default_factory=dict)

    @property
    def __signature__(self) -> inspect.Signature:
        """optax refuses an extra argument that `value_fn` does not name."""
        kind = inspect.Parameter.KEYWORD_ONLY
        return inspect.Signature([inspect.Parameter(name, kind) for name in self.keywords])

    def __call__(self, parameters: Any, /, **already_bound: Any) -> Any:
        @jax.custom_jvp
        def value(*arrays: Any) -> Any:
            return self.code.run(*arrays)[0]

        @value.defjvp
        def along(arrays: Any, tangents: Any) -> Any:
            result, *gradients = self.code.run(*arrays)
            terms = [jnp.vdot(g, t).real for g, t in zip(gradients, tangents, strict=False)]
            return result, jnp.asarray(sum(terms), result.dtype)

        leaves = [self.frozen.get(i, x) for i, x in enumerate(jax.tree.leaves(parameters))]
        return value(*leaves, *self.data)


def traced_objective(
    value_fn: Callable[..., Any],
    values: Any,
    extra: dict[str, Any],
    updated: Sequence[Variable],
    modules: Any,
) -> Objective:
    """`value_fn` is written in autotape's ops or in JAX's, and gets what it names of `extra`.

    `modules` is the nest for which `values` stands, if that has Modules.
    """
    _, *names = inspect.signature(value_fn).parameters or [None]
    keywords = {k: extra[k] for k in names if k in extra and k not in ("value", "grad", "value_fn")}
    if modules is not None:
        body = _in_autotape(_on_modules(value_fn, modules, updated), values, keywords)
    else:
        try:
            body = _in_autotape(value_fn, values, keywords)
        except Exception:  # JAX refuses a tensor in many ways. If this fails too, both errors show.
            return _in_jax(value_fn, values, keywords)
    for use in body.uses:
        if any(use.variable is variable for variable in updated):
            raise InvalidArgumentError(
                f"value_fn reads {use.variable._label()}, which stays as it is during the line "
                "search. Compute the loss from value_fn's first argument."
            )
    call, body.updates = body.call, None  # Its assignments are dropped.
    code = _Code(call, lambda *arrays: call.emit(*map(typed_as, call.inputs, arrays)))
    return Objective([x._alias() for x in body.implicit_inputs(())], code, tuple(keywords))


def _on_modules(
    value_fn: Callable[..., Any], modules: Any, variables: Sequence[Variable]
) -> Callable[..., Any]:
    """A function of the Variables' values, which gives `value_fn` the Modules themselves."""

    def of_values(values: Any, /, **keywords: Any) -> Any:
        given = jax.tree.map(lambda x, value: x if is_module(x) else value, modules, values)
        with replacing(zip(variables, jax.tree.leaves(values), strict=True)):
            return value_fn(given, **keywords)

    return of_values


def _in_autotape(value_fn: Callable[..., Any], values: Any, keywords: dict[str, Any]) -> Subgraph:
    trace = OpenTrace("a line search's value_fn")
    parameters = jax.tree.map(trace.parameter, values)

    def body(_: Any) -> list[Tensor]:
        return jax.tree.leaves(value_and_grad(value_fn)(parameters, **keywords))

    with unobserved():  # A search tries points where the loss is not finite, and steps back.
        return Subgraph("Objective", trace, jax.tree.leaves(parameters), body)


def _in_jax(value_fn: Callable[..., Any], values: Any, keywords: dict[str, Any]) -> Objective:
    leaves, structure = jax.tree.flatten((values, keywords))
    given = {i: to_tensor(x) for i, x in enumerate(leaves) if isinstance(x, (Operand, *DATA_TYPES))}

    def flat(*arrays: Any) -> list[Any]:
        traced = dict(zip(given, arrays, strict=True))
        arguments = [traced.get(i, x) for i, x in enumerate(leaves)]
        parameters, kwargs = jax.tree.unflatten(structure, arguments)
        with in_kernel(ClosureWatcher(lambda _: None)):
            value, gradients = jax.value_and_grad(value_fn)(parameters, **kwargs)
        return [value, *map(jnp.conj, jax.tree.leaves(gradients))]

    closed, _ = trace_now(flat, *(spec_of(x).abstract() for x in given.values()))
    jaxpr, count = closed.jaxpr, len(given)
    code = _Code(
        (str(jaxpr), *_constants(jaxpr)),
        lambda *arrays: jax.core.eval_jaxpr(jaxpr, arrays[count:], *arrays[:count]),
    )
    data = [x._alias() for x in given.values()][len(jax.tree.leaves(values)) :]
    return Objective([*data, *map(jnp.asarray, closed.consts)], code, tuple(keywords))


def _constants(jaxpr: Any) -> Iterator[Hashable]:
    """What a jaxpr's text abridges or leaves out."""
    for equation in jaxpr.eqns:
        yield from (freeze(np.asarray(x.val)) for x in equation.invars if isinstance(x, Literal))
        for inner in jax.tree.leaves(equation.params):
            if isinstance(inner, ClosedJaxpr):
                yield from map(freeze_any, inner.consts)
            if hasattr(inner, "eqns"):
                yield from _constants(inner)
