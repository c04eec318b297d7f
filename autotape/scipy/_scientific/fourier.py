"""`scipy.fft` and `scipy.fftpack`, on the ops of `autotape.fft`."""

import dataclasses
import inspect
from typing import Any

import numpy as np
import scipy.fft
import scipy.fftpack

from autotape.numpy._arrays.conversion import asarray
from autotape.numpy._arrays.functions import Function, version_of
from autotape.ops.linalg.linear_maps import LinearMap
from autotape.ops.signal import cosine_transforms, fourier
from autotape.scipy._scientific.formulas import floating, formula_of, is_constant, mapped
from autotape.scipy._scientific.rules import numbers
from autotape.scipy._scientific.versions import checked_version, in_double, run, unsupported

_OPS = {
    name: getattr(module, name)
    for module, stems, endings in [
        (fourier, ("fft", "rfft", "hfft"), ("", "2", "n")),
        (cosine_transforms, ("dct", "dst"), ("", "n")),
    ]
    for name in (f"{i}{stem}{ending}" for i in ("", "i") for stem in stems for ending in endings)
}


def _signal(x: Any) -> Any:
    x = floating(x)
    return asarray(x, np.result_type(x.dtype, np.float32))


def _transform(real: Function, name: str, is_fftpack: bool = False) -> None:
    signature = inspect.signature(real)

    @checked_version(real, reads_values=False)
    def transform(*args: Any, **kwargs: Any) -> Any:
        options = signature.bind(*args, **kwargs).arguments
        x = _signal(options.pop("x"))
        options.pop("overwrite_x", None)
        hints = {key: options.pop(key) for key in ("workers", "plan") if key in options}
        if hints:
            scipy.fft.fft([0.0], **hints)  # It raises for a plan, or for a wrong number of workers.
        if (shape := options.pop("shape", None)) is not None:
            if options.get("axes") is None and name[-1] == "n" and np.size(shape) != x.ndim:
                raise ValueError("Without axes, shape needs a length for each dimension.")
            options["s"] = shape
        if x.dtype.kind == "c":  # SciPy ignores it there.
            options.pop("orthogonalize", None)
        if is_fftpack and name.startswith(("idct", "idst")):
            # These are the transforms of the inverse's type, with no division by the length.
            kind = options.get("type", 2)
            return run(_OPS[name[1:]], x, **options | {"type": {2: 3, 3: 2}.get(kind, kind)})
        return run(_OPS[name], x, **options)


def _frequencies(real: Function) -> None:
    @version_of(real)
    def frequencies(n: int, d: Any = 1.0, **options: Any) -> Any:
        return asarray(real(numbers(n), **options)) / d


for _name in _OPS:
    _transform(getattr(scipy.fft, _name), _name)
    if hasattr(scipy.fftpack, _name) and "rfft" not in _name:
        _transform(getattr(scipy.fftpack, _name), _name, is_fftpack=True)
for _real in (scipy.fft.fftfreq, scipy.fft.rfftfreq, scipy.fftpack.rfftfreq):
    _frequencies(_real)
version_of(scipy.fft.fftshift)(lambda x, axes=None: np.fft.fftshift(asarray(x), axes))
version_of(scipy.fft.ifftshift)(lambda x, axes=None: np.fft.ifftshift(asarray(x), axes))


