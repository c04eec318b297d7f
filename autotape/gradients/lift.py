"""Brings a JAX function under a tape, with JAX's own derivative as its rule."""

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.gradients.keys import key_kind, with_key, without_key
from autotape.gradients.registry import EVERY_INDEX
from autotape.ir.attributes import freeze_any
from autotape.ir.caches import Cache
from autotape.ir.settings import current_settings
from autotape.ir.surroundings import Fingerprint, Guard
from autotape.runtime.convert import ARRAY_TYPES
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.mutable import Mutable, on_mutables
from autotape.runtime.state import active_recorders, current_trace, in_kernel
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.user_op import ClosureWatcher, classes_in, is_data
from autotape.runtime.variable import Variable
from autotape.support.jax_trace import jaxpr_as_fun, trace_now
from autotape.support.portable import transformation


def _is_run_time(leaf: Any) -> bool:
    return isinstance(leaf, Operand) or is_data(leaf)


class FlatFunction:
    """A JAX function from arrays to a tuple of arrays. Hashes by identity."""

    def __init__(self, function: Callable[..., tuple]) -> None:
        self.function = function
        self._pullbacks: Cache[FlatFunction] = Cache("gradients of lifted functions", 64)

    def pullback(self, wanted: tuple[bool, ...], given: tuple[bool, ...]) -> "FlatFunction":
        """From the inputs and the given outputs' gradients to the wanted inputs' gradients."""

        def pullback(*arrays: Any) -> tuple:
            inputs, seeds = arrays[: len(wanted)], arrays[len(wanted) :]

            def restricted(*varied: Any) -> list[Any]:
                return _chosen(self.function(*_merged(varied, inputs, wanted)), given)

            # JAX's gradients are the conjugates of the steepest-ascent ones.
            outputs, pull = jax.vjp(restricted, *_chosen(inputs, wanted))
            conjugates = [jnp.conj(g).astype(y.dtype) for g, y in zip(seeds, outputs, strict=True)]
            return tuple(map(jnp.conj, pull(conjugates)))

        key = wanted, given
        return self._pullbacks.get(key) or self._pullbacks.put(key, FlatFunction(pullback))


