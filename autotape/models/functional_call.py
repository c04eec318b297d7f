"""Calls a Module on other values than those of its Variables."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.models.contents import Contents
from autotape.ops.elementwise.casts import asarray, identity
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.module import is_module
from autotape.runtime.replacement import Replacement
from autotape.runtime.tensor import Tensor, spec_of
from autotape.runtime.variable import Variable, read_as
from autotape.support.contexts import Context


def functional_call(module: Any, values: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    """`module(*args, **kwargs)`, with some of its Variables replaced by tensors.

    Gradients reach those tensors. The Variables keep their values, which other threads go on
    reading. Assigning one that is replaced raises.

    Args:
        module: A `Module`, or a bound method of one.
        values: By the paths of `module.variables()`, values of the Variables' shapes.
        *args, **kwargs: The arguments of the call.

    >>> class Scale(at.Module):
    ...     def __init__(self):
    ...         self.w = at.Variable(1.0)
    ...     def __call__(self, x):
    ...         return self.w * x
    >>> scale = Scale()
    >>> at.grad(lambda w: at.functional_call(scale, {"w": w}, 3.0) ** 2)(2.0).item()
    36.0
    """
    owner = module if is_module(module) else getattr(module, "__self__", None)
    if not is_module(owner) or not callable(module):
        raise InvalidArgumentError(
            f"functional_call needs a Module that can be called, or a method of one, but got a "
            f"{type(module).__name__}. Derive its class from at.Module, and define __call__."
        )
    if not isinstance(values, Mapping):
        raise InvalidArgumentError(
            f"functional_call needs a dict from paths to values, like module.variables(), but got "
            f"a {type(values).__name__}."
        )
    with replacing(_by_variable(owner, values)):
        return module(*args, **kwargs)


def replacing(values: Iterable[tuple[Variable, Tensor]]) -> Context:
    """A context in which this thread reads these tensors in place of the Variables."""
    return read_as([(variable, Replacement(variable, x, identity)) for variable, x in values])


def _by_variable(module: Any, values: Mapping[str, Any]) -> list[tuple[Variable, Tensor]]:
    contents = Contents(module, lambda item: isinstance(item, Variable))
    given: dict[str, str] = {}  # From a Variable's first path to the one that names it here
    for path, value in values.items():
        first = contents.first_path(path) if isinstance(path, str) else None
        if first is None or first not in contents.found:
            known = list(contents.found)
            raise InvalidArgumentError(
                f"{type(module).__name__} has no Variable at {path!r}. Use the paths of its "
                f"variables(), such as {known[:8]}."
            )
        if values[given.setdefault(first, path)] is not value:
            raise InvalidArgumentError(
                f"{given[first]!r} and {path!r} are one tied Variable, but were given two values. "
                "Give it one."
            )
    variables = {path: contents.found[first] for first, path in given.items()}
    return [(v, _conforming(path, v, values[path])) for path, v in variables.items()]


def _conforming(path: str, variable: Variable, value: Any) -> Tensor:
    """A tensor keeps its own precision. Numbers and NumPy's data take the Variable's."""
    if value is None:
        raise InvalidArgumentError(f"The value for {path!r} is None. Leave that path out.")
    tensor, own = to_tensor(value), spec_of(variable)
    spec = spec_of(tensor)
    is_typed = isinstance(value, Tensor | Variable) and not (spec.weak or spec.host_scalar)
    ranks = kind_rank(spec.dtype), kind_rank(own.dtype)
    if spec.shape != own.shape or ranks[0] > ranks[1]:
        raise InvalidArgumentError(
            f"{path!r} has shape {own.shape} and dtype {own.dtype}, but its value has shape "
            f"{spec.shape} and dtype {spec.dtype}. Reshape or cast the value. For a stack of "
            "values, use at.vmap."
        )
    if is_typed and ranks[0] == ranks[1]:
        return tensor
    return asarray(tensor, variable.dtype)


def kind_rank(dtype: Any) -> int:
    """Orders booleans, integers, floats and complex numbers."""
    return sum(jnp.issubdtype(dtype, k) for k in (jnp.number, jnp.inexact, jnp.complexfloating))
