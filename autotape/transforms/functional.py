"""Derivatives of functions, all built on tapes and accumulators."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autotape.errors import AutotapeError, InvalidArgumentError
from autotape.gradients.arguments import PLAIN_OBJECT_REMEDY, mirrored
from autotape.gradients.bare_tape import BareTape
from autotape.gradients.forward import ForwardAccumulator
from autotape.gradients.jacobian import forward_jacobian
from autotape.gradients.precision import as_recorded
from autotape.gradients.registry import GradientRegistry
from autotape.gradients.sharding import note_copy
from autotape.ops.elementwise.casts import asarray, identity
from autotape.runtime.convert import DATA_TYPES
from autotape.runtime.module import has_modules, is_module, with_modules_opened
from autotape.runtime.mutable import Mutable, holds_mutables, like, lowered
from autotape.runtime.tensor import Operand, spec_of
from autotape.runtime.variable import Variable
from autotape.support.portable import transformation
from autotape.transforms.array_calls import as_argument, as_derivatives, copied, settled
from autotape.transforms.holdings import walk

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def _fresh(primals: Any) -> Any:
    """The primals under new identities, so that no other use of them counts as one of `f`'s."""
    leaves, structure = jax.tree.flatten(primals)

    def fresh(leaf: Any) -> Any:
        if is_module(leaf):  # A copy would lose what `f` does to it, and its closures' gradients.
            return leaf
        is_data = isinstance(leaf, (Operand, *DATA_TYPES))
        if not is_data and any(isinstance(part, Variable) for _, part, _ in walk(leaf)):
            raise InvalidArgumentError(
                f"A {type(leaf).__name__} is not a nest. {PLAIN_OBJECT_REMEDY}"
            )
        tensor = copied(leaf) if isinstance(leaf, Mutable) else asarray(leaf)
        if not spec_of(tensor).inexact:
            raise InvalidArgumentError(
                f"Derivatives need float or complex arguments, but got {tensor.dtype}. Write 1.0 "
                "for 1, cast the argument, or leave it out of argnums."
            )
        return note_copy(identity(tensor), tensor) if tensor is leaf else tensor

    return jax.tree.unflatten(structure, [fresh(as_argument(x, True)) for x in leaves])


def _refuse_shared(chosen: Any, others: Any) -> None:
    """A Module's Variables keep their identities, so a use through `others` would count too."""
    own = set(map(id, jax.tree.leaves(chosen)))
    for leaf in jax.tree.leaves(others):
        held = leaf.variables().values() if is_module(leaf) else [leaf]
        if any(isinstance(x, Variable) and id(x) in own for x in held):
            raise InvalidArgumentError(
                "A Module in argnums shares a Variable with an argument that is not, whose uses "
                "would count in the gradient too. Name both in argnums, or pass a copy.deepcopy."
            )


def _recorded(
    f: Function, argnums: Argnums, args: tuple, kwargs: dict, persistent: bool, **options: Any
) -> tuple[BareTape, Any, Any]:
    """A tape, the chosen arguments as it watches them, and what `f` returned."""
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    valid = {n % len(args) for n in numbers if isinstance(n, int) and -len(args) <= n < len(args)}
    if len(valid) != len(numbers):
        raise InvalidArgumentError(
            f"argnums is {argnums}, but the function got {len(args)} positional arguments. Name "
            "each at most once, and pass it by position."
        )
    arguments = list(args)
    for number in numbers:
        arguments[number] = _fresh(arguments[number])
    chosen = tuple(arguments[number] for number in numbers)
    if has_modules(jax.tree.leaves(chosen)):
        chosen = with_modules_opened(chosen)
        _refuse_shared(chosen, ([x for n, x in enumerate(args) if n not in valid], kwargs))
    with BareTape(persistent, watch_accessed_variables=False, **options) as tape:
        tape._watch(chosen)
        result = f(*arguments, **kwargs)
        if holds_mutables(jax.tree.leaves(result)):  # Views must be read while the tape records.
            result = jax.tree.map(lambda y: settled(y) if isinstance(y, Mutable) else y, result)
    return tape, chosen[0] if isinstance(argnums, int) else chosen, result


def _options(nan_safe: bool, registry: Any, memory_limit: float | None) -> dict[str, Any]:
    return {"nan_safe": nan_safe, "registry": registry, "memory_limit": memory_limit}