def _chosen(items: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    return [item for item, keep in zip(items, mask, strict=True) if keep]


def _merged(chosen: Sequence[Any], others: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    supply = iter(chosen)
    return [next(supply) if keep else other for other, keep in zip(others, mask, strict=True)]


def _lift_gradient(
    g: Sequence[Tensor | None], inputs: Sequence[Tensor], flat: FlatFunction, wanted: Sequence[bool]
) -> list[Tensor | None]:
    given = tuple(gradient is not None for gradient in g)
    gradients = _lifted(*inputs, *_chosen(g, given), flat=flat.pullback(tuple(wanted), given))
    return _merged(gradients, [None] * len(wanted), wanted)


@op("Lift", joint=_lift_gradient, none_indices=EVERY_INDEX, holomorphic=False, traced_once=True)
def _lifted(*inputs: Any, flat: FlatFunction) -> tuple:
    return flat.function(*inputs)


_CLOSED_OVER = (
    "A lifted function used an autotape tensor that it closes over, which would get no gradient. "
    "Pass the tensor as an argument."
)


class _Signature:
    """A call specialised to one nest of the function and its arguments, and its results' nest."""

    _jaxpr: Any = None  # The value and every derivative come from this one trace.

    def __init__(self, structure: Any, leaves: list[Any], run_time: list[bool]) -> None:
        # Dropped once it is traced: caches keep `flat`, and must not keep the user's function.
        self._call: Any = structure, _merged([None] * len(leaves), leaves, run_time), run_time
        self._key_kinds = list(map(key_kind, _chosen(leaves, run_time)))
        self._constants: dict[int, Tensor] = {}
        self.flat = FlatFunction(self._traced_once)

    def _traced_once(self, *arrays: Any) -> tuple:
        if self._jaxpr is None:
            self._jaxpr, _ = trace_now(self._run, *arrays)
            self._call = None
        return tuple(map(jnp.asarray, jaxpr_as_fun(self._jaxpr)(*arrays)))

    def _run(self, *arrays: Any) -> tuple:
        structure, static, run_time = self._call
        arrays = tuple(map(with_key, arrays, self._key_kinds))
        args, kwargs = jax.tree.unflatten(structure, _merged(arrays, static, run_time))
        with in_kernel(ClosureWatcher(self._note_constant)):
            results, self._structure = jax.tree.flatten(operator.call(*args, **kwargs))
        if any(isinstance(result, Operand) for result in results):
            raise InvalidArgumentError(_CLOSED_OVER)
        self._is_array = [isinstance(result, ARRAY_TYPES) for result in results]
        self._static = _merged([None] * len(results), results, self._is_array)
        given = _chosen(results, self._is_array)
        self._keys = {i: kind for i, kind in enumerate(map(key_kind, given)) if kind is not None}
        arrays = tuple(jnp.asarray(without_key(x)) for x in given)
        return arrays or (jnp.asarray(False),)  # An op needs an output.

    def _note_constant(self, operand: Tensor | Variable) -> None:
        if isinstance(operand, Variable):
            raise InvalidArgumentError(
                f"A lifted function reads {operand._label()}, which would keep its present value "
                "and get no gradient. Pass the Variable as an argument."
            )
        self._constants[id(operand)] = operand

    def results(self, tensors: Sequence[Tensor]) -> Any:
        for constant in self._constants.values():
            for recorder in active_recorders():
                recorder.refuse_if_tracked(constant, _CLOSED_OVER)
        if self._keys:
            tensors = [
                _as_key(x, self._keys[i]) if i in self._keys else x for i, x in enumerate(tensors)
            ]
        return jax.tree.unflatten(self._structure, _merged(tensors, self._static, self._is_array))


def _as_key(data: Tensor, kind: Any) -> Any:
    if not data._is_readable() and (current_trace() is not None or spec_of(data).axes):
        raise InvalidArgumentError(
            "A lifted function returns a JAX random key, which cannot be traced or batched. "
            "Return jax.random.key_data(key), and use jax.random.wrap_key_data on that."
        )
    return with_key(data.jax(), kind)


class _Shared:
    """A signature for any `lift` of the same function, until something that it read is freed."""

    def __init__(self, signature: _Signature, fingerprint: Fingerprint) -> None:
        self.signature: _Signature | None = signature
        alive = (item for each in fingerprint.references if (item := each()) is not None)
        self._watches = [weakref.ref(item, self._forget) for item in alive]

    def _forget(self, _: Any) -> None:
        self.signature, self._watches = None, []


# Lifting one function on every step must not trace it on every step.
_signatures: Cache[_Shared] = Cache("lifted functions", 512)


@transformation
def lift(jax_function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a pure JAX function of nests into one op, differentiated by JAX.

    Tensors, Variables, arrays, random keys and Python floats among the arguments are run-time
    values, and everything else is static. The function is traced once for each signature, and again
    after a change in a global, a closure variable or an attribute that it reads.

    Args:
        jax_function: It gets JAX arrays in place of the run-time values.

    >>> import jax.numpy as jnp
    >>> at.grad(at.lift(jnp.prod))(at.asarray([2.0, 3.0]))
    Tensor([3., 2.], shape=(2,), dtype=float32)
    """
    if not callable(jax_function):
        raise InvalidArgumentError(f"lift needs a function, but got {jax_function!r}.")

    used: Cache[tuple[_Signature, Guard]] = Cache("signatures of one lifted function", 512)

    @functools.wraps(jax_function, updated=())
    def lifted(*args: Any, **kwargs: Any) -> Any:
        # A callable nest, such as an Equinox model, may hold tensors of its own.
        leaves, structure = jax.tree.flatten(((jax_function, *args), kwargs))
        if Mutable._of is not None and any(isinstance(leaf, Mutable) for leaf in leaves):
            return on_mutables(
                lambda f, *rest, **named: lift(f)(*rest, **named), (jax_function, *args), kwargs
            )
        run_time = list(map(_is_run_time, leaves))
        data = _chosen(leaves, run_time)
        keys = {i: key_kind(x) for i, x in enumerate(data) if type(x) is not Tensor}
        inputs = [x if type(x) is Tensor else to_tensor(without_key(x)) for x in data]
        static = [leaf for leaf, is_input in zip(leaves, run_time, strict=True) if not is_input]
        layout = (
            structure,
            current_settings(),
            *run_time,
            *((i, kind) for i, kind in keys.items() if kind is not None),
            *((spec_of(x).shape, spec_of(x).dtype, spec_of(x).weak) for x in inputs),
        )
        key = layout, *map(freeze_any, static)
        if (known := used.get(key)) is not None and known[1].holds():
            return known[0].results(_lifted(*inputs, flat=known[0].flat))
        guard = Guard((*static, *classes_in(structure)))
        shared = _signatures.get((layout, guard.fingerprint))
        earlier = None if shared is None else shared.signature
        signature = earlier or _Signature(structure, leaves, run_time)
        outputs = _lifted(*inputs, flat=signature.flat)
        if earlier or guard.survived_tracing():
            used.put(key, (signature, guard))
            if not earlier:
                _signatures.put((layout, guard.fingerprint), _Shared(signature, guard.fingerprint))
        return signature.results(outputs)

    return lifted
