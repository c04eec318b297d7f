"""Discrete cosine and sine transforms, of types 1 to 4."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ir.forms import rules
from autotape.ir.forms.families import namespace
from autotape.ops.elementwise.casts import asarray, floating, like, widened
from autotape.ops.signal.fourier import layout, resized, scale_for, transform_form, transforms
from autotape.runtime.tensor import Tensor

# By type: the offsets of the inputs and of the outputs, and the half period minus the length
_COSINES = {1: (0, 0, -1), 2: (0.5, 0, 0), 3: (0, 0.5, 0), 4: (0.5, 0.5, 0)}
_SINES = {1: (1, 1, 1), 2: (0.5, 1, 0), 3: (1, 0.5, 0), 4: (0.5, 0.5, 0)}
_INVERSE_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}


def _wave_sum_gradient(g: Tensor, axis: int, a: float, b: float, half: int, sine: bool) -> Tensor:
    return _wave_sum(g, axis=axis, a=b, b=a, half=half, sine=sine)


@op(
    "WaveSum",
    _wave_sum_gradient,
    holomorphic=False,
    form=transform_form(lambda x, **_: rules.strong(x)),
)
def _wave_sum(x: Any, *, axis: int, a: float, b: float, half: int, sine: bool) -> Any:
    """For each k, the sum over j of `x[j] * cos(pi * (j + a) * (k + b) / half)`, or with sines."""
    xp = namespace(x)
    x = xp.moveaxis(x, axis, -1)
    index, dtype = np.arange(x.shape[-1]), jnp.result_type(x, 1j)
    before, after = (
        np.exp(-1j * np.pi * turns / half).astype(dtype) for turns in (index * b, a * (index + b))
    )

    def of_real(values: Any) -> Any:
        sums = transforms(x).fft(values * before if b else values + 0j, 2 * half)[..., : len(index)]
        sums = sums * after if a else sums
        return xp.moveaxis(-sums.imag if sine else sums.real, -1, axis)

    return of_real(x.real) + 1j * of_real(x.imag) if xp.iscomplexobj(x) else of_real(x)


def _transform(
    name: str, x: Any, type: int, s: Any, axes: Any, norm: str | None, orthogonalize: bool | None
) -> Tensor:
    if type not in _INVERSE_TYPES:
        raise InvalidArgumentError(f"{name} got type={type!r}. Use 1, 2, 3 or 4.")
    inverse, sine = name.startswith("i"), "dst" in name
    a, b, extra = (_SINES if sine else _COSINES)[_INVERSE_TYPES[type] if inverse else type]
    orthogonalize = norm == "ortho" if orthogonalize is None else orthogonalize
    end_in, end_out = (0.5**0.5, 0.5**0.5) if orthogonalize else (0.5, 1.0)
    x = floating(x)
    lengths, axes = layout(name, x, s, axes)
    result = resized(widened(x), lengths, axes)
    for length, axis in zip(lengths, axes, strict=True):
        half = length + extra
        if not half:
            raise InvalidArgumentError(f"{name} of type 1 got one value. Give at least two.")
        # Points on an axis of symmetry appear once in the extended signal, and the others twice.
        index = np.arange(length).reshape(-1, *[1] * (x.ndim - 1 - axis))
        before = np.where((index + a) % half == 0, end_in, 1)
        after = np.where((index + b) % half == 0, end_out, 1) * scale_for(norm, 2 * half, inverse)
        result = result * asarray(2 * before, result.dtype)
        result = _wave_sum(result, axis=axis, a=a, b=b, half=half, sine=sine)
        result = result * asarray(after, result.dtype)
    return like(result, x)


def dct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The discrete cosine transform, of length `n` along `axis`, as SciPy's."""
    return _transform("dct", x, type, [n], [axis], norm, orthogonalize)


def dctn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The discrete cosine transform, of lengths `s` along `axes`, as SciPy's."""
    return _transform("dctn", x, type, s, axes, norm, orthogonalize)


def idct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dct`, of length `n` along `axis`, as SciPy's."""
    return _transform("idct", x, type, [n], [axis], norm, orthogonalize)


def idctn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dctn`, of lengths `s` along `axes`, as SciPy's."""
    return _transform("idctn", x, type, s, axes, norm, orthogonalize)


def dst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The discrete sine transform, of length `n` along `axis`, as SciPy's."""
    return _transform("dst", x, type, [n], [axis], norm, orthogonalize)


def dstn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The discrete sine transform, of lengths `s` along `axes`, as SciPy's."""
    return _transform("dstn", x, type, s, axes, norm, orthogonalize)


def idst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dst`, of length `n` along `axis`, as SciPy's."""
    return _transform("idst", x, type, [n], [axis], norm, orthogonalize)


def idstn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Tensor:
    """The inverse of `dstn`, of lengths `s` along `axes`, as SciPy's."""
    return _transform("idstn", x, type, s, axes, norm, orthogonalize)
