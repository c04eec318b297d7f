"""Brings a JAX function under a tape, with JAX's own derivative as its rule."""

import contextlib
import dataclasses
import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from autotape.backends.policy import compiles_its_log
from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import builtin_ops, op
from autotape.gradients.keys import key_kind, with_key, without_key
from autotape.gradients.recording import Recording
from autotape.gradients.registry import EVERY_INDEX
from autotape.gradients.traced_key import as_key
from autotape.ir.attributes import freeze_any
from autotape.ir.caches import Cache, memoized
from autotape.ir.resolve import resolve
from autotape.ir.settings import current_settings
from autotape.ir.surroundings import Fingerprint, Guard
from autotape.runtime.convert import ARRAY_TYPES
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.mutable import Mutable, on_mutables
from autotape.runtime.state import (
    active_recorders,
    current_trace,
    expect_program,
    in_kernel,
    thread_observer,
)
from autotape.runtime.tensor import Operand, Tensor, spec_of, specs_of
from autotape.runtime.user_op import ClosureWatcher, classes_in, is_data
from autotape.runtime.variable import Variable
from autotape.support.jax_trace import jaxpr_as_fun
from autotape.support.portable import transformation

_shape_and_type = operator.attrgetter("shape", "type")
Mask = Sequence[bool]
Gradients = Sequence[Tensor | None]


class StandsForModel:
    """An argument in whose place a lifted function gets a Flax or an Equinox model."""

    def _autotape_pass_to(self, function: Callable[..., Any], args: tuple, kwargs: dict) -> Any:
        """Calls `function` as one op, and keeps what it changes in the models among `args`."""
        raise NotImplementedError


class FlatFunction:
    """A JAX function from arrays to a tuple of arrays. Hashes by identity."""

    _compiles_its_log: bool | None = None  # Known once it has been logged

    def __init__(self, function: Callable[..., tuple]) -> None:
        self.function = function
        self._derived: Cache[FlatFunction] = Cache("gradients of lifted functions", 64)

    def _call(self, inputs: Sequence[Tensor]) -> Any:
        return resolve(builtin_ops["Lift"], specs_of(inputs), {"flat": self}, current_settings())

    def trace(self, inputs: Sequence[Tensor]) -> None:
        """From now on, the value and every derivative come from this one trace.

        It also drops the Python function, which the caches that keep this one must not keep.
        """
        jaxpr = self._call(inputs).jaxpr
        self.function = lambda *arrays: tuple(map(jnp.asarray, jaxpr_as_fun(jaxpr)(*arrays)))

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The outputs, which under a tape may be followed by residuals."""
        tapes = [recorder for recorder in active_recorders() if isinstance(recorder, Recording)]
        # An observer would take residuals for results, and a batch would copy shared ones.
        if not tapes or thread_observer() or any([spec_of(x).axes for x in inputs]):
            return _lifted(*inputs, flat=self)
        tracked = tuple(
            [spec_of(x).inexact and any([tape.tracks(x) for tape in tapes]) for x in inputs]
        )
        flat = self._derived.get(tracked) or self._derived.put(
            tracked, self._keeping_residuals(inputs, tracked)
        )
        outputs = _lifted(*inputs, flat=flat)
        if flat is not self and current_trace() is None:
            if flat._compiles_its_log is None:
                flat._compiles_its_log = compiles_its_log(flat._call(inputs))
            if flat._compiles_its_log:
                expect_program()
                for tape in tapes:
                    tape.holds_model = True
        return outputs

    def _keeping_residuals(self, inputs: Sequence[Tensor], tracked: Mask) -> "FlatFunction":
        # If JAX cannot differentiate it, that is an error only once a gradient is asked for.
        with contextlib.suppress(Exception):
            if any(tracked):
                (forward := _Forward(self, tracked)).trace(inputs)
                return forward
        return self

    def gradients(self, g: Gradients, inputs: Sequence[Tensor], out: Any, wanted: Mask) -> list:
        given = tuple(gradient is not None for gradient in g)
        if not (any(given) and any(wanted)):
            return [None] * len(wanted)
        gradients = _lifted(*inputs, *_chosen(g, given), flat=self.pullback(tuple(wanted), given))
        return _merged(gradients, [None] * len(wanted), wanted)

    def pullback(self, wanted: tuple[bool, ...], given: tuple[bool, ...]) -> "FlatFunction":
        """From the inputs and the given outputs' gradients to the wanted inputs' gradients."""

        def pullback(*arrays: Any) -> tuple:
            inputs, seeds = arrays[: len(wanted)], arrays[len(wanted) :]

            def restricted(*varied: Any) -> list[Any]:
                return _chosen(self.function(*_merged(varied, inputs, wanted)), given)

            outputs, pull = jax.vjp(restricted, *_chosen(inputs, wanted))
            return _pulled(pull, seeds, outputs)

        key = wanted, given
        return self._derived.get(key) or self._derived.put(key, FlatFunction(pullback))


def _pulled(pull: Callable[..., Any], seeds: Sequence[Any], outputs: Sequence[Any]) -> tuple:
    """JAX's gradients are the conjugates of the steepest-ascent ones."""
    conjugates = [jnp.conj(g).astype(y.dtype) for g, y in zip(seeds, outputs, strict=True)]
    return tuple(map(jnp.conj, pull(conjugates)))


