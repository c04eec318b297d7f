"""Compares a function's derivatives with finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autotape.errors import (
    FailedPreconditionError,
    GradientCheckError,
    InvalidArgumentError,
    UnimplementedError,
)
from autotape.gradients.registry import GradientRegistry
from autotape.models.functional_call import replacing
from autotape.ops.elementwise.casts import asarray
from autotape.runtime.convert import DATA_TYPES
from autotape.runtime.module import is_module
from autotape.runtime.mutable import Mutable
from autotape.runtime.tensor import Operand, Tensor, spec_of
from autotape.runtime.variable import Variable
from autotape.tape import Tape
from autotape.testing.assignments import WithoutAssignments
from autotape.transforms.array_calls import as_argument
from autotape.transforms.functional import jvp, vjp
from autotape.transforms.vmap import vmap

FlatFunction = Callable[..., list[Tensor]]
MAX_ELEMENTS = 128  # Of each input; a larger one is sampled, and checked along one direction
TOLERANCE = 2e-5
_STEP = 1e-5
_LONG_STEPS = (1e-3, 2e-2)


def check_gradients(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    *,
    forward: bool = True,
    registry: GradientRegistry | None = None,
) -> None:
    """Raises an `AssertionError` unless the derivatives of `f(*args)` are right up to `order`.

    It checks reverse mode against finite differences, then forward mode and `vmap` against reverse
    mode, all in float64.

    Args:
        f: Must be smooth at `args`, and give the same result on every call. What it assigns to
            Variables that are not trainable, such as statistics, is undone after each.
        args: A list of arguments. Every float or complex leaf is differentiated, and so are the
            trainable Variables of a Module, and any others that `f` reads.
        order: The highest derivative to check.
        forward: False is for a rule that has no transpose.
        registry: Where the rules come from, as for `Tape`.

    >>> at.testing.check_gradients(at.square, [np.array([0.5, 2.0])], order=1)
    """
    if not isinstance(args, tuple | list) or not isinstance(order, int) or order < 1:
        raise InvalidArgumentError(
            "check_gradients needs a list of f's arguments, such as [x], and an order of 1 or more."
        )
    # `f` may narrow to float32, whose products an accelerator would round much further.
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        f = WithoutAssignments(f)
        function, inputs, names = _flattened(f, tuple(args), registry)
        rng = np.random.default_rng(0)
        for level in range(1, order + 1):
            check = _Check(function, inputs, names, level, rng, registry)
            try:
                check.reverse()
            except GradientCheckError:
                _require_repeatable(function, inputs)
                raise
            if level == 1 and forward:
                check.forward()
            if level == 1:
                check.batched(f.has_state)
            function = check.gradient_function


def _require_repeatable(function: FlatFunction, inputs: list) -> None:
    """If it is not, finite differences say nothing about the rules."""
    for first, second in zip(function(*inputs), function(*inputs), strict=True):
        if not np.array_equal(first.numpy(), second.numpy(), equal_nan=True):
            raise GradientCheckError(
                "f gives another result on each call, so it cannot be checked. Make its "
                "generator, with a fixed seed, inside f."
            ) from None


def _flattened(
    f: Callable[..., Any], args: tuple, registry: GradientRegistry | None
) -> tuple[FlatFunction, list, list[str]]:
    with_paths, structure = jax.tree.flatten_with_path(args)
    leaves = [leaf for _, leaf in with_paths]
    arrays = {i: x for i, x in enumerate(map(as_argument, leaves)) if isinstance(x, Mutable)}
    inputs, positions = [], []
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, (Operand, *DATA_TYPES)):
            tensor = leaves[position] = asarray(leaf)
            if spec_of(tensor).inexact:
                inputs.append(_widest(tensor))
                positions.append(position)
    names = [_name(with_paths[position][0]) for position in positions]
    variables: dict[int, Variable] = {}
    for path, leaf in with_paths:
        for name, variable in leaf.trainable_variables().items() if is_module(leaf) else ():
            if spec_of(variable).inexact and id(variable) not in variables:
                variables[id(variable)] = variable
                inputs.append(_widest(variable))
                names.append(f"{_name(path)}.{name}")

    def function(*tensors: Any) -> list[Tensor]:
        filled = list(leaves)
        for position, tensor in zip(positions, tensors, strict=False):
            filled[position] = asarray(tensor)
        for position, array in arrays.items():
            filled[position] = array._like(filled[position])
        values = map(asarray, tensors[len(positions) :])
        with replacing(zip(variables.values(), values, strict=True)):
            outputs = list(map(asarray, jax.tree.leaves(f(*jax.tree.unflatten(structure, filled)))))
        return [y for y in outputs if spec_of(y).inexact]

    def run_and_watch() -> tuple[list[Tensor], dict[int, Variable]]:
        with Tape(registry=registry) as tape:
            outputs = function(*inputs)
        return outputs, {id(v): v for v in tape.watched_variables() if id(v) not in variables}

    # A wrong gradient for a weight that `f` closes over must not pass.
    outputs, first = run_and_watch()
    for key, variable in run_and_watch()[1].items() if first else ():
        if key in first:  # One that each call makes anew is not an input.
            variables[key] = variable
            inputs.append(_widest(variable))
            names.append(f"the closed-over {variable._label()}")
    if not inputs or not outputs:
        raise InvalidArgumentError("check_gradients needs a float argument, and a float result.")
    return function, inputs, names


def _widest(x: Operand) -> np.ndarray:
    return x.numpy().astype(complex if spec_of(x).is_complex else float)


def _name(path: tuple) -> str:
    return f"input {path[0].idx}{jax.tree_util.keystr(path[1:])}"


def _inner(xs: Sequence[Any], ys: Sequence[Any]) -> float:
    return sum(float(np.vdot(x, y).real) for x, y in zip(xs, ys, strict=True))


class _Check:
    """The first derivatives of `<weights, function(inputs)>`, for fixed random weights."""

    def __init__(
        self,
        function: FlatFunction,
        inputs: list,
        names: list[str],
        order: int,
        rng: Any,
        registry: GradientRegistry | None,
    ) -> None:
        self._function, self._inputs, self._names = function, inputs, names
        self._order, self._rng, self._registry = order, rng, registry
        values = self._values(inputs)
        self._weights = [self._noise(y) for y in values]
        self._rounding = sum(
            4 * jax.numpy.finfo(y.dtype).eps * np.sum(np.abs(w * y)[np.isfinite(y)])
            for w, y in zip(self._weights, values, strict=True)
        )
        self._gradients = [g.numpy() for g in self.gradient_function(*inputs)]

    def _noise(self, like: np.ndarray) -> np.ndarray:
        """Of both signs, and never near 0, where it would hide an error."""
        parts = self._rng.uniform(0.5, 1.5, (2, *like.shape))
        parts *= self._rng.choice([-1, 1], parts.shape)
        return np.asarray(parts[0] + 1j * parts[1] if np.iscomplexobj(like) else parts[0])

    def _values(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        return [y.numpy() for y in self._function(*inputs)]

    def gradient_function(self, *inputs: Any) -> list[Tensor]:
        return list(vjp(self._function, *inputs, registry=self._registry)[1](self._weights))

    def _difference(self, number: int, direction: np.ndarray, step: float) -> float:
        before, x, after = self._inputs[:number], self._inputs[number], self._inputs[number + 1 :]
        ahead, behind = (self._values([*before, x + s * direction, *after]) for s in (step, -step))
        with np.errstate(invalid="ignore"):
            changes = [np.where(a == b, 0, a - b) for a, b in zip(ahead, behind, strict=True)]
        return _inner(self._weights, changes) / (2 * step)

    def _compare(self, number: int, direction: np.ndarray, scale: float, where: str) -> None:
        got = _inner([self._gradients[number]], [direction])
        estimates = []
        # A step in proportion to the element suits log near 0; a fixed one suits sin far from it.
        for step in dict.fromkeys([_STEP * scale or _STEP, _STEP]):
            coarse, fine = (self._difference(number, direction, h) for h in (step, step / 2))
            doubt = abs(fine - coarse) + self._rounding / step
            if np.isfinite(doubt):
                estimates.append((doubt, fine + (fine - coarse) / 3))
                if doubt <= TOLERANCE * abs(fine):
                    break
        doubt, want = min(estimates, default=(np.nan, np.nan))
        # Rounding swamps a small step if the result is float32, or large beside its slope.
        for step in _LONG_STEPS:
            if not doubt > 5 * TOLERANCE * max(abs(want), abs(got)) > 0:
                break
            coarse, fine = (self._difference(number, direction, h) for h in (step, step / 2))
            sharper = abs(fine - coarse) + self._rounding / step
            if not (sharper < doubt and abs(fine - want) <= doubt):
                break
            doubt, want = sharper, fine + (fine - coarse) / 3
        if not abs(got - want) <= TOLERANCE * abs(want) + doubt:
            raise GradientCheckError(
                f"Reverse mode, order {self._order}, {self._names[number]}, {where}: the rules "
                f"give {got:.10g}, but finite differences give {want:.10g} (± {doubt:.1g}). "
                "Correct the rule, or move the input if it is at a kink or outside f's domain."
            )

    def reverse(self) -> None:
        for number, x in enumerate(self._inputs):
            for flat in sorted(self._rng.permutation(x.size)[:MAX_ELEMENTS]):
                index = tuple(map(int, np.unravel_index(flat, x.shape)))
                for unit, part in ((1, ""), (1j, ", imaginary part"))[: 1 + np.iscomplexobj(x)]:
                    direction = np.zeros_like(x)
                    direction[index] = unit
                    self._compare(number, direction, abs(x[index]), f"element {index}{part}")
            if x.size > MAX_ELEMENTS:
                direction = self._noise(x) * np.abs(x)
                self._compare(number, direction, 1.0, "all elements along a random direction")

    def forward(self) -> None:
        for number, x in enumerate(self._inputs):
            direction, gradient = self._noise(x), self._gradients[number]
            tangents = [direction if y is x else np.zeros_like(y) for y in self._inputs]
            try:
                _, pushed = jvp(self._function, self._inputs, tangents, registry=self._registry)
            except UnimplementedError as error:
                raise GradientCheckError(
                    f"{error} If that is meant, pass forward=False."
                ) from error
            got = _inner(self._weights, [y.numpy() for y in pushed])
            want = _inner([gradient], [direction])
            scale = np.sum(np.abs(gradient * direction))
            if not abs(got - want) <= TOLERANCE * scale + self._rounding:
                raise GradientCheckError(
                    f"Forward mode, order 1, {self._names[number]}: along a random direction it "
                    f"gives {got:.10g}, but reverse mode gives {want:.10g}. A rule must be linear "
                    "in its gradient."
                )

    def batched(self, has_state: bool) -> None:
        nearby = [x * (1 + 1e-4) for x in self._inputs]
        batch = [np.stack(pair) for pair in zip(self._inputs, nearby, strict=True)]
        try:
            results = vmap(self.gradient_function, randomness="same")(*batch)
        except UnimplementedError:
            return  # It reads values, so Jacobians loop over it and vmap refuses it.
        except (FailedPreconditionError, InvalidArgumentError):
            if has_state:
                return  # A Variable cannot take a value for each element.
            raise
        looped = zip(self._gradients, self.gradient_function(*nearby), strict=True)
        for name, result, (first, second) in zip(self._names, results, looped, strict=True):
            got, want = result.numpy(), np.stack([first, second.numpy()])
            slack = TOLERANCE * np.max(np.abs(first), initial=0) + self._rounding
            wrong = np.argwhere(~np.isclose(got, want, TOLERANCE, slack, equal_nan=True))
            if len(wrong):
                index = tuple(map(int, wrong[0]))
                raise GradientCheckError(
                    f"Under vmap, order 1, {name}, element {index[1:]}: the gradient is "
                    f"{got[index]:.10g}, but one call at a time gives {want[index]:.10g}."
                )
