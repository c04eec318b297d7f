"""`scipy.signal`'s convolutions and correlations. Each is a box cut from the full convolution."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.fft
import scipy.signal

from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import Function
from autotape.ops.nn.convolution import conv
from autotape.scipy._scientific.versions import checked_version, inexact, run

Margins = list[tuple[int, int]]


def _operands(in1: Any, in2: Any, mode: str) -> tuple[Any, Any]:
    a, b = asarray(in1), asarray(in2)
    if mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    if a.ndim != b.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    return a, b


def _must_swap(a: Any, b: Any, mode: str, axes: Sequence[int]) -> bool:
    """Whether it is `b` that holds the other, as "valid" needs one of them to."""
    if mode != "valid" or all(a.shape[i] >= b.shape[i] for i in axes):
        return False
    if all(a.shape[i] <= b.shape[i] for i in axes):
        return True
    raise ValueError(
        "For 'valid' mode, one must be at least as large as the other in every dimension"
    )


def _margins(window: Any, mode: str) -> Margins:
    """How far the window reaches past each end of each axis."""
    if mode == "same":
        return [(n // 2, (n - 1) // 2) for n in window.shape]
    return [(n - 1, n - 1) if mode == "full" else (0, 0) for n in window.shape]


def _slide(a: Any, window: Any, margins: Margins) -> Any:
    """The sum of products of `window` with each box of `a`, once that is padded by zeros."""
    dtype = np.result_type(a.dtype, window.dtype)
    a, window = (asarray(x, dtype if dtype.kind in "fc" else float) for x in (a, window))
    sums = run(conv, a[None, ..., None], window[..., None, None], padding=margins)
    return asarray(sums[0, ..., 0], dtype)


def _by_fft(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, b = inexact(*_operands(in1, in2, mode))
    if not (a.size and b.size):
        return asarray(np.zeros(0, a.dtype))
    axes = np.lib.array_utils.normalize_axis_tuple(range(a.ndim) if axes is None else axes, a.ndim)
    if a.ndim and not axes:
        raise ValueError("when provided, axes cannot be empty")
    axes = [i for i in sorted(axes) if 1 not in (a.shape[i], b.shape[i])]  # The others broadcast.
    if _must_swap(a, b, mode, axes):
        a, b = b, a
    lengths = {i: a.shape[i] + b.shape[i] - 1 for i in axes}
    is_real = a.dtype.kind == "f"
    sizes = [scipy.fft.next_fast_len(n, is_real) for n in lengths.values()]
    there, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    full: Any = back(there(a, sizes, axes) * there(b, sizes, axes), sizes, axes) if axes else a * b
    box = []
    for i, size in enumerate(full.shape):
        size = kept = lengths.get(i, size)
        if mode == "same":
            kept = a.shape[i]
        elif mode == "valid" and i in axes:
            kept = a.shape[i] - b.shape[i] + 1
        box.append(slice((size - kept) // 2, (size + kept) // 2))
    return full[tuple(box)]


fftconvolve = checked_version(scipy.signal.fftconvolve, reads_values=False)(_by_fft)
oaconvolve = checked_version(scipy.signal.oaconvolve, reads_values=False)(_by_fft)


@checked_version(scipy.signal.convolve, reads_values=False)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    a, b = _operands(in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    if not a.ndim:
        return a * b
    if _must_swap(a, b, mode, range(a.ndim)):
        a, b = b, a
    dtype = np.result_type(a.dtype, b.dtype)
    if dtype.kind not in "fc":
        method = "direct"  # It is exact.
    elif method == "auto":
        shaped = [np.broadcast_to(0.0, x.shape) for x in (a, b)]
        method = scipy.signal.choose_conv_method(*shaped, mode)
    if method == "fft":
        return asarray(_by_fft(a, b, mode), dtype)
    if mode == "full" and a.size < b.size:
        a, b = b, a
    return _slide(a, np.flip(b), _margins(b, mode))


@checked_version(scipy.signal.correlate, reads_values=False)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, np.flip(asarray(in2)).conj(), mode, method)


def _in_two_dimensions(real: Function, correlates: bool) -> Function:
    @checked_version(real, reads_values=False)
    def function(
        in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
    ) -> Any:
        a, b = _operands(in1, in2, mode)
        fill = asarray(fillvalue)
        if a.ndim != 2 or fill.size != 1:
            raise ValueError(f"{real.__name__} needs two 2-D arrays, and one number to fill with.")
        if boundary not in ("fill", "pad", "wrap", "circular", "symm", "symmetric"):
            raise ValueError("Acceptable boundary flags are 'fill', 'wrap' and 'symm'.")
        if swapped := _must_swap(a, b, mode, (0, 1)):
            a, b = b, a
        # SciPy centres an even window differently here, and conjugates whichever is the smaller.
        margins = [pair[::-1] if correlates else pair for pair in _margins(b, mode)]
        a = asarray(a, np.result_type(a.dtype, b.dtype))
        if boundary in ("fill", "pad"):
            inside = np.pad(np.ones(a.shape, bool), margins)
            a = np.where(inside, np.pad(a, margins), asarray(fill, a.dtype).reshape(()))
        else:
            a = np.pad(a, margins, "symmetric" if boundary.startswith("symm") else "wrap")
        result = _slide(a, b.conj() if correlates else np.flip(b), [(0, 0)] * 2)
        return np.flip(result) if swapped and correlates else result

    return function


convolve2d = _in_two_dimensions(scipy.signal.convolve2d, correlates=False)
correlate2d = _in_two_dimensions(scipy.signal.correlate2d, correlates=True)
