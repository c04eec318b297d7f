"""An op's declaration: its kernel, its shape rule and its traits."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autotape.ir.spec import Spec

Attrs = dict[str, Any]
Outputs = Spec | tuple[Spec, ...]
ShapeRule = Callable[[Sequence[Spec], Attrs], Outputs]


class Traits(NamedTuple):
    """What the engine may assume of a kernel without looking into it."""

    elementwise: bool = False  # Each element of the result comes from the inputs' elements there.
    adds: bool = False  # It is `jnp.add`.
    multiplies_matrices: bool = False  # It is `jnp.matmul`.
    stacks_inputs: bool = False  # It is `jnp.stack`.
    ignores_padding: bool = False  # Rows added at the end of its first input change nothing.
    forbids_merging: bool = False  # XLA must not reuse earlier results for what follows it.
    collective: bool = False  # It communicates between the devices of a parallel device.
    runs_alone: bool = False  # It only hands buffers over, so it goes between programs.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Op:
    """Everything that is known of an op, apart from its gradient. Hashes by identity.

    Attributes:
        name: What a `GradientRegistry` looks its rule up by.
        kernel: The JAX function that defines it. Positional arguments are tensors, and keyword-only
            ones are static attributes.
        shape_rule: Gives the outputs' specs. Without one, JAX traces the kernel to find them.
        placement: Gives the device that it must run on. By default, that of its inputs.
        own_axis: The attribute that names a hidden axis which the kernel deals with itself. The
            kernel is mapped over all other hidden axes, and its shape rule does not see them.
        run_on_host: For a kernel that leaves JAX: `(call, values) -> results`, with no program.
    """

    name: str
    kernel: Callable[..., Any]
    shape_rule: ShapeRule | None = None
    traits: Traits = Traits()
    placement: Callable[[Attrs], Any] | None = None
    own_axis: str | None = None
    run_on_host: Callable[[Any, Sequence[Any]], list[Any]] | None = None

    @functools.cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.kernel).parameters.values())

    @functools.cached_property
    def default_attrs(self) -> Attrs:
        return (getattr(self.kernel, "__kwdefaults__", None) or {}) | {
            parameter.name: parameter.default
            for parameter in self.parameters
            if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is not parameter.empty
        }

    def __repr__(self) -> str:
        return f"Op({self.name})"
