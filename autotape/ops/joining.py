"""Ops that join several tensors into one."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import CONCAT
from autotape.gradients.declare import register_builtin
from autotape.ir.spec import Spec
from autotape.ops.arguments import one_axis
from autotape.ops.axes import on_axis
from autotape.ops.shapes import ravel
from autotape.runtime.dispatch import STACK, apply, as_function, to_tensor
from autotape.runtime.tensor import Tensor


def tensors_of(name: str, arrays: Iterable[Any]) -> list[Tensor]:
    parts = [to_tensor(part) for part in arrays]
    if not parts:
        raise InvalidArgumentError(f"{name} got no tensors. Pass at least one.")
    return parts


def _pieces(g: Tensor, axis: int, keys: Iterable[Any], wanted: Sequence[bool]) -> list[Any]:
    return [on_axis(g, axis, key) if want else None for key, want in zip(keys, wanted, strict=True)]


def _concat_gradient(
    g: Tensor, parts_spec: Sequence[Spec], axis: int, wanted: Sequence[bool]
) -> list[Any]:
    ends = itertools.accumulate((spec.shape[axis] for spec in parts_spec), initial=0)
    return _pieces(g, axis, itertools.starmap(slice, itertools.pairwise(ends)), wanted)


_concat = as_function(register_builtin(CONCAT, joint=_concat_gradient, holomorphic=False))


def concat(arrays: Iterable[Any], /, axis: int | None = 0) -> Tensor:
    """The tensors joined along an existing axis; with `axis=None`, flattened first."""
    parts = tensors_of("concat", arrays)
    if axis is None:
        return _concat(*map(ravel, parts), axis=0)
    return _concat(*parts, axis=one_axis("concat", axis, parts[0].ndim))


register_builtin(
    STACK,
    joint=lambda g, axis, wanted: _pieces(g, axis, range(len(wanted)), wanted),
    holomorphic=False,
)


def stack(arrays: Iterable[Any], /, axis: int = 0) -> Tensor:
    """The tensors joined along a new axis."""
    parts = tensors_of("stack", arrays)
    return apply(STACK, parts, {"axis": one_axis("stack", axis, parts[0].ndim + 1)})