class _Forward(FlatFunction):
    """Gives another function's outputs, and then the residuals: what their gradient reads."""

    _structure: Any  # Of its linear function, which is a nest of residuals and constants

    def __init__(self, plain: FlatFunction, tracked: Mask) -> None:
        super().__init__(self._linearized)
        self._plain, self._tracked = plain, tracked

    def _linearized(self, *inputs: Any) -> tuple:
        # Unlike the result of `jax.vjp`, a linear function can later do without some outputs.
        outputs, linear = jax.linearize(
            lambda *varied: self._plain.function(*_merged(varied, inputs, self._tracked)),
            *_chosen(inputs, self._tracked),
        )
        leaves, self._structure = jax.tree.flatten(linear)
        self._is_traced = [isinstance(leaf, jax.core.Tracer) for leaf in leaves]
        self._constants = _merged([None] * len(leaves), leaves, self._is_traced)
        traced, known = _chosen(leaves, self._is_traced), set(map(id, inputs))
        residuals = list({id(x): x for x in traced if id(x) not in known}.values())
        places = {id(x): at for at, x in enumerate([*inputs, *residuals])}
        self._places = [(places[id(x)], key_kind(x)) for x in traced]
        self._outputs = [jax.ShapeDtypeStruct(y.shape, y.dtype) for y in outputs]
        return (*outputs, *map(without_key, residuals))

    def gradients(self, g: Gradients, inputs: Sequence[Tensor], out: Any, wanted: Mask) -> list:
        count = len(self._outputs)
        given, wanted = tuple(gradient is not None for gradient in g[:count]), tuple(wanted)
        if any(given) and any(wanted) and sum(_chosen(wanted, self._tracked)) == sum(wanted):
            operands = [*inputs, *_chosen(g[:count], given), *out[count:]]
            flat = self._derived.get(key := (wanted, given)) or self._derived.put(
                key, self._backward(wanted, given, operands)
            )
            if flat is not self:
                return _merged(_lifted(*operands, flat=flat), [None] * len(wanted), wanted)
        return self._plain.gradients(g[:count], inputs, (), wanted)

    def _backward(
        self, wanted: tuple[bool, ...], given: tuple[bool, ...], operands: Sequence[Tensor]
    ) -> FlatFunction:
        """`self`, if JAX cannot transpose. `jax.vjp` then gives the gradient, or the error."""
        middle, end = len(wanted), len(wanted) + sum(given)

        def pullback(*arrays: Any) -> tuple:
            known = arrays[:middle] + arrays[end:]
            traced = [with_key(known[at], kind) for at, kind in self._places]
            linear = self._structure.unflatten(_merged(traced, self._constants, self._is_traced))
            transposed = jax.linear_transpose(
                lambda *tangents: _chosen(linear(*tangents), given),
                *_chosen(arrays[:middle], self._tracked),
            )
            gradients = _pulled(transposed, arrays[middle:end], _chosen(self._outputs, given))
            return tuple(_chosen(gradients, _chosen(wanted, self._tracked)))

        backward = _Backward(pullback, self._plain.pullback(wanted, given), end)
        try:
            backward._call(operands)
        except Exception:
            return self
        return backward


