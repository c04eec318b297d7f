"""The ops that the engine itself puts into graphs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.ir.call import Call
from autotape.ir.forms.families import PASS_THROUGH
from autotape.ir.forms.recipes import Recipe, filled
from autotape.ir.forms.rules import created, require
from autotape.ir.op import Form, Op, Traits
from autotape.ir.spec import Spec, make_spec


def _constant_spec(*, value: Any) -> Spec:
    if type(value) is np.ndarray:
        return created(value.shape, value.dtype)
    require(type(value) in (bool, int, float, complex))
    return make_spec((), jax.dtypes.canonicalize_dtype(type(value)), type(value) is not bool)


def _constant(call: Call) -> Callable[[], np.ndarray]:
    with np.errstate(over="ignore"):
        array = np.asarray(call.attrs["value"], call.outputs[0].dtype)
    return lambda: array


def _native_constant(call: Call) -> Recipe | None:
    (spec,) = call.outputs
    return None if spec.shape else filled(call.attrs["value"], spec.dtype)


def identity(x: Any, /) -> Any:
    """The same value under a new identity."""
    return jnp.asarray(x)


IDENTITY = Op("Identity", identity, PASS_THROUGH, Traits(elementwise=True))
_CONSTANT_FORM = Form(_constant_spec, _constant, 0, native=_native_constant)
CONSTANT = Op("Constant", lambda *, value: jnp.asarray(value), _CONSTANT_FORM)
# Its kernel does nothing: a program first moves its inputs to the device that it runs on.
TO_DEVICE = Op("ToDevice", lambda x, *, device: x, placement=lambda attrs: attrs["device"])
