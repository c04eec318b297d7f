"""Differentiates a fixed point by the implicit function theorem, with no iteration on the tape.

If z = f(z, p), the gradient g of z gives p the gradient u ∂f/∂p, where u = g + u ∂f/∂z. So the
backward pass is another fixed point. The solver reads values to know when to stop, so this rule
has no forward mode, and Jacobians loop over it.
"""

from collections.abc import Callable
from typing import Any

import autotape as at

TOLERANCE = 1e-6
MAX_ITERATIONS = 1000


def iterate(update: Callable[[at.Tensor], at.Tensor], z: at.Tensor) -> at.Tensor:
    """Repeats `update` until its result stops changing."""
    for _ in range(MAX_ITERATIONS):
        previous, z = z, update(z)
        if at.max(abs(z - previous)) <= TOLERANCE * at.max(abs(z)):
            return z
    raise RuntimeError(f"No fixed point after {MAX_ITERATIONS} iterations. Is f a contraction?")


def fixed_point(f: Callable[[at.Tensor, Any], at.Tensor], p: Any, guess: Any) -> at.Tensor:
    """The z for which z = f(z, p), differentiable by the tensor `p`."""

    @at.custom_gradient
    def solve(p: at.Tensor) -> tuple[at.Tensor, Callable[[at.Tensor], at.Tensor]]:
        constant = at.stop_gradient(p)  # Keeps the iterations off the tape.

        def backward(g: at.Tensor) -> at.Tensor:
            # `solution` carries this rule, so second derivatives see how it moves with p.
            _, pull = at.vjp(f, solution, p)
            return pull(iterate(lambda u: g + pull(u)[0], g))[1]

        return iterate(lambda z: f(z, constant), at.stop_gradient(guess)), backward

    solution = solve(at.asarray(p))
    return solution


def eccentric_anomaly(orbit: Any) -> at.Tensor:
    """Solves Kepler's equation, E = M + e sin E, for `orbit` = (M, e)."""
    return fixed_point(lambda anomaly, p: p[0] + p[1] * at.sin(anomaly), orbit, guess=0.0)


def main() -> None:
    """Prints a solution of Kepler's equation, and its derivatives."""
    anomaly, gradient = at.value_and_grad(eccentric_anomaly)(at.asarray([1.0, 0.6]))
    print(f"E = {anomaly:.5f}\ndE/dM = {gradient[0]:.5f}\ndE/de = {gradient[1]:.5f}")


if __name__ == "__main__":
    main()