class _Backward(FlatFunction):
    """A pullback that reads residuals after its first `count` inputs.

    It is differentiated as `plain`, which computes them again. So they need no derivatives.
    """

    def __init__(self, function: Callable[..., tuple], plain: FlatFunction, count: int) -> None:
        super().__init__(function)
        self._plain, self._count = plain, count

    def gradients(self, g: Gradients, inputs: Sequence[Tensor], out: Any, wanted: Mask) -> list:
        own = self._plain.gradients(g, inputs[: self._count], (), wanted[: self._count])
        return own + [None] * (len(inputs) - self._count)


def _chosen(items: Sequence[Any], mask: Mask) -> list[Any]:
    return list(itertools.compress(items, mask))


def _merged(chosen: Sequence[Any], others: Sequence[Any], mask: Mask) -> list[Any]:
    supply = iter(chosen)
    return [next(supply) if keep else other for other, keep in zip(others, mask, strict=True)]


@op(
    "Lift",
    joint=lambda g, inputs, out, flat, wanted: flat.gradients(g, inputs, out, wanted),
    none_indices=EVERY_INDEX,
    holomorphic=False,
    traced_once=True,
)
def _lifted(*inputs: Any, flat: FlatFunction) -> tuple:
    return flat.function(*inputs)


_CLOSED_OVER = (
    "A lifted function used an autotape tensor that it closes over, which would get no gradient. "
    "Pass the tensor as an argument."
)
_RETURNED_TENSOR = (
    "A lifted function returned an autotape tensor. If it closes over that, pass it as an "
    "argument. If it calls an autotape op, whose rule JAX would ignore, call the op outside, as in "
    "an at.Module that holds the lifted parts."
)


class _Signature:
    """A call specialised to one nest of the function and its arguments, and its results' nest."""

    def __init__(
        self, structure: Any, leaves: list[Any], run_time: Mask, inputs: Sequence[Tensor]
    ) -> None:
        self._key_kinds = list(map(key_kind, _chosen(leaves, run_time)))
        self._constants: dict[int, Tensor] = {}
        self._flat = FlatFunction(functools.partial(self._run, structure, leaves, run_time))
        self._flat.trace(inputs)

    def _run(self, structure: Any, static: list[Any], run_time: Mask, *arrays: Any) -> tuple:
        arrays = tuple(map(with_key, arrays, self._key_kinds))
        args, kwargs = jax.tree.unflatten(structure, _merged(arrays, static, run_time))
        models = list(filter(_is_model, jax.tree.leaves((args, kwargs), _is_model)))
        before = jax.tree.leaves(models)
        with in_kernel(ClosureWatcher(self._note_constant)):
            results, self._structure = jax.tree.flatten(operator.call(*args, **kwargs))
        _refuse_lost_updates(models, before, results)
        if any(isinstance(result, Operand) for result in results):
            raise InvalidArgumentError(_RETURNED_TENSOR)
        self._is_array = [isinstance(result, ARRAY_TYPES) for result in results]
        self._static = _merged([None] * len(results), results, self._is_array)
        given = _chosen(results, self._is_array)
        self._keys = {i: kind for i, kind in enumerate(map(key_kind, given)) if kind is not None}
        arrays = tuple(
            x if isinstance(x, jax.core.Tracer) else jnp.asarray(x) for x in map(without_key, given)
        )
        return arrays or (jnp.asarray(False),)  # An op needs an output.

    def _note_constant(self, operand: Tensor | Variable) -> None:
        if isinstance(operand, Variable):
            raise InvalidArgumentError(
                f"A lifted function reads {operand._label()}, which would keep its present value "
                "and get no gradient. Pass the Variable as an argument. If it is a Module's, call "
                "the Module outside, and pass its result."
            )
        self._constants[id(operand)] = operand

    def __call__(self, inputs: Sequence[Tensor]) -> Any:
        tensors = self._flat(inputs)
        for constant in self._constants.values():
            for recorder in active_recorders():
                recorder.refuse_if_tracked(constant, _CLOSED_OVER)
        if self._keys:
            tensors = [
                _as_key(x, self._keys[i]) if i in self._keys else x for i, x in enumerate(tensors)
            ]
        return jax.tree.unflatten(self._structure, _merged(tensors, self._static, self._is_array))


