"""Ops whose kernels run on the host: NumPy, SciPy or a simulator."""

import contextvars
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.backends.xla.callbacks import HostCalls, call_back, require_callbacks
from autotape.errors import InvalidArgumentError
from autotape.ir.call import Call
from autotape.ir.op import Attrs, Form, Op, Traits
from autotape.ir.spec import Spec, make_spec
from autotape.runtime.dispatch import as_function
from autotape.runtime.mutable import taking_mutables
from autotape.runtime.tensor_spec import TensorSpec
from autotape.runtime.user_op import check_definition

# Takes the place of `call_back` while a parallel program is traced.
callback_guard: contextvars.ContextVar[Any] = contextvars.ContextVar("callback_guard", default=None)


class HostKernel:
    def __init__(
        self, name: str, kernel: Callable[..., Any], outputs: Callable[..., Any], acts: bool = False
    ) -> None:
        self.name, self._acts = name, acts
        self._host_kernel = kernel
        self._outputs = outputs
        parameters = inspect.signature(outputs).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self._attributes_of_outputs = None if takes_all else set(parameters)

    def jax_kernel(self) -> Callable[..., Any]:
        """A JAX function that calls back to the host, with the host kernel's default attributes."""

        def kernel(*arrays: Any, **attrs: Any) -> Any:
            return self._callback(arrays, attrs)

        # Not `functools.wraps`: a ufunc or a built-in may have no signature to inspect.
        kernel.__name__, kernel.__doc__ = self.name, self._host_kernel.__doc__
        kernel.__kwdefaults__ = getattr(self._host_kernel, "__kwdefaults__", None)
        return kernel

    def infer(self, /, *specs: Any, **attrs: Any) -> Any:
        names = self._attributes_of_outputs
        declared = self._outputs(
            *(TensorSpec(spec.shape, jax.dtypes.canonicalize_dtype(spec.dtype)) for spec in specs),
            **{name: value for name, value in attrs.items() if names is None or name in names},
        )
        several = isinstance(declared, tuple | list)
        items = declared if several else [declared]
        if not items or not all(isinstance(s, TensorSpec) and None not in s.shape for s in items):
            raise InvalidArgumentError(
                f"`outputs` of {self.name} returned {declared!r}. Return a TensorSpec with a "
                "known shape, or a tuple of them."
            )
        results = tuple(make_spec(item.shape, item.dtype) for item in items)
        return results if several else results[0]

    def _callback(self, arrays: Sequence[Any], attrs: Attrs) -> Any:
        require_callbacks(f"Here the host op {self.name}")
        declared = self.infer(*arrays, **attrs)
        specs = declared if isinstance(declared, tuple) else (declared,)
        arrays = [jnp.asarray(x) for x in arrays]
        dtypes = [x.dtype for x in arrays]

        def on_host(*words: Any) -> list[np.ndarray]:
            given = map(_from_words, map(np.asarray, words), dtypes)
            return list(map(_to_words, self._checked(specs, attrs, *given)))

        shapes = [jax.eval_shape(_to_words, spec.abstract()) for spec in specs]
        call = callback_guard.get() or call_back
        words = call(on_host, shapes, *map(_to_words, arrays), acts=self._acts)
        results = [_from_words(x, spec.dtype) for x, spec in zip(words, specs, strict=True)]
        return results if isinstance(declared, tuple) else results[0]

    def run(self, call: Call, values: Sequence[Any]) -> list[np.ndarray]:
        """Calls the kernel directly, so that what it raises keeps its type and traceback."""
        arrays = [np.asarray(x, spec.dtype) for x, spec in zip(values, call.inputs, strict=True)]
        sizes = tuple(axis.size for axis in call.axes)
        results = [np.empty(sizes + spec.shape, spec.dtype) for spec in call.outputs]
        for index in np.ndindex(sizes):
            where = dict(zip(call.axes, index, strict=True))
            parts = (
                x[tuple(where[axis] for axis in spec.axes)]
                for x, spec in zip(arrays, call.inputs, strict=True)
            )
            computed = self._checked(call.outputs, call.attrs, *parts)
            for result, part in zip(results, computed, strict=True):
                result[index] = part
        return results

    def _checked(self, specs: Sequence[Spec], attrs: Attrs, *arrays: Any) -> list[np.ndarray]:
        HostCalls.made += self._acts
        # The kernel gets copies, which it may overwrite.
        returned = self._host_kernel(*map(np.array, arrays), **attrs)
        several = len(specs) > 1 or (isinstance(returned, tuple) and len(returned) == 1)
        results = [*map(np.asarray, returned if several and np.iterable(returned) else [returned])]
        if len(results) != len(specs) or any(
            result.shape != spec.shape
            or not (result.dtype == spec.dtype or _is_safe_kind(result.dtype, spec))
            for result, spec in zip(results, specs, strict=True)
        ):
            raise InvalidArgumentError(
                f"The kernel of {self.name} returned {[(r.shape, r.dtype.name) for r in results]}, "
                f"but `outputs` declared {list(specs)}. Make the two agree."
            )
        return [result.astype(spec.dtype) for result, spec in zip(results, specs, strict=True)]


def _to_words(x: Any) -> Any:
    """XLA may call back on a thread where x64 is off, and JAX would narrow 64-bit values there."""
    xp = x.__array_namespace__()
    if x.dtype == np.complex128:
        return _to_words(xp.stack([x.real, x.imag], -1))
    is_wide = x.dtype.itemsize == 8 and x.dtype.kind in "fiu"
    return xp.ravel(x).view(np.uint32).reshape(*x.shape, 2) if is_wide else x


def _from_words(x: Any, dtype: np.dtype) -> Any:
    if x.dtype == dtype:
        return x
    if dtype != np.complex128:
        return x.ravel().view(dtype).reshape(x.shape[:-1])
    parts = _from_words(x, np.dtype(float))
    if isinstance(x, np.ndarray):
        return parts.view(dtype)[..., 0]
    return jax.lax.complex(parts[..., 0], parts[..., 1])


def _is_safe_kind(dtype: np.dtype, spec: Spec) -> bool:
    return dtype.kind in ("biufc" if spec.is_complex else "biuf" if spec.inexact else "biu")


def define_host_op(
    name: str, kernel: Callable[..., Any], outputs: Callable[..., Any]
) -> Callable[..., Any]:
    """Makes an op of a function of NumPy arrays, which runs once for each call, in order.

    Args:
        name: The name under which a `GradientRegistry` looks for the op's rule.
        kernel: Takes copies of the inputs by position, and static attributes by keyword.
        outputs: `outputs(*input_specs)` gives the `TensorSpec` of the result, or a tuple of them.
            It also gets those of the op's attributes that it names.

    >>> at.define_host_op("HostSort", np.sort, lambda spec: spec)(at.asarray([2.0, 1.0]))
    Tensor([1., 2.], shape=(2,), dtype=float32)
    """
    check_definition(name, kernel)
    if not callable(outputs):
        raise InvalidArgumentError(
            f"`outputs` of {name} must be a function of the inputs' specs, such as lambda x: x."
        )
    host = HostKernel(name, kernel, outputs, acts=True)
    form = Form(host.infer, is_final=True)
    op = Op(name, host.jax_kernel(), form, Traits(acts=True), run_on_host=host.run)
    return taking_mutables(as_function(op))
