"""What is known about a tensor before it has a value."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape import core
from autotape.ir.caches import UNBOUNDED, IdentityTable, memoized


class Axis:
    """A hidden leading dimension that ops are mapped over: a `vmap` batch, or a set of devices."""

    size: int
    order: int  # Hidden dimensions are stored in this order.
    across_devices = False  # Inside a program, each device sees only its own component.

    def is_summed(self) -> bool:
        """Whether an input that lacks this axis gets the sum of the components' gradients."""
        raise NotImplementedError

    def sum(self, tensor: Any) -> Any:
        """Adds up the components; a tensor without the axis counts once for each."""
        raise NotImplementedError

    def spread(self, tensor: Any) -> Any:
        """The tensor with this axis: a copy for each component, if it did not have it."""
        raise NotImplementedError

    def unreadable(self) -> Exception:
        """The error for asking a tensor with this axis for one value."""
        raise NotImplementedError


class DeviceAxis(Axis):
    """The hidden axis of a parallel device, which `autotape.parallel` implements."""

    order = -1
    across_devices = True
    device: Any  # What `Tensor.device` gives
    spans_processes: bool

    def is_summed(self) -> bool:
        return False  # Moving a gradient to its plain input's device already sums it.

    def program(self, graph: Any) -> Any:
        """The runner for a flat graph that involves these devices."""
        raise NotImplementedError

    def local_components(self) -> Sequence[int]:
        """The number of each component that this process stores."""
        raise NotImplementedError

    def component_index(self) -> Any:
        """Inside a program: the number of the component."""
        raise NotImplementedError

    def describe(self, tensor: Any) -> str:
        """The components, for a `repr`."""
        raise NotImplementedError


class ElementType:
    """A dtype and whether it is weak. Promotion is memoised by these, apart from shapes."""

    def __init__(self, dtype: np.dtype, weak: bool) -> None:
        self.dtype, self.weak = dtype, weak
        is_complex = dtype.kind == "c"
        is_wide = dtype.itemsize > (8 if is_complex else 4)
        self.properties = bool(jnp.issubdtype(dtype, jnp.inexact)), is_complex, is_wide


@memoized("element types", UNBOUNDED)
def _element_type(dtype: np.dtype, weak: bool) -> ElementType:
    return ElementType(dtype, weak)


class Spec(core.SpecFields):
    """Shape, dtype and placement. Interned by `make_spec`, so specs hash by identity."""

    __slots__ = ()

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of the value: the hidden axes come first."""
        return (*(axis.size for axis in self.axes), *self.shape)

    def replace(self, **changes: Any) -> "Spec":
        fields = ("shape", "dtype", "weak", "device", "axes")
        return make_spec(**{name: getattr(self, name) for name in fields} | changes)

    def abstract(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, self.dtype, weak_type=self.weak)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


core.hooks.spec_type, core.hooks.element_type = Spec, _element_type
core.hooks.specs = IdentityTable("specs", 4096)
make_spec: Callable[..., Spec] = core.make_spec


def sorted_axes(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    return tuple(sorted(dict.fromkeys(axes), key=lambda axis: axis.order))