def _as_key(data: Tensor, kind: Any) -> Any:
    """In a trace, a key that was made of constants is still JAX's own."""
    return with_key(data.jax(), kind) if data._is_readable() else as_key(data, kind)


def _is_model(item: Any) -> bool:
    """Whether it is a nest that can be called, as the models of Flax and Equinox are."""
    return callable(item) and not jax.tree_util.all_leaves([item])


@memoized("settings of models among lifted arguments", 512)
def _fields_of_models(structure: Any) -> tuple[bool, ...]:
    """Which leaves lie in a dataclass that can be called. A float there is a setting, not data."""
    node = structure.node_data()
    if node and dataclasses.is_dataclass(node[0]) and issubclass(node[0], Callable):  # type: ignore[arg-type]
        return (True,) * structure.num_leaves
    if node is None:
        return (False,)
    return tuple(itertools.chain.from_iterable(map(_fields_of_models, structure.children())))


def _refuse_lost_updates(models: list[Any], before: list[Any], results: list[Any]) -> None:
    """The function changes a copy of each argument, so what it does not return is lost."""
    kept = set(map(id, [*before, *results]))
    for model in models:
        if any(isinstance(x, jax.Array) and id(x) not in kept for x in jax.tree.leaves(model)):
            raise InvalidArgumentError(
                f"A lifted function changes the arrays of a {type(model).__name__}, such as its "
                "statistics or its random state, and the change would be lost. Use "
                "at.lift_model(model), or return the model too."
            )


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
    values. Everything else is static, and so is a float in a field of an Equinox model. The
    function is traced once for each signature, and again after a change in a global, a closure
    variable or an attribute that it reads. For a Module from `lift_model` it gets the library's
    own model, and what it changes there is kept.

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
        others = {i: leaf for i, leaf in enumerate(leaves) if type(leaf) is not Tensor}
        if Mutable._of is not None and any(isinstance(leaf, Mutable) for leaf in others.values()):
            return on_mutables(
                lambda f, *rest, **named: lift(f)(*rest, **named), (jax_function, *args), kwargs
            )
        run_time, converted, static, keys = [True] * len(leaves), leaves.copy(), [], []
        for i, leaf in others.items():
            if type(leaf) is Variable:
                converted[i] = to_tensor(leaf)
            elif (isinstance(leaf, Operand) or is_data(leaf)) and not (
                type(leaf) in (float, complex) and _fields_of_models(structure)[i]
            ):
                converted[i] = to_tensor(without_key(leaf))
                if (kind := key_kind(leaf)) is not None:
                    keys.append((i, kind))
            elif isinstance(leaf, StandsForModel):
                return leaf._autotape_pass_to(jax_function, args, kwargs)
            else:
                run_time[i] = False
                static.append(leaf)
        inputs = _chosen(converted, run_time)
        types = map(_shape_and_type, specs_of(inputs))
        layout = structure, current_settings(), *run_time, *keys, *types
        key = layout, *map(freeze_any, static)
        if (known := used.get(key)) is not None and known[1].holds():
            return known[0](inputs)
        guard = Guard((*static, *classes_in(structure)))
        shared = _signatures.get((layout, guard.fingerprint))
        earlier = None if shared is None else shared.signature
        signature = earlier or _Signature(structure, leaves, run_time, inputs)
        if earlier or guard.survived_tracing():
            used.put(key, (signature, guard))
            if not earlier:
                _signatures.put((layout, guard.fingerprint), _Shared(signature, guard.fingerprint))
        return signature(inputs)

    return lifted
