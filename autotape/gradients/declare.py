"""Declares a built-in op: its kernel, and its rule in the default registry."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, Protocol

import numpy as np

from autotape.gradients.registry import declared_entries, default_registry
from autotape.gradients.rule import Formula, Rule
from autotape.ir.forms.families import arithmetic
from autotape.ir.op import NO_FORM, Form, Op, Traits
from autotape.runtime.dispatch import as_function, fast_function
from autotape.runtime.tensor import Tensor, spec_of

Kernel = Callable[..., Any]
Arguments = ParamSpec("Arguments")
builtin_ops: dict[str, Op] = {}


class Declaration(Protocol):
    """A decorator that keeps the kernel's signature and docstring."""

    def __call__(self, kernel: Callable[Arguments, Any], /) -> Callable[Arguments, Tensor]: ...


def register_builtin(
    definition: Op,
    *partials: Formula | None,
    joint: Formula | None = None,
    none_indices: Iterable[int] = (),
    holomorphic: bool = True,
) -> Op:
    """Registers a rule (see `rule.py`). An op with no formula is not differentiable.

    With `holomorphic`, formulas are written as for reals, and are conjugated for complex values.
    Without it they stand as written: right for an op that only moves or adds elements, and
    needed for one that is not holomorphic, whose formula follows the steepest-ascent convention.
    """
    if joint or any(partials):
        rule = Rule(definition, partials, joint, conjugated if holomorphic else None)
        default_registry.register(definition.name, rule, none_indices=none_indices)
        declared_entries[definition] = default_registry._entries[definition.name]
    else:
        default_registry.register_not_differentiable(definition.name)
    builtin_ops[definition.name] = definition
    return definition


def declare(
    name: str,
    kernel: Kernel,
    *partials: Formula | None,
    form: Form = NO_FORM,
    **options: Any,
) -> Op:
    """A new op with its rule. `options` are fields of `Traits`, or are `register_builtin`'s."""
    traits = Traits(**{key: options.pop(key) for key in Traits._fields if key in options})
    return register_builtin(Op(name, kernel, form, traits), *partials, **options)


def op(name: str, *partials: Formula | None, **options: Any) -> Callable[[Kernel], Kernel]:
    """A decorator that turns a kernel into an op; `options` are `declare`'s."""
    return lambda kernel: as_function(declare(name, kernel, *partials, **options))


def unary(name: str, partial: Formula | None = None, **options: Any) -> Declaration:
    """`op`, on the hot path, for an elementwise kernel of `x`."""
    return _hot(name, [partial], {"elementwise": True} | options, keyed=False)


def binary(name: str, *partials: Formula | None, **options: Any) -> Declaration:
    """`op`, on the hot path, for a kernel of `x` and `y` that is elementwise by default."""
    return _hot(name, partials, {"elementwise": True} | options, keyed=False)


def keyed(name: str, *partials: Formula | None, **options: Any) -> Callable[[Kernel], Kernel]:
    """`op`, on the hot path, called as `f(x, y or ABSENT, attrs, key)`; see `hot_function`."""
    return _hot(name, partials, options, keyed=True)


def _hot(name: str, partials: Iterable[Any], options: dict[str, Any], keyed: bool) -> Any:
    return lambda kernel: functools.wraps(kernel)(
        fast_function(declare(name, kernel, *partials, **options), keyed)
    )


def conjugated(x: Tensor) -> Tensor:
    return conj(x) if spec_of(x).is_complex else x


@unary("Conj", lambda g: conjugated(g), holomorphic=False, form=arithmetic(np.conj))
def conj(x: Any, /) -> Any:
    """The complex conjugate."""
    return x.conj()
