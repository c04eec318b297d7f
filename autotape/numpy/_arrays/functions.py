"""The table from NumPy's and SciPy's functions to the functions that mirror them.

A mirrored function calls the library's own while none of its operands is being recorded. Otherwise
it calls the version that `version_of` registered, or else the op of the same name. Versions are
written with NumPy's functions, which dispatch back to this table.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from autotape import core
from autotape.errors import UnimplementedError
from autotape.interface import numpy_dispatch
from autotape.ir.caches import UNBOUNDED, memoized
from autotape.ir.settings import in_64_bits
from autotape.numpy._arrays.array import Array, Subclassed, of_tensor
from autotape.numpy._arrays.conversion import converted
from autotape.numpy._arrays.fidelity import like_numpy
from autotape.numpy._arrays.host import (
    can_be_read,
    is_plain,
    needs_stand_ins,
    require_unrecorded,
    run_numpy,
    substituted,
    value_of,
    values_of,
    without_proxies,
)
from autotape.numpy._arrays.ufuncs import deliver, ufunc_for
from autotape.ops.elementwise.casts import identity
from autotape.runtime.convert import require_bare_data
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Operand, Tensor, spec_of

Function = Callable[..., Any]
Decorated = TypeVar("Decorated", bound=Function)
_replacements: dict[Any, Function] = {}
_versions: dict[Any, Function] = {}
# Each gives the version of a function that has none registered, or None.
providers: list[Callable[[Any], Function | None]] = []
routes: dict[Any, tuple] = {}  # For the replacements that the compiled core has a shortcut for
_PURE_MODULES = ("numpy", "numpy.linalg", "numpy.fft")

# JAX would promote their operands to a narrower type than NumPy does.
_PROMOTING = frozenset(
    """append average block clip column_stack concatenate convolve correlate cross diff dot
    dstack einsum gradient hstack inner kron lstsq matmul multi_dot outer polyval select solve stack
    tensordot tensorsolve trapezoid vdot vecdot vstack where""".split()
)
_KEEP_NUMBERS_WEAK, _TAKE_OTHER_NUMBERS = (
    ("clip", "where"),
    ("gradient", "lstsq", "select", "trapezoid"),
)
_ALWAYS_DOUBLE = frozenset({"corrcoef", "cov", "interp"})
_NAMES_IN_C = {"dot": ["a", "b", "out"], "concatenate": ["arrays", "axis", "out"]}
_DEFAULT_CASTING = {"einsum": "safe"} | dict.fromkeys(
    ("clip", "concatenate", "hstack", "stack", "vstack"), "same_kind"
)
_HINTS = ("assume_unique", "casting", "device", "kind", "like", "order", "sorted", "subok")


def replaces(*reals: Any) -> Callable[[Decorated], Decorated]:
    """Registers a function to call in place of the library's, whatever its operands are."""
    return functools.partial(_registered, _replacements, reals)


def version_of(*reals: Any) -> Callable[[Decorated], Decorated]:
    """Registers a function to call in place of the library's on values that are being recorded."""
    return functools.partial(_registered, _versions, reals)


def _registered(table: dict[Any, Function], reals: tuple, function: Any) -> Any:
    table.update(dict.fromkeys(reals, function))
    return function


def is_registered(real: Any) -> bool:
    return real in _replacements or real in _versions


