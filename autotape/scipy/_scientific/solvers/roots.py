"""SciPy's root finders, differentiable."""

from typing import Any

import numpy as np
import scipy.optimize

from autotape.numpy._arrays.host import adopted
from autotape.scipy._scientific.rules import is_recorded, refusing
from autotape.scipy._scientific.solvers.calling import (
    Arguments,
    Function,
    as_tuple,
    solve,
    solver_for,
)
from autotape.scipy._scientific.solvers.implicit import implicit

_FUNCTIONS = ("f", "fun", "func", "fprime", "fprime2", "jac")


def bound(f: Function, arguments: Arguments, *flags: str) -> Function:
    """`f` of the unknown alone. If one of the `flags` is True, it returns derivatives too."""
    args = as_tuple(arguments.get("args", ()))
    gives_more = any(isinstance(x, int | np.bool_) and x for x in map(arguments.get, flags))
    return (lambda x: f(x, *args)[0]) if gives_more else lambda x: f(x, *args)


def unconverged(message: Any) -> str:
    return f"it did not converge ({str(message).strip()}). Change its start or its options."


def adopt_fields(name: str, result: dict[str, Any], x: Any, constant: tuple[str, ...]) -> Any:
    """Puts `x` in a result. Its other floats depend on the solver's path, unless `constant`."""

    def field(key: str, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(field(key, item) for item in value)
        is_float = isinstance(value, np.ndarray | float) and np.asarray(value).dtype.kind in "fc"
        if is_float and key not in (*constant, "x") and is_recorded(x):
            reason = f"`{key}` is the solver's own estimate. Compute it from `x` instead."
            return refusing(name, [x], value, reason)
        return adopted(value)

    result.update({key: field(key, value) for key, value in result.items()})
    result["x"] = x
    return result


def _scalar_root(name: str, arguments: Arguments, status: Any, *flags: str) -> Any:
    failure = None if status.converged else unconverged(status.flag)
    slack = max(10 * (arguments.get("xtol") or arguments.get("tol") or 0), 1e-5)
    f = bound(arguments.get("f") or arguments["func"], arguments, *flags)
    return implicit(name, f, status.root, failure, slack)


def _scalar_finder(real: Function, arguments: Arguments) -> Any:
    if real.__name__ == "newton" and "args" in arguments:  # It unpacks any sequence.
        arguments["args"] = tuple(arguments["args"])
    result = solve(real, arguments | {"full_output": True}, _FUNCTIONS)
    if len(result) == 3:  # `newton` on an array of independent problems
        failure = None if result.converged.all() else unconverged("in some elements")
        x = implicit("newton", bound(arguments["func"], arguments), result.root, failure)
        return result._replace(root=x) if arguments.get("full_output") else x
    status = result[1]
    status.root = _scalar_root(real.__name__, arguments, status)
    return (status.root, status) if arguments.get("full_output") else status.root


@solver_for(scipy.optimize.root_scalar)
def root_scalar(real: Function, arguments: Arguments) -> Any:
    status = solve(real, arguments, _FUNCTIONS)
    status.root = _scalar_root("root_scalar", arguments, status, "fprime", "fprime2")
    return status


@solver_for(scipy.optimize.root)
def root(real: Function, arguments: Arguments) -> Any:
    result = solve(real, arguments, _FUNCTIONS)
    failure = None if result.success else unconverged(result.message)
    x = implicit("root", bound(arguments["fun"], arguments, "jac"), result.x, failure)
    return adopt_fields("root", result, x, constant=("fun",) if result.success else ())


@solver_for(scipy.optimize.fsolve)
def fsolve(real: Function, arguments: Arguments) -> Any:
    found, info, status, message = solve(real, arguments | {"full_output": True}, _FUNCTIONS)
    failure = None if status == 1 else unconverged(message)
    x = implicit("fsolve", bound(arguments["func"], arguments), found, failure)
    if arguments.get("full_output"):
        adopt_fields("fsolve", info, x, constant=() if failure else ("fvec",)).pop("x")
        return x, info, status, message
    if failure:
        solve(real, arguments, _FUNCTIONS)  # For SciPy's own warning or error
    return x


@solver_for(scipy.optimize.fixed_point)
def fixed_point(real: Function, arguments: Arguments) -> Any:
    found, f, args = (
        solve(real, arguments, _FUNCTIONS),
        arguments["func"],
        arguments.get("args", ()),
    )
    return implicit("fixed_point", lambda x: -x + f(x, *args), found[()])


for _name in ("bisect", "brenth", "brentq", "newton", "ridder", "toms748"):
    solver_for(getattr(scipy.optimize, _name))(_scalar_finder)
