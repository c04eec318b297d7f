"""Declares a built-in op whose kernel is SciPy's."""

import inspect
from collections.abc import Callable
from typing import Any

from autotape.gradients.declare import Kernel, op
from autotape.gradients.rule import Formula
from autotape.ir.op import Form
from autotape.runtime.host_op import HostKernel


def host_op(
    name: str, outputs: Callable[..., Any], *partials: Formula | None, **options: Any
) -> Callable[[Kernel], Kernel]:
    """`op`, for a kernel of NumPy arrays. `outputs` is as for `define_host_op`."""

    def declared(kernel: Kernel) -> Kernel:
        host = HostKernel(name, kernel, outputs)
        callback: Any = host.jax_kernel()
        callback.__signature__ = inspect.signature(kernel)  # Formulas ask for inputs by name.
        form = Form(host.infer, is_final=True)
        return op(name, *partials, form=form, run_on_host=host.run, **options)(callback)

    return declared
