"""Lets the public ops take `autotape.numpy`'s arrays, at no cost to the package's own calls."""

import functools
import inspect
from typing import Any

from autotape.runtime.dispatch import remembered
from autotape.runtime.mutable import taking_mutables
from autotape.runtime.tensor import Tensor
from autotape.runtime.variable import Variable
from autotape.runtime.widths import Widens

# They give a tensor of anything, or leave each leaf of a nest to an op.
_UNCHANGED = frozenset({"asarray", "from_dlpack", "stop_gradient", "default_rng"})
# NumPy's data tells them a shape or a label, or they give the default dtype as `asarray` does.
_WIDENS = dict.fromkeys("array empty full one_hot ones zeros".split(), Widens.NOTHING)
_WIDENS |= dict.fromkeys(
    """
    bincount choose compress delete insert repeat segment_max segment_mean segment_min segment_sum
    take take_along_axis
    """.split(),
    Widens.INDEXED,
)
_WIDENS |= dict.fromkeys(
    "corrcoef cov digitize gradient interp searchsorted trapezoid".split(), Widens.COORDINATES
)
_ROOMS = ("autotape.ops.", "autotape.interface.")
_OF_OPS = (*_ROOMS, "autotape.gradients.")  # The engine declares a few itself, such as `add`.
# They choose one op by a tensor's spec and their other arguments, and never by a value.
PICKERS = frozenset(
    """
    astype expand_dims log_softmax matrix_transpose max mean min permute_dims pow reshape softmax
    squeeze sum swapaxes
    """.split()
)
# In NumPy they give views.
_VIEWS = frozenset(
    """
    array_split atleast_1d atleast_2d atleast_3d broadcast_to diagonal dsplit
    expand_dims flip fliplr flipud hsplit matrix_transpose moveaxis permute_dims ravel reshape rot90
    split squeeze swapaxes unstack vsplit
    """.split()
)
_wrappers: dict[Any, Any] = {}  # An op is one object under all its names.
namespaces: dict[str, dict[str, Any]] = {}  # The ops in each public module, by its name


def widens_of(name: str) -> Widens:
    """For the public function or the method of this name."""
    return Widens.INDEXED if name == "__getitem__" else _WIDENS.get(name, Widens.DATA)


def admit_mutables(namespace: dict[str, Any]) -> None:
    """Wraps the ops in a public module's globals. A bare op needs no wrapper."""
    # NumPy's functions dispatch to these by name, and `np.save` must not reach `at.save`.
    ops = [n for n, x in namespace.items() if str(getattr(x, "__module__", "")).startswith(_OF_OPS)]
    for name, value in list(namespace.items()):
        is_op = hasattr(type(value), "__code__") and value.__module__.startswith(_ROOMS)
        if is_op and name[0] != "_" and name not in _UNCHANGED and not hasattr(value, "op"):
            if value not in _wrappers:
                wrapper = taking_mutables(value, widens_of(name))
                is_picker = value.__name__ in PICKERS
                wrapper = remembered(wrapper) if is_picker else wrapper
                wrapper = _noting_views(wrapper) if value.__name__ in _VIEWS else wrapper
                _wrappers[value] = wrapper
                wrapper.__module__, wrapper.__qualname__ = namespace["__name__"], name  # For pickle
            namespace[name] = _wrappers[value]
    namespaces[namespace["__name__"]] = {name: namespace[name] for name in ops}


def _noting_views(function: Any) -> Any:
    """So that a Module can refuse to hold `at.transpose(w)`, as it does `w.T`."""

    def view(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if args and type(args[0]) is not Tensor and isinstance(args[0], Variable):
            for each in result if isinstance(result, tuple | list) else (result,):
                args[0]._note_view(each)
        return result

    view.__code__ = view.__code__.replace(co_name=function.__name__)  # For tracebacks
    return functools.wraps(function)(view)


def methods_taking_mutables(cls: Any) -> Any:
    for name, value in list(vars(cls).items()):
        if inspect.isfunction(value) and name[0] != "_":
            setattr(cls, name, taking_mutables(value, Widens.NOTHING))
    return cls