def _split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise InvalidArgumentError("With has_aux=True, the function must return (value, aux).")
    return tuple(result) if has_aux else (result, None)


@transformation
def value_and_grad(
    f: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    nan_safe: bool = False,
    registry: GradientRegistry | None = None,
    memory_limit: float | None = None,
) -> Function:
    """A function that gives the value of `f`, or `(value, aux)`, and its gradient.

    Args:
        f, argnums, has_aux, nan_safe, registry, memory_limit: As for `grad`.

    >>> value, gradient = at.value_and_grad(at.square)(3.0)
    >>> value.item(), gradient.item()
    (9.0, 6.0)
    """
    options = _options(nan_safe, registry, memory_limit)

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        tape, sources, result = _recorded(f, argnums, args, kwargs, persistent=False, **options)
        value, aux = _split_aux(result, has_aux)
        if value is not None and not isinstance(value, tuple | list | dict):
            value = settled(value)
        spec = spec_of(value) if isinstance(value, Operand) else None
        if spec is None or spec.shape or not spec.inexact or spec.is_complex:
            raise InvalidArgumentError(
                f"grad needs a function that returns a real float scalar, but got "
                f"{spec or type(value).__name__}. Sum it, pass has_aux=True, or use at.jacobian."
            )
        gradients = tape._gradient(lowered(value), sources, None, "zero")
        return (value, aux) if has_aux else value, as_derivatives(gradients, sources, value)

    return evaluate


