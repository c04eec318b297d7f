"""How the transforms hand mutable arrays to a user's function, and take them back."""

import functools
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from autotape.ir.settings import current_settings, in_64_bits
from autotape.ir.surroundings import reachable
from autotape.ops.elementwise.casts import asarray, identity
from autotape.runtime.convert import DATA_TYPES
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.mutable import Mutable, lowered, raised
from autotape.runtime.tensor import Tensor
from autotape.transforms.tracing.open_trace import OpenTrace

Function = Callable[..., Any]
_NUMPY = ("autotape.numpy", "autotape.scipy")


def is_numpy_code(f: Any) -> bool:
    """Whether `f`, or something that it calls, names `autotape.numpy` or one of its arrays."""
    return Mutable._of is not None and any(map(_is_of_numpy, reachable(f)))


def _is_of_numpy(item: Any) -> bool:
    if not isinstance(item, types.ModuleType):
        home = item if isinstance(item, types.FunctionType | type) else type(item)
        return str(home.__module__).startswith(_NUMPY)
    own = sys.modules.get("autotape.numpy")
    if item.__name__.startswith("autotape"):
        return item.__name__.startswith(_NUMPY)
    return any(value is own for value in vars(item).values())


def has_arrays(leaves: Iterable[Any]) -> bool:
    return Mutable._of is not None and any(isinstance(leaf, Mutable) for leaf in leaves)


def as_array(leaf: Any) -> Any:
    """NumPy's or JAX's data as a mutable array of its own dtype. A Python number stays weak."""
    if not isinstance(leaf, DATA_TYPES):
        return leaf
    tensor = in_64_bits(to_tensor, leaf)
    return Mutable._of(tensor, is_scalar=not hasattr(leaf, "__len__"))


def copied(array: Mutable) -> Any:
    """A new array, under a new identity."""
    return array._like(in_64_bits(identity, array._read_as_operand()))


def settled(leaf: Any) -> Any:
    """A result as a tensor, or as a mutable array that no later write can change."""
    return leaf._like(leaf._read_as_operand()) if isinstance(leaf, Mutable) else asarray(leaf)


class OuterWrites:
    """Lets traced code write into arrays from outside: their new values become further results."""

    def __init__(self, trace: OpenTrace) -> None:
        self._trace = trace
        self._storages: list[Any] = []
        self.happened = False  # Those that NumPy made are done, and so the trace cannot be reused.

    def results_of(self, body: Callable[[], list[Tensor]]) -> list[Tensor]:
        before = self._trace.written = {}
        try:
            results = body()
            self._storages = [s for s, old in before.items() if s.tensor is not old]
            return [*results, *(storage.tensor for storage in self._storages)]
        finally:
            self.happened, self._trace.written = bool(before), None
            for storage, old in before.items():
                storage.tensor = old

    def commit(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Writes the new values. Gives the other results."""
        count = len(outputs) - len(self._storages)
        for storage, value in zip(self._storages, outputs[count:], strict=True):
            storage.replace(value)
        return outputs[:count]


def write_back(argument: Any, value: Tensor) -> None:
    """Repeats on a caller's array what a function did to the copy that it was given."""
    if isinstance(argument, Mutable):
        argument._overwrite(value)
    elif isinstance(argument, np.ndarray):
        argument[...] = value


class Bridge:
    """For a construct whose operands are all mutable arrays to its bodies, if any is one.

    The construct itself runs on tensors, with 64-bit types, and its bodies under the caller's
    settings.
    """

    def __init__(self) -> None:
        self._settings = current_settings()

    @staticmethod
    def is_needed(bodies: Iterable[Any], operands: Any) -> bool:
        return Mutable._of is not None and (
            has_arrays(jax.tree.leaves(operands)) or is_numpy_code(list(bodies))
        )

    def run(self, construct: Function, *args: Any, **kwargs: Any) -> Any:
        return raised(in_64_bits(lambda: construct(*lowered(args), **kwargs)))

    def body(self, f: Function, writable: int = 0) -> Function:
        """`f`, on tensors. A write into any but its first `writable` arguments would be lost."""

        @functools.wraps(f, updated=())
        def on_tensors(*args: Any, **kwargs: Any) -> Any:
            arrays = (*raised(args[:writable]), *jax.tree.map(_read_only, args[writable:]))
            with self._settings.applied():
                return lowered(f(*arrays, **kwargs))

        return on_tensors


def _read_only(leaf: Any) -> Any:
    if type(leaf) is not Tensor:
        return leaf
    array = Mutable._of(leaf)
    if leaf.ndim:
        array.setflags(write=False)
    return array
