"""SciPy's minimisers, differentiable: a minimum is a root of the gradient."""

from typing import Any

import numpy as np
import scipy.optimize

from autotape.errors import UnimplementedError
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.host import adopted
from autotape.numpy._arrays.views import atleast_1d
from autotape.runtime.mutable import nothing_records
from autotape.scipy._scientific.rules import is_recorded, numbers, open_registries, refusing
from autotape.scipy._scientific.solvers.calling import Arguments, Function, solve, solver_for
from autotape.scipy._scientific.solvers.implicit import ON_A_BOUND, implicit
from autotape.scipy._scientific.solvers.roots import adopt_fields, bound, unconverged
from autotape.scipy._scientific.solvers.smoothness import CUT, hides_its_slope, look_at
from autotape.transforms.functional import grad

_FUNCTIONS = ("fun", "jac", "hess", "hessp")
# `least_squares`'s losses, as functions of a squared residual
_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _minimum(name: str, objective: Function, result: Any, limits: Any) -> Any:
    """`result.x`. `limits` are the lower and the upper bounds, which do not matter unless met."""
    failure = None if result.success else unconverged(result.message)
    near = 1e-4 * np.maximum(abs(result.x), 1e-2)
    ends = [numbers(asarray(limit)) for limit in limits]
    is_bounded = any(np.any(abs(result.x - end) < near) for end in ends)
    if is_bounded:
        failure = ON_A_BOUND
    if nothing_records():
        return adopted(result.x)
    # The gradient differentiates by the unknown, which need not be possible if nothing is asked.
    inputs = [objective(adopted(np.array(result.x)[()] * 1.0)), *(limits if is_bounded else ())]
    if not is_recorded(*inputs):
        return adopted(result.x)
    if look_at(objective, result.x).was_cut and hides_its_slope(objective, result.x):
        failure = CUT
    if failure:
        return refusing(name, inputs, result.x, failure)
    return implicit(name, grad(objective, registry=open_registries()[-1]), result.x, limits=ends)


def _limits(bounds: Any, is_pairs: bool = False) -> list[Any]:
    if bounds is None:
        return [-np.inf, np.inf]
    if isinstance(bounds, scipy.optimize.Bounds):
        return [bounds.lb, bounds.ub]
    if not is_pairs:
        return list(bounds)
    sides = zip((-np.inf, np.inf), zip(*bounds, strict=True), strict=True)
    return [[free if end is None else end for end in ends] for free, ends in sides]


def _minimiser(real: Function, arguments: Arguments) -> Any:
    name, f = real.__name__, bound(arguments["fun"], arguments, "jac")
    if arguments.get("constraints") and not nothing_records():
        raise UnimplementedError(
            "minimize with constraints cannot be differentiated. Solve its optimality conditions "
            "with root, or call SciPy's own if no gradient is meant."
        )

    def objective(x: Any) -> Any:
        return asarray(f(x)).reshape(())[()]

    result = solve(real, arguments, _FUNCTIONS)
    limits = _limits(arguments.get("bounds"), is_pairs=name == "minimize")
    x = _minimum(name, objective, result, limits)
    adopt_fields(name, result, x, constant=())
    if is_recorded(x):
        result.fun = objective(x.copy())
    return result


@solver_for(scipy.optimize.least_squares)
def least_squares(real: Function, arguments: Arguments) -> Any:
    args, kwargs = arguments.get("args", ()), arguments.get("kwargs") or {}
    loss, scale = arguments.get("loss", "linear"), arguments.get("f_scale", 1.0)

    def residuals(x: Any) -> Any:
        return atleast_1d(asarray(arguments["fun"](x, *args, **kwargs)))

    def cost(values: Any) -> Any:
        squares = (values / scale) ** 2
        losses = asarray(loss(squares))[0] if callable(loss) else _LOSSES[loss](squares)
        return scale**2 * losses.sum() / 2

    result = solve(real, arguments, (*_FUNCTIONS, "loss"))
    limits = _limits(arguments.get("bounds"))
    x = _minimum("least_squares", lambda x: cost(residuals(x)), result, limits)
    adopt_fields("least_squares", result, x, constant=())
    if is_recorded(x):
        result.fun = residuals(x.copy())
        result.cost = cost(result.fun)
    return result


solver_for(scipy.optimize.minimize)(_minimiser)
solver_for(scipy.optimize.minimize_scalar)(_minimiser)
