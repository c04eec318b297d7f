"""Declares a built-in op whose kernel is SciPy's."""

import inspect
from collections.abc import Callable
from typing import Any

from autotape.gradients.declare import Kernel, register_builtin
from autotape.gradients.rule import Formula
from autotape.ir.op import Form, Op, Traits
from autotape.runtime.dispatch import as_function
from autotape.runtime.host_op import HostKernel


def host_op(
    name: str, outputs: Callable[..., Any], *partials: Formula | None, **options: Any
) -> Callable[[Kernel], Kernel]:
    """`op`, for a kernel of NumPy arrays. `outputs` is as for `define_host_op`."""
    traits = Traits(**{key: options.pop(key) for key in Traits._fields if key in options})

    def declared(kernel: Kernel) -> Kernel:
        host = HostKernel(name, kernel, outputs)
        callback: Any = host.jax_kernel()
        callback.__signature__ = inspect.signature(kernel)  # Formulas ask for inputs by name.
        form = Form(host.infer, is_final=True)
        definition = Op(name, callback, form, traits, run_on_host=host.run)
        return as_function(register_builtin(definition, *partials, **options))

    return declared
