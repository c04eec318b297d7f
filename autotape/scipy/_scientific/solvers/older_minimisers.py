"""`leastsq`, `fmin` and their kin, which give tuples in place of a result object."""

from typing import Any

import numpy as np
import scipy.optimize

from autotape.numpy._arrays.conversion import asarray
from autotape.scipy._scientific.rules import is_recorded
from autotape.scipy._scientific.solvers.calling import Arguments, Function, solve, solver_for
from autotape.scipy._scientific.solvers.minima import minimum
from autotape.scipy._scientific.solvers.roots import adopt_fields, bound, unconverged

_FUNCTIONS = ("f", "func", "fprime", "Dfun")
# The place in the full output of the flag that is 0 after a success. Some give none.
_FLAGS = {
    "brent": None, "fmin": 4, "fmin_bfgs": 6, "fmin_cg": 4, "fmin_powell": 5, "fminbound": 2,
    "golden": None,
}  # fmt: skip


def _minimiser(real: Function, arguments: Arguments) -> Any:
    name, f = real.__name__, bound(arguments.get("f") or arguments["func"], arguments)

    def objective(x: Any) -> Any:
        return asarray(f(x)).reshape(())[()]

    output = solve(real, arguments | {"full_output": True}, _FUNCTIONS)
    flag = _FLAGS[name] and output[_FLAGS[name]]
    limits = [arguments.get("x1", -np.inf), arguments.get("x2", np.inf)]
    x = minimum(name, objective, output[0], unconverged(f"flag {flag}") if flag else None, limits)
    fields = adopt_fields(name, {f"output {i}": y for i, y in enumerate(output)}, x, constant=())
    rest = list(fields.values())[2:-1]
    if arguments.get("full_output"):
        return x, objective(x.copy()) if is_recorded(x) else fields["output 1"], *rest
    return (x, rest[-1]) if arguments.get("retall") else x


@solver_for(scipy.optimize.leastsq)
def leastsq(real: Function, arguments: Arguments) -> Any:
    f = bound(arguments["func"], arguments)
    found, *details, status = solve(real, arguments, _FUNCTIONS)
    failure = None if status in (1, 2, 3, 4) else unconverged(f"status {status}")
    x = minimum("leastsq", lambda x: (asarray(f(x)) ** 2).sum(), found, failure, [-np.inf, np.inf])
    if not details:
        return x, status
    covariance, info, message = details
    covariance = adopt_fields("leastsq", {"cov_x": covariance}, x, constant=())["cov_x"]
    adopt_fields("leastsq", info, x, constant=()).pop("x")
    if is_recorded(x):
        info["fvec"] = asarray(f(x.copy())).reshape(info["fvec"].shape)
    return x, covariance, info, message, status


for _name in _FLAGS:
    solver_for(getattr(scipy.optimize, _name))(_minimiser)