@memoized("mirrored functions", UNBOUNDED)
def function_for(real: Any) -> Any:
    """The function of `autotape.numpy` or `autotape.scipy` that mirrors `real`."""
    if isinstance(real, np.ufunc):
        return ufunc_for(real)
    body = _replacements.get(real) or _choosing(real)
    names = _parameter_names(real)
    has_like, has_device = "like" in names, "device" in names

    def function(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = without_proxies(args, kwargs)
        if has_like:  # It chooses a library, and that has been done.
            kwargs.pop("like", None)
        if has_device and "device" in kwargs:
            np.empty(0, device=kwargs.pop("device"))  # It refuses all but the CPU.
        if needs_stand_ins(args, kwargs):
            return Subclassed._call_function(real, args, kwargs)
        return body(*args, **kwargs)

    if route := _route(real):
        function = core.Mirror(function, *route).as_function()
    functools.update_wrapper(function, real, updated=())
    if function.__module__ in numpy_dispatch.MODULES:  # Where pickle will find it
        function.__module__ = f"autotape.{function.__module__}"
    return function


def _route(real: Any) -> tuple | None:
    """The arguments of `core.Mirror`, after the general function."""
    if real in _replacements:
        return routes.get(real)
    if without_overwriting(real) is not real:
        return None
    names = _parameter_names(real, positional=True)
    unsafe = [at for at, name in enumerate(names) if name in ("out", "overwrite_input")]
    return "function", real, real, min(unsafe, default=64)


def traceable_version(real: Any) -> Function | None:
    """What `real` does on recorded values, unless that may have an effect, such as a draw."""
    if real in _replacements or getattr(real, "__module__", "") not in _PURE_MODULES:
        return None
    return _versions.get(real) or as_op(real)


def _choosing(real: Any) -> Function:
    provided = (provide(real) for provide in providers)
    version = _versions.get(real) or next(filter(None, provided), None) or as_op(real)
    in_library, names = without_overwriting(real), _parameter_names(real, positional=True)
    out_at = names.index("out") if "out" in names else None
    has_out = not names or "out" in _parameter_names(real)

    def writing_to(out: Any, *args: Any, **kwargs: Any) -> Any:
        """NumPy's function decides how it casts to `out`, and which elements it leaves alone."""
        is_in_place = not isinstance(out, Operand) or (isinstance(out, Array) and is_plain(out))
        if is_in_place:
            target = out._for_numpy_to_write() if isinstance(out, Array) else out
        elif real is np.clip and "where" in kwargs:
            raise numpy_dispatch.cannot_take("clip", ["where"])
        else:
            target = np.zeros(out.shape, out.dtype)
        if out_at is not None and len(args) > out_at:
            args = (*args[:out_at], target, *args[out_at + 1 :])
        else:
            kwargs["out"] = target
        result = in_library(*args, **kwargs)
        return out if result is target and is_in_place else deliver(result, out)

    def function(*args: Any, **kwargs: Any) -> Any:
        out = kwargs.pop("out", None) if has_out else None
        if out_at is not None and len(args) > out_at:
            out, args = args[out_at], (*args[:out_at], None, *args[out_at + 1 :])
        (out,) = out if isinstance(out, tuple) else (out,)
        kwargs.pop("overwrite_input", None)
        if is_plain(args) and is_plain(kwargs):
            if out is None:
                return run_numpy(in_library, args, kwargs)
            return writing_to(out, *values_of(args), **values_of(kwargs))
        for operand in jax.tree.leaves((args, kwargs)):
            require_bare_data(operand)
        result = like_numpy(real, version, args, kwargs)
        if out is not None and not np.can_cast(result.dtype, out.dtype, "same_kind"):
            raise UnimplementedError(
                f"{real.__name__} cannot put its {result.dtype} result into `out` of {out.dtype} "
                "for values that are being recorded. Convert the result with astype."
            )
        return deliver(result, out)

    return function


def _parameter_names(real: Any, positional: bool = False) -> list[str]:
    try:
        parameters = inspect.signature(real).parameters.values()
    except (TypeError, ValueError):  # NumPy's functions in C have signatures only from 2.4 on.
        return _NAMES_IN_C.get(getattr(real, "__name__", ""), [])
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD or not positional]


@memoized("functions that are kept from overwriting", UNBOUNDED)
def without_overwriting(real: Function) -> Function:
    """`real`, which gets copies if an option such as `overwrite_a` lets it write into its operands.

    Such a write would change an array's memory and leave its tensor with the old values.
    """
    names = _parameter_names(real)
    if not any(name.startswith("overwrite_") for name in names):
        return real

    def function(*args: Any, **kwargs: Any) -> Any:
        given = [*zip(names, args, strict=False), *kwargs.items()]
        if any(name.startswith("overwrite_") and value for name, value in given):
            args, kwargs = jax.tree.map(
                lambda x: x.copy() if isinstance(x, np.ndarray) else x, (args, kwargs)
            )
        return real(*args, **kwargs)

    return function


