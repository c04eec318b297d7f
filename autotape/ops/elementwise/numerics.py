"""An op that raises if its value, or its gradient, is not finite."""

from typing import Any

import jax
import jax.numpy as jnp

from autotape.debug.value_checks import Finite
from autotape.errors import InvalidArgumentError
from autotape.gradients.declare import op
from autotape.ir.forms import families
from autotape.runtime.checks import run_check
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of
from autotape.support.location import user_location


@op(
    "CheckNumerics",
    lambda g, message, location: _checked(g, f"The gradient of {message}", location),
    holomorphic=False,
    checks_gradient=True,
    form=families.PASS_THROUGH,
)
def _check_numerics(x: Any, *, message: str = "", location: str = "") -> Any:
    return jnp.asarray(x)


def _checked(x: Tensor, message: str, location: str) -> Tensor:
    if spec_of(x).inexact:
        run_check(Finite(message, location), [x])
    return _check_numerics(x, message=message, location=location)


def check_numerics(x: Any, message: str) -> Any:
    """`x`, after checking that it has no NaN or inf; its gradient is checked too.

    Raises `NumericsError`, starting with `message`. `x` may be a nest. Outside a traced function,
    this runs the pending ops.
    """
    if not isinstance(message, str):
        raise InvalidArgumentError(
            f"The message of check_numerics must be a string, not {message!r}. Write "
            'check_numerics(x, "logits").'
        )
    location = user_location()
    return jax.tree.map(lambda leaf: _checked(to_tensor(leaf), message, location), x)
