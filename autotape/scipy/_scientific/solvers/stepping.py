"""`scipy.integrate.ode`, which has no derivative, and says so."""

from typing import Any

import numpy as np
import scipy.integrate

from autotape.errors import CutGradientError
from autotape.numpy._arrays.host import needs_ops, substituted
from autotape.scipy._scientific.rules import as_tensor, numbers

_REFUSAL = (
    "scipy.integrate.ode keeps its state in compiled code, and so passes no gradient, but it got a "
    "value that is being recorded. Use solve_ivp or odeint, or an option of the library that does. "
    "If no gradient is meant, pass x.numpy()."
)


def _is_recorded(value: Any) -> bool:
    found: list[bool] = []
    substituted(value, lambda x: found.append(needs_ops(as_tensor(x))))
    return any(found)


class ode(scipy.integrate.ode):
    """SciPy's `ode`. It raises for a value that is being recorded."""

    __module__ = "autotape.scipy.integrate"
    f: Any

    def set_initial_value(self, y: Any, t: Any = 0.0) -> Any:
        """Sets the state and the time."""
        if _is_recorded((y, t)):
            raise CutGradientError(_REFUSAL)
        return super().set_initial_value(np.array(numbers(y), ndmin=1), numbers(t))

    def integrate(self, t: Any, step: bool = False, relax: bool = False) -> Any:
        """Advances to `t`."""
        f, is_cut = self.f, _is_recorded(t)

        def on_values(*args: Any) -> Any:
            # SciPy would replace an error that is raised here with one about tuples.
            nonlocal is_cut
            slope = f(*args)
            is_cut = is_cut or _is_recorded(slope)
            return numbers(slope)

        self.f = on_values
        try:
            y = super().integrate(numbers(t), step, relax)
        finally:
            self.f = f
        if is_cut:
            raise CutGradientError(_REFUSAL)
        return y
