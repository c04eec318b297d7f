"""SciPy's `quad`, differentiable: the derivative of an integral is the integral of derivatives."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from autotape.errors import FailedPreconditionError
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import function_for, replaces
from autotape.runtime.mutable import nothing_records
from autotape.scipy._scientific.rules import as_tensor, is_recorded, numbers, refusing
from autotape.scipy._scientific.solvers.calling import (
    Arguments,
    Function,
    as_tuple,
    own_copy,
    solve,
    solver_for,
)
from autotape.scipy._scientific.solvers.closure import UserFunction, Uses
from autotape.scipy._scientific.solvers.limits import carried
from autotape.scipy._scientific.solvers.problem import Problem, solution


@dataclasses.dataclass(frozen=True, eq=False)
class _Integral(Problem):
    """Its function ignores the state."""

    options: Arguments  # For `quad`, with the limits
    nodes: np.ndarray  # At which it called the function

    def path(self) -> tuple[np.ndarray, Callable[[float], np.ndarray]]:
        return self.nodes, lambda t: self.start

    def values(self) -> np.ndarray:
        return self._of_each(lambda t: self.closure.value(t, self.start), len(self.start))

    def adjoint(self, g: np.ndarray) -> np.ndarray:
        return self._of_each(lambda t: self.closure.pullback(t, self.start, g), self.gradient_size)

    def _of_each(self, integrand: Callable[[float], np.ndarray], size: int) -> np.ndarray:
        """`quad_vec` has no weights and does not extrapolate. Elements share most nodes."""
        integrand, integrals = functools.cache(integrand), np.zeros(size)
        options = self.options | {"full_output": True}
        options["epsrel"] = max(options.get("epsrel", 1.49e-8), self.precision)
        for i in range(size):
            integrals[i], error, _, *trouble = scipy.integrate.quad(
                lambda t, i=i: integrand(t)[i], **options
            )
            # Rounding may keep a sum that cancels from the tolerance, while it has converged.
            if trouble and not ("oundoff" in trouble[0] and error < 100 * self.precision):
                raise FailedPreconditionError(
                    f"The integral of a derivative did not converge in quad: {trouble[0]}"
                )
        return integrals


def _real_integral(real: Function, f: Function, given: UserFunction, arguments: Arguments) -> tuple:
    """`f(t)` calls `given`."""

    def slope(t: Any, state: Any) -> Any:
        return asarray(f(own_copy(t) if isinstance(t, float) else t)).reshape(1)

    options = {k: v for k, v in arguments.items() if k not in ("func", "args", "complex_func")}
    uses, nothing = Uses("quad", slope), np.zeros(1)
    nodes: list[float] = []

    def integrand(t: float) -> float:
        nodes.append(t)
        return uses.value(t, nothing)[0]

    watched = {"func": integrand, "full_output": True}
    value, error, *info = result = solve(real, options | watched, ())
    if len(result) > 3 and not arguments.get("full_output"):
        solve(real, options | {"func": f}, ("func",))  # For SciPy's own warning or error
    closure, parameters = uses.closure(given)
    a, b, others = arguments["a"], arguments["b"], [options.get(k) for k in ("points", "wvar")]
    others = [x for x in others if x is not None] + [a, b] * (options.get("weight") is not None)
    if len(result) > 3:
        reason = f"it did not converge. {info[1]}"
        total = refusing("quad", [a, b, *parameters, *others], [value], reason)
    else:
        problem = _Integral(
            "quad", closure, [as_tensor(nothing)], parameters, numbers(options), np.sort(nodes)
        )
        total = solution(problem, np.array([value]))
        if is_recorded(*others):
            reason = (
                "`points`, `wvar` and the limits of a weighted integral must be constants. Split "
                "the integral at the points, or write the weight into the function."
            )
            total = total + refusing("quad", others, nothing, reason)
        else:
            total = carried("quad", slope, total, a, float(numbers(a)))
            total = carried("quad", slope, total, float(numbers(b)), b)
    return total[0], error, *(info if arguments.get("full_output") else ())


@solver_for(scipy.integrate.quad)
def quad(real: Function, arguments: Arguments) -> tuple:
    func, args = arguments["func"], as_tuple(arguments.get("args", ()))
    if nothing_records() or not callable(func):
        value, *rest = solve(real, arguments, ("func",))
        return own_copy(value), *rest
    given = UserFunction(func, args)
    if not arguments.get("complex_func"):
        return _real_integral(real, given, given, arguments)
    re = _real_integral(real, lambda t: asarray(given(t)).real, given, arguments)
    im = _real_integral(real, lambda t: asarray(given(t)).imag, given, arguments)
    info = [{"real": re[2:], "imag": im[2:]}] if arguments.get("full_output") else []
    return re[0] + 1j * im[0], re[1] + 1j * im[1], *info


replaces(scipy.integrate.trapezoid)(function_for(np.trapezoid))
