"""Adds up the terms of gradients."""

from collections.abc import Container
from typing import Any

from autotape.gradients.core_ops import add, cast
from autotape.gradients.rule import Patch
from autotape.ir.forms.rules import FLOAT32, HALF_PRECISION
from autotape.runtime.tensor import Tensor


class Sums:
    """Running sums by key. Sums of half-precision terms are kept in float32."""

    def __init__(self) -> None:
        self._sums: dict[Any, Tensor] = {}
        self._narrow: dict[Any, Any] = {}

    def add(self, key: Any, term: Tensor | Patch) -> None:
        total = self._sums.get(key)
        if total is None:
            self._sums[key] = term.dense() if isinstance(term, Patch) else term
            return
        if total.dtype in HALF_PRECISION:
            self._narrow[key] = total.dtype
            total = cast(total, FLOAT32)
        if isinstance(term, Patch):
            self._sums[key] = term.add_to(total)
        else:
            self._sums[key] = add(total, cast(term, FLOAT32) if key in self._narrow else term)

    def peek(self, key: Any) -> tuple[Tensor, Any]:
        """A sum as it stands, and the dtype that `take` would give it if it was widened."""
        return self._sums[key], self._narrow.get(key)

    def resume(self, key: Any, total: Tensor, narrow: Any) -> None:
        """Goes on from what `peek` gave."""
        self._sums[key] = total
        if narrow is not None:
            self._narrow[key] = narrow

    def keys(self) -> Container[Any]:
        return self._sums.keys()

    def drop(self, key: Any) -> None:
        del self._sums[key]
        self._narrow.pop(key, None)

    def take(self, key: Any) -> Tensor | None:
        total = self._sums.pop(key, None)
        if total is not None and key in self._narrow:
            return cast(total, self._narrow.pop(key))
        return total