def as_op(real: Any) -> Function:
    """The op of the same name, with NumPy's signature and dtypes, on and to mutable arrays."""
    name = getattr(real, "__name__", repr(real))
    op = numpy_dispatch.op_for(real)
    if op is None:
        return functools.partial(_on_values, real, name)
    op = op if hasattr(op, "op") else getattr(op, "__wrapped__", op)
    parameters = inspect.signature(op).parameters
    required = sum(
        p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters.values()
    )

    def on_tensors(args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = substituted((args, kwargs), _operand)
        if is_plain(args) and is_plain(kwargs):  # They were all integers.
            return run_numpy(real, args, kwargs)
        dtype = None
        if kwargs or len(args) != required:
            args, kwargs = numpy_dispatch.translated(real, op, args, kwargs)
            if name in _DEFAULT_CASTING and kwargs.keys() & {"casting", "dtype"}:
                _check_casting(name, args, kwargs)
            dtype = None if "dtype" in parameters else kwargs.pop("dtype", None)
            kwargs = {k: v for k, v in kwargs.items() if k in parameters or k not in _HINTS}
            if kwargs.keys() - parameters.keys() and not numpy_dispatch.accepts(op, args, kwargs):
                raise numpy_dispatch.cannot_take(name, kwargs.keys() - parameters.keys())
        if name in _PROMOTING or name in _ALWAYS_DOUBLE:
            args = _as_numpy_reads(name, args)
            args, kwargs = _promoted((args, kwargs), dtype, name in _ALWAYS_DOUBLE)
        result = op(*args, **kwargs)
        if type(result) is Tensor:
            return _own_array(result, args, is_scalar=name != "where")
        return jax.tree.map(lambda y: _own_array(y, args) if type(y) is Tensor else y, result)

    return lambda *args, **kwargs: in_64_bits(on_tensors, args, kwargs)


def _check_casting(name: str, args: Any, kwargs: dict[str, Any]) -> None:
    casting = kwargs.get("casting", _DEFAULT_CASTING[name])
    dtypes = [
        x.dtype
        for x in jax.tree.leaves(args)
        if isinstance(x, np.ndarray) or (type(x) is Tensor and not spec_of(x).weak)
    ]
    for dtype in dtypes:
        wanted = np.result_type(*dtypes) if kwargs.get("dtype") is None else kwargs["dtype"]
        if not np.can_cast(dtype, wanted, casting):
            raise TypeError(
                f"{name} cannot cast {dtype} to {np.dtype(wanted)} with casting={casting!r}. "
                "Pass casting='unsafe', or convert the operands with astype."
            )


def _on_values(real: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    is_scipys = str(getattr(real, "__module__", "")).startswith("scipy")
    require_unrecorded(f"SciPy's {name}" if is_scipys else name, (args, kwargs))
    return run_numpy(without_overwriting(real), args, kwargs)


def _operand(value: Operand) -> Any:
    """Integers stay NumPy's where they can, since ops check such indices and take them as sizes."""
    kind = value.dtype.kind
    if (kind in "iu" and can_be_read(value)) or (kind == "b" and is_plain(value)):
        return value_of(value)
    return value._read_as_operand() if isinstance(value, Array) else to_tensor(value)


def _as_numpy_reads(name: str, args: Any) -> Any:
    """Unlike a ufunc, most functions first make arrays of numbers, which then widen float32."""
    if name in _TAKE_OTHER_NUMBERS:
        return args
    kinds = np.integer if name in _KEEP_NUMBERS_WEAK else float | complex
    return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, kinds) else x, args)


def _promoted(arguments: Any, dtype: Any, is_double: bool) -> Any:
    leaves, structure = jax.tree.flatten(arguments)
    data = [
        i
        for i, x in enumerate(leaves)
        if (isinstance(x, np.ndarray | np.inexact) or (type(x) is Tensor and not spec_of(x).weak))
        and x.dtype.kind != "b"
    ]
    dtypes = {leaves[i].dtype for i in data} | ({np.dtype(float)} if is_double else set())
    if len(dtypes) < 2 and dtype is None:
        return arguments
    common = np.result_type(*dtypes) if dtype is None else np.dtype(dtype)
    for i in data:
        leaves[i] = converted(to_tensor(leaves[i]), common)
    return jax.tree.unflatten(structure, leaves)


def _own_array(result: Tensor, args: Any, is_scalar: bool = True) -> Any:
    if any(
        result is x for x in (*args, *(args[0] if args and type(args[0]) in (list, tuple) else ()))
    ):
        result = identity(result)
    return of_tensor(converted(result, result.dtype), is_scalar)
