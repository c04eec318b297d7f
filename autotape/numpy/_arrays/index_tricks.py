"""`r_`, `c_`, `mgrid` and `ogrid`, which make arrays from indices."""

import pkgutil
from typing import Any

import numpy as np

from autotape.numpy._arrays.conversion import array, asarray
from autotape.numpy._arrays.functions import function_for
from autotape.numpy._arrays.host import adopted, is_plain, require_only_data, values_of


def _parts(key: Any) -> list[Any]:
    items = key if isinstance(key, tuple) else (key,)
    return [[x.start, x.stop, x.step] if isinstance(x, slice) else x for x in items]


def _on_values(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_on_values, key))
    return slice(*values_of(_parts(key)[0])) if isinstance(key, slice) else values_of(key)


def _range(item: Any) -> Any:
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if isinstance(step, complex | np.complexfloating):
        return function_for(np.linspace)(start, item.stop, int(np.abs(step)))
    return function_for(np.arange)(start, item.stop, step)


def _by_name(name: str) -> tuple:
    return pkgutil.resolve_name, (f"autotape.numpy:{name}",)


class Joiner:
    """`r_` or `c_`. The defaults are what a leading string such as "0,2,-1" replaces."""

    def __init__(self, real: Any, *defaults: int) -> None:
        self._real, self._defaults = real, defaults

    def __reduce__(self) -> tuple:
        return _by_name("r_" if isinstance(self._real, type(np.r_)) else "c_")

    def __getitem__(self, key: Any) -> Any:
        if is_plain(_parts(key)):
            return adopted(self._real[_on_values(key)])
        require_only_data(_parts(key))
        items, given = list(key) if isinstance(key, tuple) else [key], []
        if isinstance(items[0], str):
            given = [int(number) for number in items.pop(0).split(",")]
        axis, ndmin, start = *given, *self._defaults[len(given) :]
        parts = [_range(x) if isinstance(x, slice) else x for x in items]
        dtype = function_for(np.result_type)(*(x if np.isscalar(x) else asarray(x) for x in parts))

        def padded(part: Any) -> Any:
            part = asarray(part, dtype)
            missing = max(ndmin - part.ndim, 0)
            before = min(start if start >= 0 else start + missing + 1, missing)
            return part.reshape((1,) * before + part.shape + (1,) * (missing - before))

        return np.concatenate(list(map(padded, parts)), axis)


class Grid:
    """`mgrid` or `ogrid`."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __reduce__(self) -> tuple:
        return _by_name("ogrid" if self._real.sparse else "mgrid")

    def __getitem__(self, key: Any) -> Any:
        if is_plain(_parts(key)):
            return adopted(self._real[_on_values(key)])
        if isinstance(key, slice):
            return _range(key)
        axes = [_range(item).astype(float) for item in key]
        grids = np.meshgrid(*axes, indexing="ij", sparse=self._real.sparse)
        return grids if self._real.sparse else array(grids)
