"""Lets the public ops take `autotape.numpy`'s arrays, at no cost to the package's own calls."""

import inspect
from typing import Any

from autotape.runtime.dispatch import remembered
from autotape.runtime.mutable import taking_mutables

# They give a tensor of anything, or leave each leaf of a nest to an op.
_UNCHANGED = frozenset({"asarray", "from_dlpack", "stop_gradient", "default_rng"})
_ROOMS = ("autotape.ops.", "autotape.interface.")
_OF_OPS = (*_ROOMS, "autotape.gradients.")  # The engine declares a few itself, such as `add`.
# They choose one op by a tensor's spec and their other arguments, and never by a value.
PICKERS = frozenset(
    """
    astype expand_dims log_softmax matrix_transpose max mean min permute_dims pow reshape softmax
    squeeze sum swapaxes
    """.split()
)
_wrappers: dict[Any, Any] = {}  # An op is one object under all its names.
namespaces: dict[str, dict[str, Any]] = {}  # The ops in each public module, by its name


def admit_mutables(namespace: dict[str, Any]) -> None:
    """Wraps the ops in a public module's globals. A bare op needs no wrapper."""
    # NumPy's functions dispatch to these by name, and `np.save` must not reach `at.save`.
    ops = [n for n, x in namespace.items() if str(getattr(x, "__module__", "")).startswith(_OF_OPS)]
    for name, value in list(namespace.items()):
        is_op = hasattr(type(value), "__code__") and value.__module__.startswith(_ROOMS)
        if is_op and name[0] != "_" and name not in _UNCHANGED and not hasattr(value, "op"):
            if value not in _wrappers:
                wrapper = taking_mutables(value)
                is_picker = value.__name__ in PICKERS
                wrapper = _wrappers[value] = remembered(wrapper) if is_picker else wrapper
                wrapper.__module__, wrapper.__qualname__ = namespace["__name__"], name  # For pickle
            namespace[name] = _wrappers[value]
    namespaces[namespace["__name__"]] = {name: namespace[name] for name in ops}


def methods_taking_mutables(cls: Any) -> Any:
    for name, value in list(vars(cls).items()):
        if inspect.isfunction(value) and name[0] != "_":
            setattr(cls, name, taking_mutables(value))
    return cls
