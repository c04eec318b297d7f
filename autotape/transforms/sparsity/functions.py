"""`sparse_jacobian` and `sparse_hessian`."""

import functools
from typing import Any

import jax

from autotape.errors import InvalidArgumentError
from autotape.gradients.registry import GradientRegistry
from autotape.ir.caches import Cache
from autotape.runtime.mutable import lowered
from autotape.runtime.state import current_trace
from autotape.runtime.tensor import Tensor, is_traced_by_jax, spec_of
from autotape.support.portable import transformation
from autotape.transforms.array_calls import settled
from autotape.transforms.functional import Argnums, Function, _recorded, grad

MAX_PATTERNS = 4  # For each function


@transformation
def sparse_jacobian(
    f: Function,
    argnums: Argnums = 0,
    *,
    nan_safe: bool = False,
    registry: GradientRegistry | None = None,
) -> Function:
    """A function that gives the Jacobian of `f` as a SciPy `csr_array`.

    It has a row for each element of the result and a column for each of the arguments `argnums`,
    with nests flattened leaf by leaf in C order. Its pattern comes from the ops that `f` calls, so
    it may store zeros. Keep the function: it reuses a pattern while those ops and their indices
    stay the same.

    Args:
        f, argnums, nan_safe, registry: As for `jacobian`.

    >>> at.sparse_jacobian(at.diff)(at.ones(3)).toarray().tolist()
    [[-1.0, 1.0, 0.0], [0.0, -1.0, 1.0]]
    """
    from autotape.transforms.sparsity import evaluation  # Only its users pay for the import.

    layouts: Cache[Any] = Cache("sparsity patterns", MAX_PATTERNS)

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        if current_trace() is not None:
            raise evaluation.needs_values()
        tape, sources, value = _recorded(
            f, argnums, args, kwargs, persistent=True, nan_safe=nan_safe, registry=registry
        )
        ys = [lowered(settled(y)) for y in jax.tree.leaves(value)]
        xs = list(map(tape._pins.source, jax.tree.leaves(sources)))
        if value is None:
            raise InvalidArgumentError("The function returned None. Return what to differentiate.")
        if any(map(_is_complex, xs + ys)):
            raise InvalidArgumentError(
                "A sparse Jacobian or Hessian needs real arguments and results, but one is "
                "complex. Pass and return real and imaginary parts separately."
            )
        if any([spec_of(x).axes or is_traced_by_jax(x) for x in xs + ys]):
            raise evaluation.needs_values()
        del value, sources  # Or they would be computed, which the derivative may not need
        return evaluation.evaluate(layouts, tape, ys, xs)

    return evaluate


def _is_complex(x: Tensor) -> bool:
    return spec_of(x).is_complex


@transformation
def sparse_hessian(
    f: Function,
    argnums: Argnums = 0,
    *,
    nan_safe: bool = False,
    registry: GradientRegistry | None = None,
) -> Function:
    """A function that gives the Hessian of the scalar `f`, both triangles, as a `csr_array`.

    It is the `sparse_jacobian` of `grad`.

    Args:
        f, argnums, nan_safe, registry: As for `grad`.

    >>> at.sparse_hessian(lambda x: at.sum(x**3))(at.asarray([1.0, 2.0])).toarray().tolist()
    [[6.0, 0.0], [0.0, 12.0]]
    """
    first = grad(f, argnums, nan_safe=nan_safe, registry=registry)
    return functools.wraps(f, updated=())(
        sparse_jacobian(first, argnums, nan_safe=nan_safe, registry=registry)
    )
