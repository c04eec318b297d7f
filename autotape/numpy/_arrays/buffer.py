"""The values that an array shares with its views.

While nothing that is recorded has gone into them, they lie in `memory`, and NumPy itself computes
on them. Otherwise a tensor holds them, and `memory` only lets NumPy work out what a view covers.
"""

from typing import Any

import jax
import numpy as np

from autotape.errors import UnimplementedError
from autotape.gradients.core_ops import with_shape, zeros
from autotape.ir.forms.rules import Shape
from autotape.numpy._arrays import windows
from autotape.numpy._arrays.windows import Window
from autotape.ops.elementwise.complex_parts import imag, make_complex, real
from autotape.runtime.convert import from_data
from autotape.runtime.mutable import Storage
from autotape.runtime.tensor import Tensor


class Buffer(Storage):
    """A `view` argument is a NumPy view of `memory`, or None for all of it. Ops need x64 on."""

    __slots__ = ()

    def __init__(self, tensor: Tensor | None, memory: Any, shape: Shape, dtype: np.dtype) -> None:
        Storage.__init__(self, tensor)
        self.shape, self.dtype = shape, dtype
        self._memory = memory  # In C order. None until it is needed, and a scalar for a scalar.
        self.is_zero = self._is_copied = False
        self.is_exposed = False  # Whether other code may write into `memory` at any time
        self.is_foreign = False  # Whether `memory` is of one of NumPy's own arrays, for good
        self._snapshot: Tensor | None = None
        self._bytes_read = 0

    def note_write(self) -> None:
        Storage.note_write(self)
        self.is_zero = self._is_copied = False
        self._snapshot, self._bytes_read = None, 0

    def replace(self, tensor: Tensor | None) -> None:
        if self.is_foreign and tensor is not None:
            raise TypeError(
                "This array shares the memory of one of NumPy's own, as np.asarray makes it, so it "
                "cannot be watched, or take a value that is being recorded. Use np.array(x)."
            )
        Storage.replace(self, tensor)

    def memory(self) -> Any:
        """For its layout: it may not have the values."""
        if self._memory is None or (
            self.tensor is not None and type(self._memory) is not np.ndarray
        ):
            self._memory = np.empty(self.shape, self.dtype)
        return self._memory

    def values(self) -> Any:
        """`memory`, with the values."""
        self.note_read()
        if self.tensor is not None and not self._is_copied:
            values = self.tensor.numpy().reshape(self.shape)
            if not self._borrow(values):
                self._reclaim()
                self.memory()[...] = values
            self._is_copied = True
        return self._memory

    def hand_to_numpy(self) -> None:
        """Before NumPy writes into `memory`."""
        if self.tensor is not None:
            self.values()
        self.replace(None)
        self._reclaim()

    def read(self, view: Any) -> Tensor:
        self.note_read()
        if view is None:
            return with_shape(self.whole(), self.shape)
        if self.tensor is None and not self.is_zero:
            # Small views are copied until one copy of everything, which all share, is cheaper.
            self._bytes_read += view.nbytes
            if self._bytes_read <= self._memory.nbytes or view.dtype != self.dtype:
                return from_data(view)
        window, is_imaginary = self._window(view)
        block = windows.read(self.whole(), window)
        return block if view.dtype == self.dtype else imag(block) if is_imaginary else real(block)

    def write(self, view: Any, values: Tensor, adding: bool = False) -> None:
        """`values` have the view's shape and dtype, and an identity that no other array has."""
        if view is None:
            return self.replace(self.read(None) + values if adding else values)
        (window, is_imaginary), whole = self._window(view), self.whole()
        if view.dtype != self.dtype:
            old = windows.read(whole, window)
            parts = [real(old), imag(old)]
            parts[is_imaginary] = parts[is_imaginary] + values if adding else values
            values, adding = make_complex(*parts), False
        self.replace(windows.written(whole, window, values, adding))

    def whole(self) -> Tensor:
        """All the values, in any shape."""
        if self.tensor is not None:
            return self.tensor
        if self.is_zero:  # As an op, it is no input that each turn of a loop would add.
            return zeros(shape=self.shape, dtype=self.dtype)
        if self.is_exposed:
            return from_data(self._memory)
        if self._snapshot is None:
            shared = self._lend() if jax.default_device.value is None else None
            self._snapshot = from_data(self._memory) if shared is None else shared
        return self._snapshot

    def copy(self) -> "Buffer":
        """A new buffer with the same tensor, so that gradients by that still flow through it."""
        self.note_read()
        return Buffer(self.whole(), None, self.shape, self.dtype)

    def _window(self, view: np.ndarray) -> tuple[Window, bool]:
        """For a part of complex numbers, their window, and whether it is the imaginary part."""
        size = self.dtype.itemsize
        offset, rest = divmod(address(view) - address(self.memory()), size)
        strides = [s if n > 1 else 0 for n, s in zip(view.shape, view.strides, strict=True)]
        is_part = self.dtype.kind == "c" and view.dtype.char == self.dtype.char.lower()
        if view.dtype != self.dtype and (not is_part or any(s % size for s in strides)):
            raise UnimplementedError(
                f"A view of {self.dtype} bytes as {view.dtype} cannot be recorded. Use astype, or "
                ".real and .imag."
            )
        return Window(offset, view.shape, tuple([s // size for s in strides])), bool(rest)


def address(view: np.ndarray) -> int:
    return view.ctypes.data
