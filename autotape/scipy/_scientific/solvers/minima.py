"""SciPy's minimisers, differentiable: a minimum is a root of the gradient."""

import functools
from typing import Any

import numpy as np
import scipy.optimize

from autotape.errors import UnimplementedError
from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.host import adopted
from autotape.numpy._arrays.views import atleast_1d
from autotape.runtime.mutable import nothing_records
from autotape.runtime.state import recording_only
from autotape.runtime.tensor import Operand
from autotape.scipy._scientific.rules import (
    is_recorded,
    is_unwatched,
    numbers,
    open_registries,
    refusing,
)
from autotape.scipy._scientific.solvers.calling import (
    Arguments,
    Function,
    own_copy,
    solve,
    solver_for,
)
from autotape.scipy._scientific.solvers.implicit import implicit
from autotape.scipy._scientific.solvers.roots import adopt_fields, bound, unconverged
from autotape.scipy._scientific.solvers.smoothness import CUT, deciding_inputs, is_cut
from autotape.scipy._scientific.sparse.array import exported
from autotape.transforms.functional import grad, jacobian

_FUNCTIONS = ("fun", "jac", "hess", "hessp")
_ONLY_TOUCHES = (
    "it only touches a bound, so it moves freely in one direction and is held in the other. Move "
    "that bound a little."
)
# `least_squares`'s losses, as functions of a squared residual
_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def minimum(name: str, objective: Function, x: Any, failure: str | None, limits: Any) -> Any:
    """The solver's `x`. `limits` are the lower and the upper bounds."""
    if is_unwatched():
        return adopted(x)
    # The gradient differentiates by the unknown, which need not be possible if nothing is asked.
    inputs = [objective(adopted(np.array(x)[()] * 1.0)), *limits]
    inputs += deciding_inputs(objective, np.array(x) * 1.0)
    if not is_recorded(*inputs):
        return adopted(x)
    if failure or is_cut(objective, x):
        return refusing(name, inputs, x, failure or CUT)
    registry = open_registries()[-1]
    gradient = grad(objective, registry=registry)
    low, high = (np.broadcast_to(numbers(asarray(end, float)), np.shape(x)) for end in limits)
    if np.isinf([low, high]).all():
        return implicit(name, gradient, x, placing=lambda: inputs)
    with recording_only(()):
        slopes = np.ravel(numbers(gradient(own_copy(x))))
        hessian = np.reshape(
            numbers(jacobian(gradient, registry=registry)(own_copy(x))), (len(slopes), -1)
        )
    sides = _active_bounds(np.ravel(x), slopes, hessian, low.ravel(), high.ravel())
    if sides is None:
        return refusing(name, inputs, x, _ONLY_TOUCHES)
    sides = sides.reshape(np.shape(x))
    held = np.where(
        sides < 0, asarray(limits[0], float), np.where(sides > 0, asarray(limits[1], float), 0)
    )

    def residual(x: Any) -> Any:
        return np.where(sides == 0, gradient(x), x - held)

    return implicit(name, residual, x, placing=lambda: inputs)


