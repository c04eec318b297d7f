"""Discrete Fourier transforms."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import conj, op
from autotape.ir.forms import families, rules
from autotape.ir.forms.families import namespace
from autotape.ir.op import Attrs, Form, ShapeRule
from autotape.ir.spec import Spec, make_spec
from autotape.ops.arguments import integer, integers, several_axes
from autotape.ops.axes import span, with_length
from autotape.ops.elementwise.casts import asarray, floating, widened
from autotape.ops.reductions.basic import Axes, count
from autotape.ops.shaping.creation import zeros
from autotape.ops.shaping.joining import concat
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of

# The power of the length by which each norm divides the forward transform
_NORMS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def scale_for(norm: str | None, length: int, inverse: bool) -> float:
    if norm not in _NORMS:
        raise InvalidArgumentError(f'norm is {norm!r}. Use "backward", "ortho" or "forward".')
    return length ** (_NORMS[norm] - 1 if inverse else -_NORMS[norm])


def layout(name: str, x: Tensor, sizes: Any, axes: Any) -> tuple[list[int], Axes]:
    """The length of the transform along each axis, and those axes. None and -1 keep a length."""
    if sizes is not None:
        sizes = integers(name, [-1 if n is None else n for n in np.ravel(sizes)])
        axes = range(-len(sizes), 0) if axes is None else axes
    axes = tuple(range(x.ndim)) if axes is None else several_axes(name, axes, x.ndim)
    sizes = (-1,) * len(axes) if sizes is None else sizes
    lengths = [x.shape[axis] if n == -1 else n for n, axis in zip(sizes, axes, strict=False)]
    if len(sizes) != len(axes) or any(n < 1 for n in lengths):
        raise InvalidArgumentError(
            f"{name} got the lengths {lengths} for the axes {axes} of shape {x.shape}. "
            "Give one length for each axis, of at least 1."
        )
    return lengths, axes


def resized(x: Tensor, lengths: list[int], axes: Axes) -> Tensor:
    """`x` cut short, or padded with zeros."""
    for length, axis in zip(lengths, axes, strict=True):
        missing = length - x.shape[axis]
        if missing > 0:
            x = concat([x, zeros(with_length(x, axis, missing), x.dtype)], axis)
        elif missing < 0:
            x = span(x, axis, None, length)
    return x


def transforms(x: Any) -> Any:
    """The module whose transforms suit `x`. SciPy imports its own at the first use."""
    return scipy.fft if namespace(x) is np else jnp.fft


def transform_form(shape_rule: ShapeRule, batched: Any = families.shifted_axis) -> Form:
    """For a kernel that takes its functions from `transforms`."""

    def checked(x: Spec, **attrs: Any) -> Any:
        rules.require(x.size and not x.weak and x.dtype.char in "fdFD")
        return shape_rule(x, **attrs)

    return families.custom(checked, passes=2, batched=batched)


def _spectrum(x: Spec, shape: rules.Shape) -> Spec:
    return make_spec(shape, np.promote_types(x.dtype, np.complex64))


def _shifted_axes(attrs: Attrs, batch: rules.Shape) -> Attrs:
    return attrs | {"axes": tuple(axis + len(batch) for axis in attrs["axes"])}


@op(
    "Fft",
    lambda g, axes, inverse, scale: _fft(g, axes=axes, inverse=inverse, scale=scale),
    form=transform_form(lambda x, **_: _spectrum(x, x.shape), _shifted_axes),
)
def _fft(x: Any, *, axes: Axes, inverse: bool, scale: float) -> Any:
    x = x.astype(jnp.result_type(x, 1j), copy=False)
    factor = scale * count(x, axes) if inverse else scale
    transform = transforms(x).ifftn if inverse else transforms(x).fftn
    for start in range(0, len(axes), 3):  # XLA transforms at most three axes at once.
        x = transform(x, axes=axes[start : start + 3])
    return x if math.isclose(factor, 1) else x * factor


def _by_bin(spectrum: Any, axis: int, n: int, paired: Any, unpaired: Any) -> Any:
    """Chooses by whether a bin also stands for its mirror image, as all but 0 and n / 2 do."""
    xp = namespace(spectrum)
    bins = xp.arange(n // 2 + 1).reshape(-1, *[1] * (spectrum.ndim - 1 - axis))
    return xp.where((bins == 0) | (2 * bins == n), unpaired, paired)


def _rfft_gradient(g: Tensor, x_spec: Any, axis: int, scale: float, paired: float) -> Tensor:
    return _irfft(g, axis=axis, n=x_spec.shape[axis], scale=scale, paired=paired / 2)


def _rfft_spec(x: Spec, *, axis: int, **_: Any) -> Spec:
    rules.require(not x.is_complex)
    return _spectrum(x, (*x.shape[:axis], x.shape[axis] // 2 + 1, *x.shape[axis + 1 :]))


def _irfft_spec(x: Spec, *, axis: int, n: int, **_: Any) -> Spec:
    rules.require(n > 0 and x.shape[axis] == n // 2 + 1)
    return make_spec((*x.shape[:axis], n, *x.shape[axis + 1 :]), np.finfo(x.dtype).dtype)


@op("RealFft", _rfft_gradient, holomorphic=False, form=transform_form(_rfft_spec))
def _rfft(x: Any, *, axis: int, scale: float, paired: float = 1.0) -> Any:
    spectrum = transforms(x).rfft(x, axis=axis)
    spectrum = spectrum if scale == 1 else spectrum * scale
    if paired == 1:
        return spectrum
    return _by_bin(spectrum, axis, x.shape[axis], spectrum * paired, spectrum)


@op(
    "InverseRealFft",
    lambda g, axis, scale, paired: _rfft(g, axis=axis, scale=scale, paired=paired * 2),
    holomorphic=False,
    form=transform_form(_irfft_spec),
)
def _irfft(x: Any, *, axis: int, n: int, scale: float, paired: float = 1.0) -> Any:
    # Not every backend ignores the imaginary part of the unpaired bins.
    return transforms(x).irfft(_by_bin(x, axis, n, x * paired, x.real), n, axis) * (scale * n)


def _complex(name: str, x: Any, s: Any, axes: Any, norm: str | None, inverse: bool) -> Tensor:
    x = widened(floating(x))
    lengths, axes = layout(name, x, s, axes)
    scale = scale_for(norm, math.prod(lengths), inverse)
    return _fft(resized(x, lengths, axes), axes=axes, inverse=inverse, scale=scale)


def _from_real(name: str, x: Any, s: Any, axes: Any, norm: str | None, inverse: bool) -> Tensor:
    x = widened(floating(x))
    lengths, axes = layout(name, x, s, axes)
    if spec_of(x).is_complex or not axes:
        raise InvalidArgumentError(
            f"{name} got {x.dtype} and the axes {axes}. Pass real values and at least one axis."
        )
    scale = scale_for(norm, math.prod(lengths), inverse)
    x = _rfft(resized(x, lengths, axes), axis=axes[-1], scale=scale)
    x = _fft(x, axes=axes[:-1], inverse=False, scale=1.0) if axes[:-1] else x
    return conj(x) if inverse else x


def _to_real(name: str, x: Any, s: Any, axes: Any, norm: str | None, inverse: bool) -> Tensor:
    x = widened(floating(x))
    lengths, axes = layout(name, x, s, axes)
    if axes and (s is None or np.ravel(s)[-1] is None):
        lengths[-1] = 2 * (lengths[-1] - 1)
    if not axes or not lengths[-1]:
        raise InvalidArgumentError(
            f"{name} would give no values for shape {x.shape}. Name an axis and a length."
        )
    x = resized(x if inverse else conj(x), [*lengths[:-1], lengths[-1] // 2 + 1], axes)
    x = _fft(x, axes=axes[:-1], inverse=True, scale=1.0) if axes[:-1] else x
    scale = scale_for(norm, math.prod(lengths), inverse)
    return _irfft(x, axis=axes[-1], n=lengths[-1], scale=scale)


def fft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform, of length `n` along `axis`.

    Args:
        x, axis: The signal, and the axis to transform.
        n: The signal is cut or padded with zeros to this length.
        norm: Which direction is divided by `n`: "backward" (None) or "forward". "ortho" divides
            both by `sqrt(n)`.

    >>> at.fft.fft([1.0, 2.0]).real
    Tensor([ 3., -1.], shape=(2,), dtype=float32)
    """
    return _complex("fft", x, [n], [axis], norm, inverse=False)


