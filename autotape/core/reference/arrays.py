"""The fields of `autotape.numpy`'s arrays, and the places where the compiled core has shortcuts."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from autotape.core.reference.hooks import hooks


class StorageFields:
    """What an array shares with its views. `runtime.mutable.Storage` and `Buffer` set the fields.

    The compiled core lets `_memory` and a tensor share large values until NumPy is to write. This
    one always copies.
    """

    __slots__ = (
        "tensor", "was_written", "_version", "_trace", "_open_axes", "shape", "dtype", "is_zero",
        "is_exposed", "is_foreign", "_memory", "_is_copied", "_snapshot", "_bytes_read",
    )  # fmt: skip

    def _lend(self) -> Any:
        """A tensor that shares `_memory`, or None."""

    def _borrow(self, values: Any) -> bool:
        """Whether `_memory` now shares these values of a tensor."""
        return False

    def _reclaim(self) -> None:
        """Ends any sharing. `_memory` may move, and the arrays' views then follow it."""


class ArrayFields:
    __slots__ = ("_storage", "_view", "_base", "_cache", "__weakref__")
    _storage: Any
    _view: Any  # A NumPy view of the storage's memory, or None for all of it
    _set_shape: Callable[[Any], None]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._storage.shape if self._view is None else self._view.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._set_shape(shape)

    @property
    def dtype(self) -> Any:
        return self._storage.dtype if self._view is None else self._view.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class ProxyFields:
    __slots__ = ("_array", "_cache", "__weakref__")


class Mirror:
    """Calls `general`, a function or a method of arrays. The compiled core may spare it its Python.

    It then calls `in_numpy` on plain operands, and does the following on recorded ones. A call with
    `out`, or with more than `max_args` positional arguments, always goes to `general`.

    | `route` | On recorded operands |
    |---|---|
    | "ufunc" | Calls `op`, if no operand needs a cast. Otherwise as "function" |
    | "function", "method" | Copies a template from `hooks.trace_function(subject, ...)` |
    | "plain_method" | Declines |
    | "view" | Calls `in_numpy` on the layout, if that gives a view |
    | "layout" | Calls `in_numpy` on the layout. With the subject `numpy.zeros` it gives zeros |
    | "zeros" | Declines. A plain result is zeros |
    | "array", "asarray", "copy" | Stacks float64 or complex128 values, or copies an array |
    | "part" | Calls `op` on a complex scalar. It declines any array |
    | "number" | Records `op` on `max_args` float64 scalars, with `in_numpy`'s value, weakly typed |
    | "reading" | Calls `in_numpy` on the value of a float64 scalar |

    For the last two, `in_numpy` is a function of Python's, and its results are left as they are.
    """

    def __init__(
        self,
        general: Callable[..., Any],
        route: str,
        in_numpy: Callable[..., Any],
        subject: Any = None,
        max_args: int = 64,
        op: Any = None,
    ) -> None:
        self._general = general

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._general(*args, **kwargs)

    def as_function(self) -> Callable[..., Any]:
        """The same as a new function, which can be a method and take another's name."""
        return lambda *args, **kwargs: self._general(*args, **kwargs)


def bind_array_operators(mirrors: Mapping[str, Mirror]) -> None:
    """Gives the ufunc of each operator, such as "add", once the classes have all their methods."""


holders: dict[int, Any] = {}  # By id, the objects of hooked libraries that may hold such arrays


def meets_arrays(*args: Any) -> bool:
    """Whether a function of a hooked library that gets these arguments may meet such an array.

    This runs on every call, so it looks only at the first item of a list.
    """
    state = hooks.local.state
    if state.recorders or state.trace is not None or state.open_axes:
        return True
    for x in args:
        for _ in range(2):
            if (type(x) is list or type(x) is tuple) and x:
                x = x[0]
        if issubclass(type(x), hooks.mutable_type) or id(x) in holders:
            return True
    return False
