"""Makes a function that is Python's own on plain numbers, and calls ops on recorded ones."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from autotape import core
from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import unproxied
from autotape.numpy._arrays.host import can_be_read, value_of
from autotape.numpy._arrays.python_numbers import number_of, operand_of, wide_tensor
from autotape.ops.elementwise.comparison import isfinite
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Operand, Tensor

Function = Callable[..., Any]


class NumberFunction(core.Mirror):
    """Like a built-in function, it does not become a method in a class."""

    __name__: str

    def __init__(
        self,
        real: Function,
        general: Function,
        route: str = "number",
        op: Any = None,
        arity: int = 1,
    ) -> None:
        super().__init__(general, route, real, max_args=arity, op=op)
        functools.update_wrapper(self, real, updated=())
        self.__module__ = f"autotape.{real.__module__}"

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<function {self.__module__}.{self.__name__}>"


def any_recorded(operands: Sequence[Any]) -> bool:
    """For results of `operand_of`."""
    return any(isinstance(x, Operand) for x in operands)


def has_values(*operands: Any) -> bool:
    return current_trace() is None and all(
        can_be_read(x) for x in operands if isinstance(x, Operand)
    )


def plain(x: Any) -> Any:
    return value_of(unproxied(x)) if isinstance(x, Operand) else x


def computed(
    real: Function,
    on_tensors: Function,
    operands: Sequence[Any],
    kind: type = float,
    may_raise: bool = True,
) -> Any:
    """`on_tensors` of the operands, with the errors of `real` where there are values.

    Python raises only where an op's result is not finite. A solver can replay a function that reads
    that one boolean, but not one that reads a float.
    """

    def compute() -> Any:
        results = on_tensors(*[wide_tensor(x, kind) for x in operands])
        each = results if type(results) is tuple else (results,)
        if may_raise and has_values(*each) and not isfinite(each[0]):
            real(*map(plain, operands))
        numbers = tuple(number_of(y, operands) for y in each)
        return numbers if type(results) is tuple else numbers[0]

    return in_64_bits(compute)


def differentiable(
    real: Function, on_tensors: Function, arity: int = 1, kind: type = float, may_raise: bool = True
) -> Any:
    """For a function of `arity` numbers. If `on_tensors` is one op, the core may record it."""

    def general(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != arity:
            return real(*args, **kwargs)
        operands = [operand_of(x, kind) for x in args]
        if not any_recorded(operands):
            return real(*operands)
        return computed(real, on_tensors, operands, kind, may_raise)

    op = getattr(on_tensors, "op", None) if kind is float else None
    return NumberFunction(real, general, op=op, arity=arity)


def decided(on_tensors: Callable[..., Tensor], operands: Sequence[Any], kind: type = float) -> Any:
    """A Python bool or int, or else a scalar if it has no value yet."""

    def compute() -> Any:
        result = on_tensors(*[wide_tensor(x, kind) for x in operands])
        return result.item() if has_values(result) else number_of(result, operands)

    return in_64_bits(compute)


def predicate(real: Function, on_tensors: Function, kind: type = float) -> Any:
    def general(x: Any, /) -> Any:
        x = operand_of(x, kind)
        return decided(on_tensors, [x], kind) if isinstance(x, Operand) else real(x)

    return NumberFunction(real, general, "reading")


def closeness(real: Function, kind: type) -> Any:
    def on_tensors(a: Tensor, b: Tensor, rel_tol: Tensor, abs_tol: Tensor) -> Tensor:
        distance, rel_tol = abs(a - b), abs(rel_tol)
        bounds = abs(abs_tol), rel_tol * abs(a), rel_tol * abs(b)
        is_near = functools.reduce(operator.or_, [distance <= bound for bound in bounds])
        return (a == b) | (is_near & isfinite(a) & isfinite(b))

    def general(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
        a, b = operand_of(a, kind), operand_of(b, kind)
        rel_tol, abs_tol = operand_of(rel_tol), operand_of(abs_tol)
        if not any_recorded(operands := [a, b, rel_tol, abs_tol]):
            return real(a, b, rel_tol=rel_tol, abs_tol=abs_tol)
        if has_values(rel_tol, abs_tol) or not any_recorded(operands[2:]):
            real(0, 0, rel_tol=plain(rel_tol), abs_tol=plain(abs_tol))  # It checks their signs.
        return decided(on_tensors, operands, kind)

    return NumberFunction(real, general)


def public_names(real: Any, versions: dict[str, Any]) -> dict[str, Any]:
    """Every name of Python's module. One with no version here refuses a recorded float."""
    return {name: versions.get(name, x) for name, x in vars(real).items() if name[0] != "_"}