def fft2(x: Any, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`fftn`, along the last two axes by default."""
    return _complex("fft2", x, s, axes, norm, inverse=False)


def fftn(x: Any, /, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform, of lengths `s` along `axes`."""
    return _complex("fftn", x, s, axes, norm, inverse=False)


def ifft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`, of length `n` along `axis`."""
    return _complex("ifft", x, [n], [axis], norm, inverse=True)


def ifft2(x: Any, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`ifftn`, along the last two axes by default."""
    return _complex("ifft2", x, s, axes, norm, inverse=True)


def ifftn(x: Any, /, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `fftn`, of lengths `s` along `axes`."""
    return _complex("ifftn", x, s, axes, norm, inverse=True)


def rfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The non-negative frequencies of a real signal's transform, of length `n` along `axis`."""
    return _from_real("rfft", x, [n], [axis], norm, inverse=False)


def rfft2(x: Any, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`rfftn`, along the last two axes by default."""
    return _from_real("rfft2", x, s, axes, norm, inverse=False)


def rfftn(x: Any, /, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The non-negative frequencies of a real signal's transform, of lengths `s` along `axes`."""
    return _from_real("rfftn", x, s, axes, norm, inverse=False)


def irfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`, of length `n` along `axis`."""
    return _to_real("irfft", x, [n], [axis], norm, inverse=True)


def irfft2(x: Any, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`irfftn`, along the last two axes by default."""
    return _to_real("irfft2", x, s, axes, norm, inverse=True)


def irfftn(x: Any, /, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `rfftn`, of lengths `s` along `axes`."""
    return _to_real("irfftn", x, s, axes, norm, inverse=True)


def hfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The real transform of half a Hermitian signal, of length `n` along `axis`."""
    return _to_real("hfft", x, [n], [axis], norm, inverse=False)


def hfft2(x: Any, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`hfftn`, along the last two axes by default."""
    return _to_real("hfft2", x, s, axes, norm, inverse=False)


def hfftn(x: Any, /, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The real transform of half a Hermitian signal, of lengths `s` along `axes`."""
    return _to_real("hfftn", x, s, axes, norm, inverse=False)


def ihfft(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`, of length `n` along `axis`."""
    return _from_real("ihfft", x, [n], [axis], norm, inverse=True)


def ihfft2(x: Any, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`ihfftn`, along the last two axes by default."""
    return _from_real("ihfft2", x, s, axes, norm, inverse=True)


def ihfftn(x: Any, /, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `hfftn`, of lengths `s` along `axes`."""
    return _from_real("ihfftn", x, s, axes, norm, inverse=True)


def _frequencies(name: str, n: int, d: Any, dtype: Any, device: Any, half: bool) -> Tensor:
    if integer(name, n) < 1:
        raise InvalidArgumentError(f"{name} got n={n}. Use a length of at least 1.")
    bins = np.arange(n // 2 + 1) if half else (np.arange(n) + n // 2) % n - n // 2
    return asarray(asarray(bins, float) / n / d, dtype, device)


def fftfreq(n: int, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, dtype, device, half=False)


def rfftfreq(n: int, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each bin of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device, half=True)


def _shifted(name: str, x: Any, axes: Any, inverse: bool) -> Tensor:
    x = to_tensor(x)
    for axis in several_axes(name, axes, x.ndim):
        cut = (x.shape[axis] + (not inverse)) // 2
        x = concat([span(x, axis, cut, None), span(x, axis, None, cut)], axis)
    return x


def fftshift(x: Any, /, axes: Any = None) -> Tensor:
    """`x` rolled so that frequency 0 is in the middle of `axes`, or of all axes."""
    return _shifted("fftshift", x, axes, inverse=False)


def ifftshift(x: Any, /, axes: Any = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes, inverse=True)
