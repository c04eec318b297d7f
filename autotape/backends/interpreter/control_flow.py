"""JAX's loops and branches, as Python's."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from autotape.backends.interpreter.primitives import Unsupported, numpy_dtype


class Body(Protocol):
    saving: float

    def run(self, arguments: Sequence[Any]) -> list[Any]: ...


class Allowance:
    """What a kernel with control flow may lose in the interpreter, in all runs, until it compiles.

    The policy cannot see to this, since it knows neither the trips nor the branches to come.
    """

    def __init__(self) -> None:
        self.left = 0.0

    def spend(self, saving: float) -> None:
        self.left -= saving
        if self.left < 0:
            raise Unsupported


Translate = Callable[[Any], Body]
# The function, and the least that a program saves on a run of it. It spends the rest itself.
Translated = tuple[Callable[..., list[Any]], float]
_PER_TRIP = 5.0  # The microseconds that it takes to start a body, and to collect its results


def _cond(equation: Any, translate: Translate, allowance: Allowance) -> Translated:
    branches = list(map(translate, equation.params["branches"]))
    least = min(branch.saving for branch in branches)

    def function(index: Any, *operands: Any) -> list[Any]:
        branch = branches[index if 0 <= index < len(branches) else -1]
        allowance.spend(branch.saving - least)
        return branch.run(operands)

    return function, _PER_TRIP + least


def _while(equation: Any, translate: Translate, allowance: Allowance) -> Translated:
    params = equation.params
    if params["cond_jaxpr"].out_avals[0].shape:  # Each element of a batch stops by itself.
        raise Unsupported
    test, body = translate(params["cond_jaxpr"]), translate(params["body_jaxpr"])
    middle, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    per_trip = 2 * _PER_TRIP + max(0, test.saving + body.saving)

    def function(*operands: Any) -> list[Any]:
        carry = list(operands[end:])
        while test.run([*operands[:middle], *carry])[0]:
            allowance.spend(per_trip)
            carry = body.run([*operands[middle:end], *carry])
        return carry

    return function, _PER_TRIP + test.saving


def _scan(equation: Any, translate: Translate, allowance: Allowance) -> Translated:
    params = equation.params
    if "ft_in" in params:  # From JAX 0.12 on
        middle, carried, _ = map(len, params["ft_in"].unpack())
    else:
        middle, carried = params["num_consts"], params["num_carry"]
    body, end = translate(params["jaxpr"]), middle + carried
    trips = range(params["length"])[:: -1 if params["reverse"] else 1]
    stacked = [(y.aval.shape, numpy_dtype(y.aval)) for y in equation.outvars[carried:]]
    saving = len(trips) * (_PER_TRIP + max(0, body.saving))

    def function(*operands: Any) -> list[Any]:
        carry, tables = operands[middle:end], [np.empty(*y) for y in stacked]
        for trip in trips:
            results = body.run([*operands[:middle], *carry, *[x[trip] for x in operands[end:]]])
            carry = tuple(results[:carried])
            for table, row in zip(tables, results[carried:], strict=True):
                table[trip] = row
        return [*carry, *tables]

    return function, saving


CONTROL_FLOW = {"cond": _cond, "while": _while, "scan": _scan}
