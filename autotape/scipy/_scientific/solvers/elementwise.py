"""`scipy.optimize.elementwise`: an array of independent roots or minima, differentiable."""

import contextlib
from typing import Any

import numpy as np

from autotape.numpy._arrays.conversion import asarray
from autotape.scipy._scientific.solvers.calling import (
    Arguments,
    Function,
    as_tuple,
    own_copy,
    solve,
    solver_for,
)
from autotape.scipy._scientific.solvers.implicit import implicit
from autotape.scipy._scientific.solvers.minima import minimum
from autotape.scipy._scientific.solvers.roots import adopt_fields, unconverged
from autotape.scipy._scientific.sparse.array import exported


def _solved(real: Function, arguments: Arguments) -> tuple[Any, Function]:
    """SciPy's result, and the function of all the elements.

    SciPy gives the function only the unsolved elements of `args`, so it needs their values.
    """
    args = as_tuple(() if arguments.get("args") is None else arguments["args"])
    kwargs = arguments.get("kwargs") or {}
    plain = {name: exported(arguments[name]) for name in ("args", "kwargs") if name in arguments}

    def in_scipy(f: Function, **named: Any) -> Any:
        return real(f, *([named.pop("init")] if "init" in named else []), **named)

    def f(x: Any) -> Any:
        named = {name: _like(x, value) for name, value in kwargs.items()}
        return asarray(arguments["f"](x, *(_like(x, value) for value in args), **named))

    return solve(in_scipy, arguments | plain, ("f",)), f


def _like(x: Any, argument: Any) -> Any:
    return np.broadcast_to(asarray(argument), x.shape)[()]


def _failure(result: Any) -> str | None:
    return None if np.all(result.success) else unconverged("in some elements")


def _find_root(real: Function, arguments: Arguments) -> Any:
    result, f = _solved(real, arguments)
    x = implicit("find_root", f, result.x, _failure(result), slack=1e-5)
    return adopt_fields("find_root", result, x, constant=() if _failure(result) else ("f_x",))


def _find_minimum(real: Function, arguments: Arguments) -> Any:
    result, f = _solved(real, arguments)
    x = minimum("find_minimum", lambda x: f(x).sum(), result.x, _failure(result), (-np.inf, np.inf))
    adopt_fields("find_minimum", result, x, constant=())
    result["f_x"] = f(x)[()]
    return result


def _bracket(real: Function, arguments: Arguments) -> Any:
    """A bracket serves to start a solver, which reads only its values."""
    result, f = _solved(real, arguments)
    ends = [asarray(x).sum() for name, x in arguments.items() if name[0] == "x" and x is not None]
    used = f(own_copy(result.bracket[0])).sum() + sum(ends)
    adopt_fields(real.__name__, result, used, constant=()).pop("x")
    return result


with contextlib.suppress(ImportError):  # It is new in SciPy 1.15.
    from scipy.optimize import elementwise

    solver_for(elementwise.find_root)(_find_root)
    solver_for(elementwise.find_minimum)(_find_minimum)
    solver_for(elementwise.bracket_root)(_bracket)
    solver_for(elementwise.bracket_minimum)(_bracket)
