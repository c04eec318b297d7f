"""The derivatives of a root, by the implicit function theorem.

From the root, a Newton step with the Jacobian held fixed changes no value, but makes one more order
of derivative exact. Such steps are recorded like any other code, while the solver is being called.
So they see whatever the function closes over, and the function is never called again later.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from autotape.errors import AutotapeError
from autotape.gradients.registry import GradientRegistry
from autotape.numpy._arrays.conversion import asarray
from autotape.runtime.state import highest_order, recording_only
from autotape.scipy._scientific.rules import (
    is_recorded,
    is_unwatched,
    numbers,
    open_registries,
    refusing,
    remainder,
)
from autotape.scipy._scientific.solvers.calling import own_copy
from autotape.scipy._scientific.solvers.function import random_weights
from autotape.scipy._scientific.solvers.smoothness import (
    CUT,
    deciding_inputs,
    is_at_a_switch,
    is_cut,
    switches_between,
)
from autotape.scipy._scientific.sparse.array import operand
from autotape.scipy._scientific.sparse.solving import SuperLU
from autotape.transforms.functional import jacobian, vjp

Function = Callable[[Any], Any]
MIXED_REGISTRIES = "the open tapes have different registries. Give them the same one."
_SINGULAR = (
    "the Jacobian or Hessian there is singular or not finite, so the solution is not isolated, "
    "or does not move smoothly. Remove redundant unknowns, or tighten the solver's tolerance. If "
    "the function is flat there, as a step is, use one that crosses 0, such as x - p."
)
_AT_A_SWITCH = (
    "it lies at a jump or a kink of its function, where no slope tells how it moves. Solve for the "
    "switch's own condition, such as x - p in place of x > p, give a limit as a bound, or smooth "
    "the function."
)
_FEW_UNKNOWNS = 32
_MAX_DRIFT = 0.1  # Of the Jacobian, relatively, between the solver's answer and the true root


class _NoDerivative(Exception):
    pass


def implicit(
    name: str,
    residual: Function,
    root: Any,
    failure: str | None = None,
    slack: float = 1e-2,
    placing: Callable[[], list[Any]] | None = None,
) -> Any:
    """`root`, as a function of all that `residual` uses.

    Args:
        failure: Why it must not be differentiated, if the solver knows of a reason.
        slack: How far from the true root it may lie, besides a hundredth of its size.
        placing: Gives the recorded values that may place a jump of `residual`. By default they are
            found from its decisions.
    """
    if is_unwatched():
        return own_copy(root)
    shape = np.shape(root)

    def shaped(x: Any) -> Any:
        return x.reshape(shape).copy() if shape else x[0]

    def flat(x: Any) -> Any:
        return asarray(residual(shaped(x))).flatten()

    start = np.ravel(root) * 1.0
    x = own_copy(start)
    placing = functools.cache(placing or (lambda: deciding_inputs(flat, start)))
    is_constant = not is_recorded(value := flat(x))
    if is_constant and not placing():
        return own_copy(root)
    try:
        if failure is not None:
            raise _NoDerivative(failure)
        registry, *others = open_registries()
        if others:
            raise _NoDerivative(MIXED_REGISTRIES)
        with recording_only(()):
            known = np.array(numbers(value))
            factors = _factored_jacobian(flat, start, known, slack, registry)
    except _NoDerivative as reason:
        return shaped(refusing(name, [value, *placing()], start, str(reason)))
    except AutotapeError as error:
        if not is_constant:
            raise
        return shaped(refusing(name, placing(), start, error))
    if is_constant:
        return own_copy(root)
    order = highest_order() + 1  # One more, for a persistent tape that records its own gradient
    for step in range(order):
        value = flat(x) if step else value
        x = x - factors.solve(value - numbers(value))
    return shaped(x + remainder(name, x, order))


def _jacobian(f: Function, x: np.ndarray, registry: GradientRegistry) -> Any:
    """That of an array of independent problems is diagonal, which a few products can show."""
    if len(x) > _FEW_UNKNOWNS:
        pullback, weights = vjp(f, own_copy(x), registry=registry)[1], random_weights(len(x))

        def product(g: np.ndarray) -> np.ndarray:
            return numbers(pullback(own_copy(g))[0])

        # An equation and another's unknown differ in some bit of their indices.
        bits = np.arange(len(x)) >> np.arange(len(x).bit_length())[:, None] & 1
        if not any(product(weights * half)[~half].any() for half in [*(bits == 0), *(bits == 1)]):
            return scipy.sparse.diags_array(product(np.ones(len(x))), format="csc", dtype=float)
    slopes = jacobian(f, registry=registry)(own_copy(x))
    return scipy.sparse.csc_array(numbers(slopes), dtype=float)


def _factored_jacobian(
    f: Function,
    root: np.ndarray,
    value: np.ndarray,
    slack: float,
    registry: GradientRegistry,
) -> SuperLU:
    if np.iscomplexobj(root) or np.iscomplexobj(value):
        raise _NoDerivative("it is complex. Solve for its real and imaginary parts.")
    if value.shape != root.shape:
        raise _NoDerivative("there are more equations than unknowns. Use least_squares.")
    if is_cut(f, root):
        raise _NoDerivative(CUT)

    def refusal(reason: str) -> _NoDerivative:
        return _NoDerivative(_AT_A_SWITCH if is_at_a_switch(f, root) else reason)

    matrix = _jacobian(f, root, registry)
    if not np.isfinite(matrix.data).all():
        raise refusal(_SINGULAR)
    if value.any() and not matrix.data.any():  # A solver ends on a plateau only at its edge.
        raise _NoDerivative(_AT_A_SWITCH)
    try:
        factors = SuperLU(operand(matrix), {}, "the implicit function theorem")
    except RuntimeError:
        raise refusal(_SINGULAR) from None
    step = numbers(factors.solve(value))
    size, scale = abs(step).max(), abs(root).max()
    is_near = size <= slack + 1e-2 * scale
    if is_near:
        there, pullback = vjp(f, own_copy(root - step), registry=registry)
        # At a jump, or at a minimum's kink, the next step is no shorter. Nor is it once the steps
        # are only noise, but they are then small for each unknown, and cross no switch.
        units = np.maximum(abs(root), 1e-2)
        first, second = abs(step / units).max(), abs(numbers(factors.solve(there)) / units).max()
        is_near = second < 0.9 * first or first < 1e-12
        if not is_near and first < 1e-4:
            is_near = not switches_between(f, root, root - step)
    if not is_near:
        raise refusal(
            f"a Newton step from it has the size {size:.3g}, so it is no solution. "
            "Tighten the solver's tolerance, and check that the function is smooth there."
        )
    # Two steps of power iteration on the difference between the two Jacobians
    vector = np.random.default_rng(0).standard_normal(len(root))
    for _ in range(2):
        vector = vector / (np.linalg.norm(vector) or 1)
        vector = vector - numbers(factors.solve(pullback(own_copy(vector))[0], "T"))
    if not np.linalg.norm(vector) < _MAX_DRIFT:
        raise refusal(_SINGULAR)
    return factors
