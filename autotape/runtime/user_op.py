"""Ops made of users' JAX code, which must not close over tensors or Variables."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autotape.errors import InvalidArgumentError, UnimplementedError
from autotape.ir.op import Op, Traits
from autotape.ir.surroundings import Guard
from autotape.runtime.convert import DATA_TYPES
from autotape.runtime.dispatch import as_function
from autotape.runtime.mutable import taking_mutables
from autotape.runtime.recorder import Recorder
from autotape.runtime.state import in_kernel
from autotape.runtime.tensor import Operand, Tensor


def define_op(name: str, kernel: Callable[..., Any] | None = None) -> Any:
    """Makes an op of a JAX function. Without `kernel`, it is a decorator.

    Args:
        name: The name under which a `GradientRegistry` looks for the op's rule.
        kernel: Its positional arguments are tensors and its keyword-only arguments are static
            attributes; a tuple is several outputs. It is traced and cached, and traced again
            after a change in what it reads from outside.

    >>> triple = at.define_op("Triple", lambda x: 3 * x)
    >>> registry = at.GradientRegistry(parent=at.default_registry)
    >>> _ = registry.register("Triple", lambda op: lambda g: 3 * g)
    >>> at.grad(triple, registry=registry)(1.0)
    Tensor(3., shape=(), dtype=float32)
    """
    check_definition(name, define_op if kernel is None else kernel)
    if kernel is None:
        return functools.partial(define_op, name)
    current = _Version(name, kernel, Guard((kernel,)))

    @functools.wraps(current.function, updated=())
    def function(*operands: Any, **attrs: Any) -> Any:
        nonlocal current
        if current.is_spent or not current.guard.holds():
            guard = Guard((kernel,))
            if current.is_spent or guard.fingerprint != current.guard.fingerprint:
                current = _Version(name, kernel, guard)
            current.guard = guard
        return current.function(*operands, **attrs)

    vars(function).update(op=current.function.op, __wrapped__=kernel)  # type: ignore[attr-defined]
    return taking_mutables(function)


class _Version:
    """A kernel as an op, for as long as what it reads stays the same. Calls are cached by op."""

    is_spent = False  # Whether the kernel drew from NumPy's generators, or changed what it reads

    def __init__(self, name: str, kernel: Callable[..., Any], guard: Guard) -> None:
        self.guard, watched = guard, _without_closures(name, kernel)

        @functools.wraps(kernel, updated=())
        def traced(*arrays: Any, **attrs: Any) -> Any:
            before = Guard((kernel,))
            results = watched(*map(_closed_to_jax(name), arrays), **attrs)
            self.is_spent |= not before.survived_tracing()
            return results

        self.function = as_function(Op(name, traced, traits=Traits(traced_once=True)))


def _closed_to_jax(name: str) -> Callable[[Any], Any]:
    """An identity for a kernel's inputs, through which JAX's derivatives raise."""
    identity = jax.custom_jvp(lambda x: x)

    @identity.defjvp
    def refuse(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
        raise UnimplementedError(
            f"JAX is differentiating the kernel of {name}, and would ignore the op's rule. Call "
            "the op under at.grad or a tape, outside any lifted function or model, as in an "
            "at.Module that holds the lifted layers. For JAX's derivative, call the plain kernel."
        )

    return lambda x: identity(x) if jax.dtypes.issubdtype(x.dtype, jax.numpy.inexact) else x


def classes_in(structure: Any) -> list[type]:
    """Those of a nest's nodes, whose methods may read globals."""
    if (node := structure.node_data()) is None:
        return []
    return [node[0], *(cls for child in structure.children() for cls in classes_in(child))]


def is_data(argument: Any) -> bool:
    """Whether an argument that is no Tensor or Variable is a run-time value, like any array."""
    if isinstance(argument, DATA_TYPES):
        return True
    return hasattr(type(argument), "__array__") and not isinstance(argument, Operand)


def check_definition(name: Any, kernel: Any) -> None:
    if not isinstance(name, str) or not name:
        raise InvalidArgumentError(
            f'An op\'s name must be a string, not {name!r}. Write @define_op("Name").'
        )
    if not callable(kernel):
        raise InvalidArgumentError(f"The kernel of {name} must be a function, not {kernel!r}.")


class ClosureWatcher(Recorder):
    """Reports each Variable that is read, and each tensor used that JAX is not tracing."""

    guards_kernel = True

    def __init__(self, report: Callable[[Any], None]) -> None:
        self._report = report

    def note_export(self, operand: Any) -> None:
        if not isinstance(operand, Tensor) or not (operand._spec.host_scalar or operand._is_tracer):
            self._report(operand)

    def check_jax_trace(self, operands: Sequence[Any]) -> None:
        for operand in operands:
            self.note_export(operand)

    def read_variable(self, variable: Any, value: Tensor) -> None:
        self._report(variable)

    def record(self, call: Any, inputs: Sequence[Tensor], outputs: Any) -> None:
        self.check_jax_trace(inputs)

    def record_function(self, plan: Any, inputs: Any, outputs: Any, saved: Any) -> None:
        self.check_jax_trace(inputs)


def _without_closures(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    def refuse(operand: Any) -> None:
        label = f"a tensor {operand._spec}" if isinstance(operand, Tensor) else operand._label()
        raise InvalidArgumentError(
            f"The kernel of {name} uses {label} that is not among its arguments, so it would "
            "keep its present value and get no gradient. Pass it as a positional argument. For a "
            "constant, use a NumPy or JAX array."
        )

    @functools.wraps(kernel, updated=())
    def watched(*arrays: Any, **attrs: Any) -> Any:
        with in_kernel(ClosureWatcher(refuse)):
            return kernel(*arrays, **attrs)

    return watched
