"""How SciPy's solvers call a user's function, which takes and gives `autotape.numpy`'s arrays."""

import functools
import inspect
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from autotape.errors import UnimplementedError
from autotape.numpy._arrays.array import of_numpy, scalar
from autotape.numpy._arrays.functions import function_for, replaces
from autotape.numpy._arrays.host import adopted, require_unrecorded, substituted, value_of
from autotape.runtime.mutable import Mutable
from autotape.runtime.state import current_trace, recorders_elsewhere, recording_only
from autotape.runtime.tensor import Operand, spec_of
from autotape.scipy._scientific.rules import is_recorded, refusing
from autotape.scipy._scientific.solvers.runs import as_one_step
from autotape.scipy._scientific.sparse.array import exported

Function = Callable[..., Any]
Arguments = dict[str, Any]


def own_copy(x: Any) -> Any:
    """A point that SciPy chose, as an array or a scalar."""
    if type(x) is float:
        return of_numpy(np.float64(x))
    return of_numpy(np.array(x) if isinstance(x, np.ndarray) else np.asarray(x)[()])


def read(x: Any) -> Any:
    """The values of a function's result, which are no cut, since the solver adds the derivative."""
    if type(x) is list or type(x) is tuple:
        return list(map(read, x))
    if type(x) is scalar and (storage := x._storage).shape == ():  # The usual case, made quick
        if (tensor := storage.tensor) is None:
            return storage.values()[()]
        if not spec_of(tensor).axes:
            return tensor._stored()
    if not isinstance(x, Operand):
        return x
    if spec_of(x).axes or (isinstance(x, Mutable) and x._storage.tensor is None):
        return value_of(x)  # This raises for a batch.
    return np.asarray(x._current()._stored(), x.dtype)


def for_scipy(f: Function, state_at: int = 0) -> Function:
    """`f`, on NumPy's own values. The argument at `state_at` is what SciPy varies."""

    def on_values(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        given[state_at] = own_copy(given[state_at])
        with recording_only(()):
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
            with as_one_step():
                return body(real, arguments)

        return function_for(real)

    return decorate


def solve(
    real: Function,
    arguments: Arguments,
    functions: Container[str],
    at: int = 0,
    keeps_recording: bool = False,
) -> Any:
    """Runs SciPy's solver. `at` is as for `for_scipy`.

    With `keeps_recording` the open recorders stay so, and follow any value that a function keeps.
    """

    def given(name: str, value: Any) -> Any:
        if name in functions and callable(value):
            return for_scipy(value, at)
        if name == "x0" and getattr(value, "dtype", None) == np.float32:
            return np.asarray(exported(value), float)  # Or finite differences would round to 0
        return value if name in ("args", "kwargs") else exported(value)

    with recording_only(()):
        plain = {name: given(name, value) for name, value in arguments.items()}
        if not keeps_recording:
            return real(**plain)
    return real(**plain)


def on_constant_functions(real: Function) -> Function:
    """SciPy's function. It refuses what is being recorded, also from a function that it calls."""
    name = f"SciPy's {real.__name__}"

    @functools.wraps(real, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        lost: list[Any] = []  # A value that another thread's tape tracks

        def given(value: Any) -> Any:
            require_unrecorded(name, value, in_any_thread=False)
            if not lost and recorders_elsewhere():
                substituted(value, lambda x: lost.append(x) if is_recorded(x) else None)
            return exported(value)

        def checked(value: Any) -> Any:
            if not callable(value) or isinstance(value, type):
                return given(value)
            return functools.wraps(value)(lambda *args, **kwargs: given(value(*args, **kwargs)))

        result = real(*map(checked, args), **{k: checked(v) for k, v in kwargs.items()})
        return _refused(name, lost, result) if lost else adopted(result)

    return function


def _refused(name: str, inputs: list[Any], result: Any) -> Any:
    if isinstance(result, dict):
        result.update({key: _refused(name, inputs, value) for key, value in result.items()})
    elif type(result) in (tuple, list):
        return type(result)(_refused(name, inputs, item) for item in result)
    elif isinstance(result, np.ndarray | float | complex) and np.asarray(result).dtype.kind in "fc":
        return refusing(name, inputs, result, "it has no differentiable version.")
    return result
