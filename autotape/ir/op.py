"""An op's declaration: its kernel, its form and its traits."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from autotape.ir.spec import Spec

Attrs = dict[str, Any]
NO_ATTRS: Attrs = {}
Outputs = Spec | tuple[Spec, ...]
# Takes the kernel's arguments, with a spec in place of each array
ShapeRule = Callable[..., Outputs]


class Traits(NamedTuple):
    """What the engine may assume of a kernel without looking into it."""

    elementwise: bool = False  # Each element of the result comes from the inputs' elements there.
    bilinear: bool = False  # It sums products of an element of each of its two inputs.
    # It works on each slice alone. A slice lies along the attribute `axis`, along the last axis, or
    # is one matrix of a batch. "columns" is "matrices", with each column of the result on its own.
    mixes: Literal["axis", "last axis", "matrices", "columns"] | None = None
    # Its result ignores some elements, whatever their values, and its rule only moves the gradient.
    selects: bool = False
    rectifies: bool = False  # Likewise, but it never ignores a NaN.
    smooth: bool = False  # Its slope is finite wherever its inputs are.
    # For a bilinear op: `(weights of the result, call, position)` gives, cheaply, their sum over
    # the results that each element of that input goes into, in a shape that broadcasts against it.
    uses: Callable[..., Any] | None = None
    adds: bool = False  # It is `jnp.add`.
    multiplies: bool = False  # It is `jnp.multiply`.
    multiplies_matrices: bool = False  # It is `jnp.matmul`.
    broadcasts_input: bool = False  # It is `jnp.broadcast_to`.
    stacks_inputs: bool = False  # It is `jnp.stack`.
    ignores_padding: bool = False  # Rows added at the end of its first input change nothing.
    # It gives vectors whose gradient is compared with float32's rounding; see `precision.py`.
    needs_precise_gradient: bool = False
    forbids_merging: bool = False  # XLA must not reuse earlier results for what follows it.
    collective: bool = False  # It communicates between the devices of a parallel device.
    runs_alone: bool = False  # It only hands buffers over, so it goes between programs.
    checks_gradient: bool = False  # Its rule reads the gradient, and replaying that would compile.
    acts: bool = False  # It may have side effects, or give another result on the same inputs.
    traced_once: bool = False  # It is a user's Python, which might not do the same again.


class Form(NamedTuple):
    """What spares an op JAX's tracing and XLA's compiling. `ir/forms/` builds them.

    Attributes:
        shape_rule: Gives the outputs' specs. If it raises, JAX traces the kernel to find them, or
            to find the error; the interpreter then runs that trace and not `numpy`.
        numpy: Makes, for one call, a function of NumPy arrays that gives what the kernel gives.
        passes: Roughly how often that function goes over its data. It is negative if the function
            is quicker than the compiled kernel.
        batched: `(attrs, batch shape) -> attrs` for operands that have further, leading axes.
        in_place: Whether that function writes into its first argument, and returns it.
        is_final: Whether the shape rule is the only way to find the specs, so that what it raises
            is the op's error.
        reads_a_part: Whether that function reads no more of its first argument than it gives.
        native: Gives, for one call, the `Recipe` by which the compiled core runs the op at every
            size, or None. The core does without `numpy` where it has one.
    """

    shape_rule: ShapeRule | None = None
    numpy: Callable[[Any], Callable[..., Any]] | None = None
    passes: float = 1
    batched: Callable[[Attrs, tuple[int, ...]], Attrs] | None = None
    in_place: bool = False
    is_final: bool = False
    reads_a_part: bool = False
    native: Callable[[Any], Any] | None = None


NO_FORM = Form()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Op:
    """Everything that is known of an op, apart from its gradient. Hashes by identity.

    Attributes:
        name: What a `GradientRegistry` looks its rule up by.
        kernel: The JAX function that defines it. Positional arguments are tensors, and keyword-only
            ones are static attributes.
        form: Its shape rule and its NumPy version, if it has them.
        placement: Gives the device that it must run on. By default, that of its inputs.
        own_axis: The attribute that names a hidden axis which the kernel deals with itself. The
            kernel is mapped over all other hidden axes, and its shape rule does not see them.
        run_on_host: For a kernel that leaves JAX: `(call, values) -> results`, with no program.
    """

    name: str
    kernel: Callable[..., Any]
    form: Form = NO_FORM
    traits: Traits = Traits()
    placement: Callable[[Attrs], Any] | None = None
    own_axis: str | None = None
    run_on_host: Callable[[Any, Sequence[Any]], list[Any]] | None = None

    @functools.cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.kernel).parameters.values())

    @functools.cached_property
    def bare_kernel(self) -> Callable[..., Any]:
        """Without its decorators, which only promote, check and add barriers."""
        return inspect.unwrap(self.kernel)

    @functools.cached_property
    def input_counts(self) -> range:
        kinds = [parameter.kind for parameter in self.parameters]
        fixed = sum(kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds)
        return range(fixed, sys.maxsize if inspect.Parameter.VAR_POSITIONAL in kinds else fixed + 1)

    @functools.cached_property
    def attribute_names(self) -> frozenset[str]:
        return frozenset(p.name for p in self.parameters if p.kind is p.KEYWORD_ONLY)

    @functools.cached_property
    def default_attrs(self) -> Attrs:
        return (getattr(self.kernel, "__kwdefaults__", None) or {}) | {
            parameter.name: parameter.default
            for parameter in self.parameters
            if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is not parameter.empty
        }

    def check_arguments(self, operands: int, attrs: Attrs) -> None:
        """Users call elementwise ops and products directly, with the habits of NumPy's ufuncs."""
        if not (self.traits.elementwise or self.traits.bilinear):
            return
        if operands >= self.input_counts.stop:
            raise TypeError(f"{self.name} got too many operands. It has no `out`: use its result.")
        if operands not in self.input_counts or not attrs.keys() <= self.attribute_names:
            inspect.signature(self.kernel).bind(*range(operands), **attrs)  # Python's own error

    def __repr__(self) -> str:
        return f"Op({self.name})"
