"""Declares a built-in op: its kernel, its form and traits, and its rule in the default registry."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, Protocol

import numpy as np

from autotape.gradients.registry import declared_entries, default_registry
from autotape.gradients.rule import Formula, Rule
from autotape.ir.forms.families import arithmetic
from autotape.ir.op import Op, Traits
from autotape.runtime.dispatch import as_function
from autotape.runtime.tensor import Tensor, spec_of

Kernel = Callable[..., Any]
Arguments = ParamSpec("Arguments")

builtin_ops: dict[str, Op] = {}
_FIELDS = [field.name for field in dataclasses.fields(Op)]


class Declaration(Protocol):
    """A decorator that keeps the kernel's signature and docstring."""

    def __call__(self, kernel: Callable[Arguments, Any], /) -> Callable[Arguments, Any]: ...


def op(name: str, *partials: Formula | None, **options: Any) -> Declaration:
    """A decorator that turns a kernel into an op, with one formula for each input's gradient.

    `options` are fields of `Op` or of `Traits`, or arguments of `add_rule`.
    """
    traits = Traits(**{key: options.pop(key) for key in Traits._fields if key in options})
    fields = {key: options.pop(key) for key in _FIELDS if key in options}
    return lambda kernel: add_rule(Op(name, kernel, traits=traits, **fields), *partials, **options)


elementwise = functools.partial(op, elementwise=True)


def add_rule(
    definition: Op,
    *partials: Formula | None,
    joint: Formula | None = None,
    none_indices: Iterable[int] = (),
    holomorphic: bool = True,
) -> Callable[..., Any]:
    """The second half of `op`, for an op that the engine needs before its rule can be written.

    `rule.py` describes formulas. An op with none is not differentiable. With `holomorphic`, they
    are written as for reals, and are conjugated for complex values. Without it they stand as
    written: right for an op that only moves or adds elements, and needed for one that is not
    holomorphic, whose formula follows the steepest-ascent convention.
    """
    if joint or any(partials):
        rule = Rule(definition, partials, joint, conjugated if holomorphic else None)
        default_registry.register(definition.name, rule, none_indices=none_indices)
        declared_entries[definition] = default_registry._entries[definition.name]
    else:
        default_registry.register_not_differentiable(definition.name)
    builtin_ops[definition.name] = definition
    return as_function(definition)


def conjugated(x: Tensor) -> Tensor:
    return conj(x) if spec_of(x).is_complex else x


@elementwise("Conj", lambda g: conjugated(g), holomorphic=False, form=arithmetic(np.conj))
def conj(x: Any, /) -> Any:
    """The complex conjugate."""
    return x.conj()