@transformation
def grad(
    f: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    nan_safe: bool = False,
    registry: GradientRegistry | None = None,
    memory_limit: float | None = None,
) -> Function:
    """A function that gives the gradient of `f`.

    Args:
        f: Returns a real scalar.
        argnums: The position of the argument to differentiate by, or a tuple of positions. Each is
            a nest of floats or complex values, and gets a like nest.
        has_aux: `f` returns `(value, aux)`, and the result is `(gradient, aux)`.
        nan_safe, registry, memory_limit: As for `Tape`.

    >>> at.grad(lambda x, y: x * y**2, argnums=1)(2.0, 3.0).item()
    12.0
    """
    options = _options(nan_safe, registry, memory_limit)
    evaluate = value_and_grad(f, argnums, has_aux, **options)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = evaluate(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def vjp(
    f: Function,
    *primals: Any,
    nan_safe: bool = False,
    registry: GradientRegistry | None = None,
    memory_limit: float | None = None,
) -> tuple[Any, Function]:
    """`f(*primals)`, and a function from the value's gradient to a tuple of the primals'.

    Args:
        f, *primals: The function, and its arguments: nests of floats or complex values.
        nan_safe, registry, memory_limit: As for `Tape`.

    >>> value, backward = at.vjp(at.multiply, 2.0, 3.0)
    >>> [g.item() for g in backward(1.0)]
    [3.0, 2.0]
    """
    options = _options(nan_safe, registry, memory_limit)
    tape, sources, value = _recorded(
        f, range(len(primals)), primals, {}, persistent=True, **options
    )
    value = jax.tree.map(settled, value)
    leaves, structure = jax.tree.flatten(lowered(value))

    def pullback(cotangent: Any) -> tuple:
        seeds = mirrored(structure, cotangent, "The cotangent must be a nest like the value")
        return as_derivatives(tape._gradient(leaves, sources, seeds, "zero"), sources, value)

    return value, pullback


def _as_arguments(name: str, primals: Any, tangents: Any) -> tuple[tuple, tuple]:
    if isinstance(primals, tuple | list) != isinstance(tangents, tuple | list):
        raise InvalidArgumentError(f"{name} needs tuples of primals and of tangents that match.")
    if isinstance(primals, tuple | list):
        return tuple(primals), tuple(tangents)
    return (primals,), (tangents,)


def jvp(
    f: Function,
    primals: Any,
    tangents: Any,
    *,
    nan_safe: bool = False,
    registry: GradientRegistry | None = None,
) -> tuple[Any, Any]:
    """`f(*primals)` and its derivative along `tangents`, in forward mode.

    Args:
        f, primals: The function, and a tuple or list of its arguments, or else the only one.
        tangents: The direction: a nest like `primals`.
        nan_safe, registry: As for `Tape`.

    >>> value, tangent = at.jvp(at.multiply, (2.0, 3.0), (1.0, 0.0))
    >>> value.item(), tangent.item()
    (6.0, 3.0)
    """
    arguments, directions = _as_arguments("jvp", primals, tangents)
    arguments = _fresh(arguments)
    with ForwardAccumulator(
        arguments, directions, nan_safe=nan_safe, registry=registry
    ) as accumulator:
        value = jax.tree.map(settled, f(*arguments))
    return value, jax.tree.map(like, value, accumulator.jvp(lowered(value), "zero"))


def hvp(
    f: Function,
    primals: Any,
    tangents: Any,
    *,
    nan_safe: bool = False,
    registry: GradientRegistry | None = None,
    memory_limit: float | None = None,
) -> Any:
    """The Hessian of the scalar `f` at `primals` times `tangents`, in a nest like `primals`.

    Args:
        f, primals, tangents, nan_safe, registry: As for `jvp`.
        memory_limit: As for `Tape`.

    >>> at.hvp(lambda x: at.sum(x**3), at.asarray([1.0, 2.0]), at.ones(2))
    Tensor([ 6., 12.], shape=(2,), dtype=float32)
    """
    options = _options(nan_safe, registry, memory_limit)
    arguments, directions = _as_arguments("hvp", primals, tangents)
    # The Hessian is symmetric, so reverse mode twice does it, and needs no transposes.
    gradient = grad(f, range(len(arguments)), **options)
    products = vjp(gradient, *arguments, **options)[1](directions)
    if not isinstance(primals, tuple | list):
        return products[0]
    return list(products) if isinstance(primals, list) else products


@transformation
def jacobian(
    f: Function,
    argnums: Argnums = 0,
    *,
    nan_safe: bool = False,
    registry: GradientRegistry | None = None,
    memory_limit: float | None = None,
) -> Function:
    """A function that gives the Jacobian of `f`: its result's nest, of the arguments' nests.

    A block has the result's dimensions, then the argument's. It uses forward mode if the arguments
    are smaller than the result and every rule has a transpose, and reverse mode otherwise.

    Args:
        f: Returns a tensor or a nest of them.
        argnums, nan_safe, registry, memory_limit: As for `grad`.

    >>> at.jacobian(lambda x: x * x[0])(at.asarray([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """
    options = _options(nan_safe, registry, memory_limit)

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        tape, sources, value = _recorded(f, argnums, args, kwargs, persistent=True, **options)
        value = jax.tree.map(settled, value)
        rows = blocks(tape, sources, lowered(value))
        return jax.tree.map(lambda y, row: as_derivatives(row, sources, y), value, rows)

    def blocks(tape: BareTape, sources: Any, value: Any) -> Any:
        given, of_sources = jax.tree.flatten(sources)
        xs = list(map(tape._pins.source, given))
        ys, of_value = jax.tree.flatten(value)
        real = all(spec_of(x).inexact and not spec_of(x).is_complex for x in xs + ys)
        # A parallel result stands for its components' sum, which only reverse mode forms.
        plain = not any(spec_of(x).across for x in xs + ys)
        if real and plain and sum(x.size for x in xs) < sum(y.size for y in ys):
            try:
                with as_recorded(tape._recording, xs + ys):
                    rows = forward_jacobian(tape._recording, ys, xs, tape._options)
                return jax.tree.unflatten(
                    of_value, [jax.tree.unflatten(of_sources, map(like, given, r)) for r in rows]
                )
            except AutotapeError:
                pass  # A rule has no transpose. Any other fault comes up again in reverse mode.
        return tape._jacobian(value, sources, "zero")

    return evaluate


@transformation
def hessian(
    f: Function,
    argnums: Argnums = 0,
    *,
    nan_safe: bool = False,
    registry: GradientRegistry | None = None,
    memory_limit: float | None = None,
) -> Function:
    """A function that gives the second derivatives of `f`: `jacobian` of `jacobian`.

    Args:
        f, argnums, nan_safe, registry, memory_limit: As for `jacobian`.

    >>> at.hessian(lambda x: x[0] ** 2 * x[1])(at.asarray([3.0, 2.0])).tolist()
    [[4.0, 6.0], [6.0, 0.0]]
    """
    options = _options(nan_safe, registry, memory_limit)
    first = jacobian(f, argnums, **options)
    return functools.wraps(f, updated=())(jacobian(first, argnums, **options))
