"""The algebraic Riccati equations. SciPy solves, and a derivative solves a Lyapunov equation."""

from typing import Any

import numpy as np
import scipy.linalg

from autotape.gradients.plan import Mask
from autotape.numpy._arrays.functions import Function, version_of
from autotape.numpy._arrays.views import atleast_2d
from autotape.ops.linalg.matrix_functions import sylvester
from autotape.scipy._scientific.formulas import copies, require_known
from autotape.scipy._scientific.rules import with_rule
from autotape.scipy._scientific.versions import inexact, run


def _adjoint(matrix: Any) -> Any:
    return matrix.mT.conj()


def _gradients(is_discrete: bool, g: Any, x: Any, *matrices: Any) -> list[Any]:
    """The equation is stationary in the optimal gain, so that counts as a constant."""
    a, b, _, r, e, s = matrices
    if is_discrete:
        gain = np.linalg.solve(r + _adjoint(b) @ x @ b, _adjoint(b) @ x @ a + _adjoint(s))
    else:
        gain = np.linalg.solve(r, _adjoint(b) @ x @ e + _adjoint(s))
    # The gradient by q solves `left P right^H + right P left^H = -g`. Cayley's transform gives the
    # discrete equation that form.
    closed, g = a - b @ gain, (g + _adjoint(g)) / 2
    left, right, g = (closed - e, closed + e, 2 * g) if is_discrete else (closed, e, g)
    inverse = np.linalg.inv(right)
    left = inverse @ left
    by_q = run(sylvester, left, _adjoint(left), -inverse @ g @ _adjoint(inverse))
    with_closed, with_e = 2 * x @ closed @ by_q, 2 * x @ e @ by_q
    by_a, by_e = (with_closed, -with_e) if is_discrete else (with_e, with_closed)
    across = by_q @ _adjoint(gain)
    return [by_a, -by_a @ _adjoint(gain), by_q, gain @ across, by_e, -2 * across]


def _register(real: Function, is_discrete: bool) -> None:
    def rule(gradients: list[Any], inputs: list[Any], outputs: list[Any], _: Mask) -> list[Any]:
        return _gradients(is_discrete, gradients[0], outputs[0], *inputs)

    @version_of(real)
    def solve(
        a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: Any = True
    ) -> Any:
        require_known(real.__name__, a, b, q, r, e, s)
        x = real(*copies((a, b, q, r, e, s)), balanced)
        e = np.eye(x.shape[-1], dtype=x.dtype) if e is None else e
        s = np.zeros(np.shape(atleast_2d(b)), x.dtype) if s is None else s
        a, b, q, r, e, s = map(atleast_2d, inexact(a, b, q, r, e, s))
        q, r = (q + _adjoint(q)) / 2, (r + _adjoint(r)) / 2  # SciPy accepts no other changes.
        inputs = [np.broadcast_to(m, x.shape[:-2] + m.shape[-2:]) for m in (a, b, q, r, e, s)]
        return with_rule(real.__name__, inputs, [x], rule)[0]


_register(scipy.linalg.solve_continuous_are, is_discrete=False)
_register(scipy.linalg.solve_discrete_are, is_discrete=True)
