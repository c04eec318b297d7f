"""`scipy.signal`'s frequency responses, analytic signals and power spectra."""

import itertools
from typing import Any

import numpy as np
import scipy.signal

from autotape.numpy._arrays.conversion import asarray
from autotape.scipy._scientific.formulas import floating, formula_of, is_constant
from autotape.scipy._scientific.rules import numbers
from autotape.scipy._scientific.versions import in_double, unsupported


@formula_of(scipy.signal.freqz)
def freqz(
    b: Any,
    a: Any = 1,
    worN: Any = 512,
    whole: bool = False,
    plot: Any = None,
    fs: Any = 2 * np.pi,
    include_nyquist: bool = False,
) -> tuple[Any, Any]:
    if worN is None or (np.ndim(worN) == 0 and asarray(worN).dtype.kind in "iu"):
        w = scipy.signal.freqz(1, 1, numbers(worN), whole, None, 1, include_nyquist)[0] * fs
    else:
        w = in_double(worN)[None] if np.ndim(worN) == 0 else in_double(worN)
    delay = np.exp(-2j * np.pi * w / fs)

    def response(coefficients: Any) -> Any:
        coefficients = asarray(coefficients)
        coefficients = coefficients if coefficients.ndim else coefficients[None]
        return sum(row * delay**power for power, row in enumerate(coefficients))

    return asarray(w), response(b) / response(a)


@formula_of(scipy.signal.hilbert)
def hilbert(x: Any, N: int | None = None, axis: int = -1) -> Any:
    x = np.moveaxis(floating(x), axis, -1)
    count = x.shape[-1] if N is None else N
    places = np.arange(count)
    gains = np.where(places == 0, 1, np.sign(count - 2 * places) + 1).astype(x.dtype)
    return np.moveaxis(np.fft.ifft(np.fft.fft(x, count) * gains), -1, axis)


@formula_of(scipy.signal.detrend)
def detrend(
    data: Any, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False
) -> Any:
    x = np.moveaxis(floating(data), axis, -1)
    if type in ("constant", "c"):
        return np.moveaxis(x - x.mean(-1, keepdims=True), -1, axis)
    ends, parts = np.unique([0, *np.ravel(numbers(bp)), x.shape[-1]]), []
    for start, stop in itertools.pairwise(ends):
        part = x[..., start:stop]
        ramp = np.arange(stop - start) - (stop - start - 1) / 2
        ramp = (ramp / (np.linalg.norm(ramp) or 1)).astype(x.dtype)
        parts.append(part - part.mean(-1, keepdims=True) - (part @ ramp)[..., None] * ramp)
    return np.moveaxis(np.concatenate(parts, -1), -1, axis)


_detrended = detrend


@formula_of(scipy.signal.welch)
def welch(
    x: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Any, Any]:
    x = np.moveaxis(floating(x), axis, -1)
    if average != "mean" or callable(detrend):
        raise unsupported("welch", "a median, or a function as detrend")
    if isinstance(window, str | tuple):
        if not is_constant(window):
            raise unsupported("welch", "a recorded parameter of its window")
        window = scipy.signal.get_window(numbers(window), min(nperseg or 256, x.shape[-1]))
    window = asarray(window, x.real.dtype)
    length, count = len(window), nfft or len(window)
    step = length - (length // 2 if noverlap is None else noverlap)
    segments = x[..., np.arange(0, x.shape[-1] - length + 1, step)[:, None] + np.arange(length)]
    spectra = np.fft.fft(
        (_detrended(segments, -1, detrend) if detrend else segments) * window, count
    )
    scale = fs * (window**2).sum() if scaling == "density" else window.sum() ** 2
    power, frequencies = (spectra.real**2 + spectra.imag**2).mean(-2) / scale, np.fft.fftfreq(count)
    if return_onesided and x.dtype.kind != "c":
        frequencies = np.fft.rfftfreq(count)
        is_paired = 2 * np.arange(len(frequencies)) % count > 0
        power = power[..., : len(frequencies)] * (1 + is_paired).astype(power.dtype)
    return asarray(frequencies * fs), np.moveaxis(power, -1, axis)


@formula_of(scipy.signal.periodogram)
def periodogram(
    x: Any,
    fs: Any = 1.0,
    window: Any = "boxcar",
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> tuple[Any, Any]:
    x = np.moveaxis(np.moveaxis(asarray(x), axis, 0)[:nfft], 0, axis)
    window = "boxcar" if window is None else window
    return welch(x, fs, window, x.shape[axis], 0, nfft, detrend, return_onesided, scaling, axis)