def _active_bounds(
    x: np.ndarray, slopes: np.ndarray, hessian: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray | None:
    """-1 or 1 where the minimum of the quadratic model presses on a bound, and 0 where it is free.

    A solver may stop short of a bound, or on one that does not hold it. Gives None if in doubt.
    """
    curvatures = np.maximum(abs(np.diag(hessian)), 1e-300)
    unheld = x - slopes / curvatures  # Where each unknown would go by itself, with no bounds
    sides = None
    for _ in range(50):
        previous, sides = sides, np.where(unheld <= low, -1, np.where(unheld >= high, 1, 0))
        if np.array_equal(previous, sides):  # type: ignore[arg-type]
            gaps = np.minimum(abs(unheld - low), abs(unheld - high))
            return None if np.any((gaps < 1e-7 * abs(x) + 1e-12) & (low < high)) else sides
        is_free = sides == 0
        step = np.where(sides < 0, low - x, np.where(sides > 0, high - x, 0))
        if not np.isfinite(hessian).all():
            return sides  # `implicit` says why this has no derivative.
        block, pulls = hessian[np.ix_(is_free, is_free)], (slopes + hessian @ step)[is_free]
        step[is_free] = -np.linalg.lstsq(block, pulls)[0]
        unheld = x + step - np.where(is_free, 0, slopes + hessian @ step) / curvatures
    return None


def _failure(result: Any) -> str | None:
    return None if result.success else unconverged(result.message)


def _cost(arguments: Arguments) -> Function:
    """Of the residuals, as `least_squares` defines it."""
    loss, scale = arguments.get("loss", "linear"), arguments.get("f_scale", 1.0)

    def cost(values: Any) -> Any:
        squares = (values / scale) ** 2
        losses = asarray(loss(squares))[0] if callable(loss) else _LOSSES[loss](squares)
        return scale**2 * losses.sum() / 2

    return cost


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
    x = minimum(name, objective, result.x, _failure(result), limits)
    adopt_fields(name, result, x, constant=())
    if is_recorded(x):
        result.fun = objective(x.copy())
    return result


@solver_for(scipy.optimize.least_squares)
def least_squares(real: Function, arguments: Arguments) -> Any:
    args, kwargs = arguments.get("args", ()), arguments.get("kwargs") or {}
    cost = _cost(arguments)

    def residuals(x: Any) -> Any:
        return atleast_1d(asarray(arguments["fun"](x, *args, **kwargs)))

    result = solve(real, arguments, (*_FUNCTIONS, "loss"))
    limits = _limits(arguments.get("bounds"))
    x = minimum("least_squares", lambda x: cost(residuals(x)), result.x, _failure(result), limits)
    adopt_fields("least_squares", result, x, constant=())
    if is_recorded(x):
        result.fun = residuals(x.copy())
        result.cost = cost(result.fun)
    return result


def _whitened(residuals: Any, sigma: Any) -> Any:
    if sigma is None:
        return residuals
    if sigma.size == 1 or sigma.ndim == 1:
        return residuals / sigma.ravel()
    return np.linalg.solve(np.linalg.cholesky(np.tril(sigma) + np.tril(sigma, -1).T), residuals)


@solver_for(scipy.optimize.curve_fit)
def curve_fit(real: Function, arguments: Arguments) -> Any:
    f, xdata, ydata = arguments["f"], arguments["xdata"], asarray(arguments["ydata"], float)

    def on_values(function: Any) -> Any:
        @functools.wraps(function)  # SciPy counts its parameters.
        def given(x: Any, *parameters: Any) -> Any:
            x = own_copy(x) if isinstance(x, np.ndarray) else x
            return np.array(exported(function(x, *map(own_copy, parameters))))

        return given if callable(function) else function

    own = {name: on_values(arguments[name]) for name in ("f", "jac") if name in arguments}
    found, covariance, *details = solve(real, arguments | own, ("loss",))
    if isinstance(xdata, list | tuple | np.ndarray | Operand):
        xdata = asarray(xdata, float)
    sigma = None if arguments.get("sigma") is None else asarray(arguments["sigma"], float)
    if arguments.get("nan_policy") == "omit":
        is_missing = np.isnan(numbers(xdata)).reshape(-1, len(ydata)).any(axis=0)
        kept = np.flatnonzero(~(is_missing | np.isnan(numbers(ydata))))
        xdata, ydata = xdata[..., kept], ydata[kept]
        if sigma is not None and sigma.size > 1:
            sigma = sigma[np.ix_(*[kept] * sigma.ndim)]
    cost, limits = _cost(arguments), _limits(arguments.get("bounds"))
    x = minimum(
        "curve_fit", lambda p: cost(_whitened(f(xdata, *p) - ydata, sigma)), found, None, limits
    )
    covariance = adopt_fields("curve_fit", {"pcov": covariance}, x, constant=())["pcov"]
    if details:
        adopt_fields("curve_fit", details[0], x, constant=()).pop("x")
    return x, covariance, *details


solver_for(scipy.optimize.minimize)(_minimiser)
solver_for(scipy.optimize.minimize_scalar)(_minimiser)
