"""The parts that shape rules are made of. Each raises `NotCovered` where JAX must decide."""

from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from autotape.ir.caches import UNBOUNDED, memoized
from autotape.ir.spec import ElementType, Spec, make_spec

Shape = tuple[int, ...]
BOOL: np.dtype = np.dtype(bool)
FLOAT32: np.dtype = np.dtype(np.float32)
FLOAT64: np.dtype = np.dtype(np.float64)
HALF_PRECISION = frozenset({np.dtype(jnp.float16), np.dtype(jnp.bfloat16)})


class NotCovered(ValueError):
    """A shape rule leaves these arguments to the kernel, which may accept or refuse them."""


def require(condition: object) -> None:
    if not condition:
        raise NotCovered


def kind_of(dtype: np.dtype) -> str:
    """NumPy's letter for the kind, with "f" for bfloat16, and "V" for narrower floats."""
    if dtype in HALF_PRECISION:
        return "f"
    return "V" if dtype.kind == "f" and dtype.itemsize == 1 else dtype.kind


def default_int() -> np.dtype:
    return np.dtype(np.int64 if jax.enable_x64.value else np.int32)


def promoted(specs: Iterable[Spec | ElementType]) -> tuple[np.dtype, bool]:
    """The dtype that JAX promotes them to, and whether it is weak."""
    return _promoted(jax.enable_x64.value, frozenset([(s.dtype, s.weak) for s in specs]))


@memoized("promotions", UNBOUNDED)
def _promoted(x64: bool, types: frozenset[tuple[np.dtype, bool]]) -> tuple[np.dtype, bool]:
    require(types and all(kind_of(dtype) != "V" for dtype, _ in types))
    examples = [dtype.type(0).item() if weak else dtype for dtype, weak in types]
    # A weak type that no Python number has promotes differently from function to function.
    for (dtype, _), example in zip(types, examples, strict=True):
        require(jax.dtypes.result_type(example) == dtype)
    dtype, weak = jax.dtypes.result_type(*examples, return_weak_type_flag=True)
    return np.dtype(dtype), weak


def broadcast_shape(*shapes: Shape) -> Shape:
    """`np.broadcast_shapes`, at a tenth of its cost."""
    result = shapes[0]
    for shape in shapes:
        if shape == result or not shape:
            continue
        longer, shorter = (shape, result) if len(shape) > len(result) else (result, shape)
        sizes = list(longer)
        for axis, size in enumerate(shorter, len(longer) - len(shorter)):
            if sizes[axis] == 1:
                sizes[axis] = size
            else:
                require(size == 1 or size == sizes[axis])
        result = tuple(sizes)
    return result


def reduced_shape(shape: Shape, axis: Sequence[int], keepdims: bool) -> Shape:
    require(not axis or 0 <= min(axis) and max(axis) < len(shape))
    if keepdims:
        return tuple([1 if i in axis else size for i, size in enumerate(shape)])
    return tuple([size for i, size in enumerate(shape) if i not in axis])


def moved(x: Spec, shape: Shape) -> Spec:
    """For an op that only moves elements, and so keeps a weak type."""
    return make_spec(shape, x.dtype, x.weak)


def strong(x: Spec, shape: Shape | None = None, kinds: str = "biufc") -> Spec:
    """A spec of the dtype of `x`, which must be strong and of one of these kinds."""
    require(not x.weak and kind_of(x.dtype) in kinds)
    return make_spec(x.shape if shape is None else shape, x.dtype)


def real(x: Spec, *others: Spec, shape: Shape | None = None) -> Spec:
    """Likewise, for arguments that are all float32 or all float64, and not empty."""
    require(x.dtype in (FLOAT32, FLOAT64) and x.size and not x.weak)
    require(all([other.dtype == x.dtype and other.size for other in others]))
    return make_spec(x.shape if shape is None else shape, x.dtype)


def indices(shape: Shape) -> Spec:
    return make_spec(shape, default_int())


def flags(shape: Shape) -> Spec:
    return make_spec(shape, BOOL)


def created(shape: Shape, dtype: np.dtype) -> Spec:
    require(min(shape, default=0) >= 0 and jax.dtypes.canonicalize_dtype(dtype) == dtype)
    return make_spec(shape, np.dtype(dtype))
