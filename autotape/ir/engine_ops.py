"""The ops that the engine itself puts into graphs."""

import jax.numpy as jnp

from autotape.ir.op import Op

CONSTANT = Op("Constant", lambda *, value: jnp.asarray(value))
# Its kernel does nothing: a program first moves its inputs to the device that it runs on.
TO_DEVICE = Op("ToDevice", lambda x, *, device: x, placement=lambda attrs: attrs["device"])