@checked_version(scipy.fftpack.rfft, reads_values=False)
def _packed_rfft(x: Any, n: int | None = None, axis: int = -1, overwrite_x: bool = False) -> Any:
    """Real and imaginary parts in turn, without those that are always 0."""
    x = np.moveaxis(_signal(x), axis, -1)
    spectrum, n = run(fourier.rfft, x, n), x.shape[-1] if n is None else n
    parts = np.stack([spectrum.real, spectrum.imag], -1).reshape(*x.shape[:-1], n // 2 * 2 + 2)
    return np.moveaxis(np.concatenate([parts[..., :1], parts[..., 2 : n + 1]], -1), -1, axis)


@checked_version(scipy.fftpack.irfft, reads_values=False)
def _packed_irfft(x: Any, n: int | None = None, axis: int = -1, overwrite_x: bool = False) -> Any:
    x = np.moveaxis(_signal(x), axis, -1)
    n = x.shape[-1] if n is None else n
    if x.dtype.kind == "c" or n < 1:
        raise TypeError("irfft needs real values, and a length of at least 1.")
    x = x[..., :n]
    zeros = np.zeros((*x.shape[:-1], n // 2 * 2 + 2 - x.shape[-1]), x.dtype)
    parts = np.concatenate([x[..., :1], zeros[..., :1], x[..., 1:], zeros[..., 1:]], -1)
    return np.moveaxis(run(fourier.irfft, parts[..., ::2] + 1j * parts[..., 1::2], n), -1, axis)


def _multiplied(x: Any, period: Any, factor: Function, first: Any = 0.0, last: Any = 0.0) -> Any:
    """A periodic signal with each harmonic times `factor(its angular frequency)`.

    `first` is the factor of the mean. That of an even length's highest harmonic is also multiplied
    by `last`, and only its real part is kept.
    """
    x = in_double(x)
    if x.dtype.kind == "c":
        re, im = (_multiplied(part, period, factor, first, last) for part in (x.real, x.imag))
        return re + 1j * im
    if x.ndim != 1:
        raise unsupported("fftpack", "a periodic signal that is not a vector")
    k = asarray(np.arange(1, len(x) // 2 + 1))
    factors = factor(k * (1.0 if period is None else 2 * np.pi / period))
    factors = np.concatenate([asarray([first]), factors * np.where(2 * k == len(x), last, 1)])
    return run(fourier.irfft, run(fourier.rfft, x) * factors, len(x))


def _hyperbolic(top: int, a: Any, bottom: int, b: Any, k: Any) -> Any:
    """A ratio of cosh (for 1) or sinh (for -1) of `a * k` and `b * k`, which does not overflow."""
    (p, u), (q, v) = ((np.where(c < 0, -1, 1), np.where(c < 0, -c, c) * k) for c in (a, b))
    above = p * -np.expm1(-2 * u) if top < 0 else 1 + np.exp(-2 * u)
    below = q * -np.expm1(-2 * v) if bottom < 0 else 1 + np.exp(-2 * v)
    return np.exp(u - v) * above / below


@formula_of(scipy.fftpack.diff)
def _diff(x: Any, order: int = 1, period: Any = None, _cache: Any = None) -> Any:
    return _multiplied(x, period, lambda k: 1j**order * k**order) if order else asarray(x)


@formula_of(scipy.fftpack.hilbert)
def _hilbert(x: Any, _cache: Any = None) -> Any:
    return _multiplied(x, None, lambda k: np.full(len(k), 1j))


@formula_of(scipy.fftpack.ihilbert)
def _ihilbert(x: Any, _cache: Any = None) -> Any:
    return -_hilbert(x)


@formula_of(scipy.fftpack.tilbert)
def _tilbert(x: Any, h: Any, period: Any = None, _cache: Any = None) -> Any:
    return _multiplied(x, period, lambda k: 1j / np.tanh(h * k))


@formula_of(scipy.fftpack.itilbert)
def _itilbert(x: Any, h: Any, period: Any = None, _cache: Any = None) -> Any:
    return _multiplied(x, period, lambda k: -1j * np.tanh(h * k))


@formula_of(scipy.fftpack.cs_diff)
def _cs_diff(x: Any, a: Any, b: Any, period: Any = None, _cache: Any = None) -> Any:
    return _multiplied(x, period, lambda k: -1j * _hyperbolic(1, a, -1, b, k))


@formula_of(scipy.fftpack.sc_diff)
def _sc_diff(x: Any, a: Any, b: Any, period: Any = None, _cache: Any = None) -> Any:
    return _multiplied(x, period, lambda k: 1j * _hyperbolic(-1, a, 1, b, k))


@formula_of(scipy.fftpack.ss_diff)
def _ss_diff(x: Any, a: Any, b: Any, period: Any = None, _cache: Any = None) -> Any:
    return _multiplied(x, period, lambda k: _hyperbolic(-1, a, -1, b, k), a / b, 1.0)


@formula_of(scipy.fftpack.cc_diff)
def _cc_diff(x: Any, a: Any, b: Any, period: Any = None, _cache: Any = None) -> Any:
    return _multiplied(x, period, lambda k: _hyperbolic(1, a, 1, b, k), 1.0, 1.0)


@formula_of(scipy.fftpack.shift)
def _shift(x: Any, a: Any, period: Any = None, _cache: Any = None) -> Any:
    # SciPy multiplies the highest harmonic by the sum of the cosine and the sine.
    return _multiplied(x, period, lambda k: np.exp(1j * a * k), 1.0, 1 - 1j)


@dataclasses.dataclass(frozen=True)
class _Hankel(LinearMap):
    """It is symmetric: it depends on the sum of the indices, and scales both sides alike."""

    name: str
    parameters: tuple[float, ...]

    def __call__(self, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return getattr(scipy.fft, self.name)(x, *self.parameters)


def _hankel(name: str, a: Any, *parameters: Any) -> Any:
    if not is_constant(parameters):
        raise unsupported(name, "a recorded dln, mu, offset or bias")
    return mapped(_Hankel(name, tuple(map(float, numbers(parameters)))), floating(a))


@formula_of(scipy.fft.fht)
def _fht(a: Any, dln: Any, mu: Any, offset: Any = 0.0, bias: Any = 0.0) -> Any:
    return _hankel("fht", a, dln, mu, offset, bias)


@formula_of(scipy.fft.ifht)
def _ifht(A: Any, dln: Any, mu: Any, offset: Any = 0.0, bias: Any = 0.0) -> Any:
    return _hankel("ifht", A, dln, mu, offset, bias)
