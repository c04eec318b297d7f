"""`dblquad`, which is one `quad` inside another, as in SciPy."""

from typing import Any

import scipy.integrate

from autotape.numpy._arrays.functions import function_for
from autotape.scipy._scientific.rules import is_recorded, numbers, refusing
from autotape.scipy._scientific.solvers.calling import Arguments, Function, solver_for


@solver_for(scipy.integrate.dblquad)
def dblquad(real: Function, arguments: Arguments) -> Any:
    func, args = arguments["func"], tuple(arguments.get("args", ()))
    options = {name: arguments[name] for name in ("epsabs", "epsrel") if name in arguments}
    quad, errors = function_for(scipy.integrate.quad), []

    def inner(x: Any) -> Any:
        ends = (end(x) if callable(end) else end for end in (arguments["gfun"], arguments["hfun"]))
        value, error = quad(func, *ends, (x, *args), **options)
        errors.append(numbers(error))
        return value

    value, error = quad(inner, arguments["a"], arguments["b"], **options)
    error = max([numbers(error), *errors])
    if is_recorded(value):
        error = refusing("dblquad", [value], error, "it is an estimate of the error.")[()]
    return value, error
