"""How SciPy's solvers call a user's function, which takes and gives `autotape.numpy`'s arrays."""

import functools
import inspect
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from autotape.errors import UnimplementedError
from autotape.numpy._arrays.array import of_numpy
from autotape.numpy._arrays.functions import function_for, replaces
from autotape.numpy._arrays.host import adopted, require_unrecorded
from autotape.runtime.state import current_trace, recording_only
from autotape.scipy._scientific.sparse.array import exported

Function = Callable[..., Any]
Arguments = dict[str, Any]


def own_copy(x: Any) -> Any:
    """A point that SciPy chose, as an array or a scalar."""
    return of_numpy(np.array(x) if isinstance(x, np.ndarray) else np.asarray(x)[()])


def for_scipy(f: Function, state_at: int = 0) -> Function:
    """`f`, on NumPy's own values. The argument at `state_at` is what SciPy varies."""

    def on_values(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        given[state_at] = own_copy(given[state_at])
        result = exported(f(*given, **kwargs))
        return result.copy() if isinstance(result, np.ndarray) else result

    return on_values


def as_tuple(args: Any) -> tuple:
    return args if isinstance(args, tuple) else (args,)


def solver_for(real: Function) -> Callable[[Callable[[Function, Arguments], Any]], Function]:
    """Registers `body(real, arguments)` in place of a solver. It gets the arguments by name."""
    signature = inspect.signature(real)

    def decorate(body: Callable[[Function, Arguments], Any]) -> Function:
        @replaces(real)
        def solver(*args: Any, **kwargs: Any) -> Any:
            if current_trace() is not None:
                raise UnimplementedError(
                    f"{real.__name__} calls Python as it goes, so it cannot be traced. Call it "
                    "outside at.function, checkpoint and traced control flow."
                )
            arguments = signature.bind(*args, **kwargs).arguments
            for name, parameter in signature.parameters.items():
                if parameter.kind is parameter.VAR_KEYWORD:
                    arguments |= arguments.pop(name, {})
            return body(real, arguments)

        return function_for(real)

    return decorate


def solve(real: Function, arguments: Arguments, functions: Container[str], at: int = 0) -> Any:
    """Runs SciPy's solver with nothing recording. `at` is as for `for_scipy`."""

    def given(name: str, value: Any) -> Any:
        if name in functions and callable(value):
            return for_scipy(value, at)
        if name == "x0" and getattr(value, "dtype", None) == np.float32:
            return np.asarray(exported(value), float)  # Or finite differences would round to 0
        return value if name in ("args", "kwargs") else exported(value)

    with recording_only(()):
        return real(**{name: given(name, value) for name, value in arguments.items()})


def on_constant_functions(real: Function) -> Function:
    """SciPy's function. It refuses what is being recorded, also from a function that it calls."""
    name = f"SciPy's {real.__name__}"

    def checked(value: Any) -> Any:
        if not callable(value) or isinstance(value, type):
            return exported(value)

        @functools.wraps(value)
        def function(*args: Any, **kwargs: Any) -> Any:
            require_unrecorded(name, result := value(*args, **kwargs))
            return exported(result)

        return function

    @functools.wraps(real, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        require_unrecorded(name, (args, kwargs))
        return adopted(real(*map(checked, args), **{k: checked(v) for k, v in kwargs.items()}))

    return function
