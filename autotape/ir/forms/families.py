"""The forms that many ops share.

Where a NumPy function is left out, the op's own kernel serves. Such a kernel takes its array
functions from `namespace`.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autotape.ir.caches import memoized
from autotape.ir.call import Call
from autotape.ir.forms.conversion import (
    Function,
    caster,
    giving,
    on_operands_as,
    unchanged,
    working_dtype,
)
from autotape.ir.forms.recipes import Recipe, Symbol, moving, traced
from autotape.ir.forms.rules import (
    BOOL,
    FLOAT32,
    FLOAT64,
    HALF_PRECISION,
    Shape,
    broadcast_shape,
    created,
    default_int,
    kind_of,
    moved,
    promoted,
    real,
    reduced_shape,
    require,
)
from autotape.ir.op import Attrs, Form, ShapeRule
from autotape.ir.settings import with_x64
from autotape.ir.spec import ElementType, Spec, make_spec

_KERNEL_PASSES = 6  # Typical of a kernel that is written out in NumPy calls


def namespace(x: Any) -> Any:
    """`numpy` for the interpreter's arrays, and otherwise `jax.numpy`."""
    return np if type(x) is np.ndarray or isinstance(x, (np.generic, Symbol)) else jnp


def _bound(call: Call, function: Function | None) -> Function:
    function = function or call.op.bare_kernel
    return functools.partial(function, **call.attrs) if call.attrs else function


def _is_exact(function: Function | None) -> bool:
    """Whether it is one NumPy call, whose result has the dtype that JAX's has."""
    return isinstance(function, np.ufunc) or inspect.isbuiltin(function)


def custom(
    shape_rule: ShapeRule,
    function: Function | None = None,
    *,
    passes: int = _KERNEL_PASSES,
    is_formula: bool = False,
    **options: Any,
) -> Form:
    """`function` takes the kernel's arguments. Its results are cast to the outputs' dtypes.

    With `is_formula`, the result has the shape that the operands broadcast to, at every size, and
    `function` is traced for the compiled core.
    """
    if is_formula:
        options["native"] = lambda call: traced(call, _bound(call, function))

    def numpy(call: Call) -> Function:
        return giving(call.outputs, call.multiple, _bound(call, function))

    return Form(shape_rule, numpy, passes, **options)


def same_attrs(attrs: Attrs, batch: Shape) -> Attrs:
    """The `batched` of an op whose operands broadcast, or that works on their last axes."""
    return attrs


def shifted_axis(attrs: Attrs, batch: Shape) -> Attrs:
    """The `batched` of an op that works along its non-negative attribute `axis`."""
    axis, count = attrs["axis"], len(batch)
    return attrs | {"axis": axis + count if type(axis) is int else tuple(i + count for i in axis)}


def longer_shape(attrs: Attrs, batch: Shape) -> Attrs:
    return attrs | {"shape": batch + attrs["shape"]}


def reduced(x: Spec, *, axis: Shape, keepdims: bool = False, **attrs: Any) -> Spec:
    """The shape rule of a reduction of real floats."""
    return real(x, shape=reduced_shape(x.shape, axis, keepdims))


def kept(x: Spec, *, axis: Shape, **attrs: Any) -> Spec:
    return reduced(x, axis=axis, keepdims=True)


# Gives its first input as it is
PASS_THROUGH = Form(
    lambda x, *_, **attrs: moved(x, x.shape),
    lambda _: unchanged,
    0,
    same_attrs,
    native=moving("same"),
)


def broadcasting(call: Call) -> Function:
    """Repeats the first operand to fill the result. A view would be slow to make, and to use."""
    shape, dtype = call.outputs[0].shape, call.outputs[0].dtype

    def function(x: Any, *_: Any) -> Any:
        result = np.empty(shape, dtype)
        result[...] = x
        return result

    return function


def _cast_spec(x: Spec, *, dtype: np.dtype) -> Spec:
    require("V" not in (kind_of(x.dtype), kind_of(dtype)))
    return created(x.shape, dtype)


CAST = Form(
    _cast_spec,
    lambda call: caster(call.inputs[0].dtype, call.outputs[0].dtype),
    1,
    same_attrs,
    native=lambda call: traced(call, unchanged),
)

# Elementwise ops

Types = Sequence[ElementType]
Dtypes = Callable[[Types], tuple[np.dtype, np.dtype, bool]]
_type_of, _shape_of = operator.attrgetter("type"), operator.attrgetter("shape")


def _elementwise(function: Function | None, kinds: str, dtypes: Dtypes, passes: int) -> Form:
    """`dtypes` gives the dtype to compute in, the result's dtype, and whether that is weak."""

    def shape_rule(*specs: Spec, **attrs: Any) -> Spec:
        _, dtype, weak = _typed(dtypes, kinds, jax.enable_x64.value, *map(_type_of, specs))
        return make_spec(broadcast_shape(*map(_shape_of, specs)), dtype, weak)

    def working(call: Call) -> np.dtype:
        return _typed(dtypes, kinds, call.settings.x64, *map(_type_of, call.inputs))[0]

    def computed(call: Call) -> Function:
        return on_operands_as(working(call), _bound(call, function), call.inputs)

    def numpy(call: Call) -> Function:
        if exact and working(call) not in HALF_PRECISION:
            return computed(call)
        return giving(call.outputs, False, computed(call))

    exact = _is_exact(function)
    passes = passes or (1 if exact else _KERNEL_PASSES)
    return Form(
        shape_rule, numpy, passes, same_attrs, native=lambda call: traced(call, computed(call))
    )


@memoized("dtypes of elementwise ops", 4096)
def _typed(dtypes: Dtypes, kinds: str, x64: bool, *types: ElementType) -> Any:
    require(kind_of(with_x64(x64, promoted, types)[0]) in kinds)
    return with_x64(x64, dtypes, types)


def arithmetic(function: Function | None = None, kinds: str = "iufc", *, passes: int = 0) -> Form:
    """The result has the promoted type, which must be of one of these kinds."""

    def dtypes(specs: Types) -> tuple[np.dtype, np.dtype, bool]:
        dtype, weak = promoted(specs)
        require(function or dtype not in HALF_PRECISION)
        return dtype, dtype, weak

    return _elementwise(function, kinds, dtypes, passes)


def magnitude(function: Function) -> Form:
    """Like `arithmetic`, but a complex operand gives a real result."""

    def dtypes(specs: Types) -> tuple[np.dtype, np.dtype, bool]:
        dtype, weak = promoted(specs)
        return dtype, np.finfo(dtype).dtype if dtype.kind == "c" else dtype, weak

    return _elementwise(function, "iufc", dtypes, 0)


def floating(
    function: Function | None = None, kinds: str = "biuf", *, weak: bool = True, passes: int = 0
) -> Form:
    """Like `arithmetic`, but integers and booleans become floats.

    Without `weak`, weakly typed operands give a strong result.
    """

    def dtypes(specs: Types) -> tuple[np.dtype, np.dtype, bool]:
        dtype, is_weak = promoted(specs)
        # Kernels differ on whether integers and booleans keep a result weak, on whether they are
        # rounded to half precision, and on how wide a float they make.
        whole = [each for each in specs if each.dtype.kind in "biu"]
        require(not (whole and is_weak))
        require(dtype not in HALF_PRECISION or all(each.weak for each in whole))
        require(len(specs) == 1 or all(each.dtype != BOOL for each in whole))
        if dtype.kind in "biu":
            require(dtype == default_int() or not jax.enable_x64.value)
            dtype = FLOAT64 if jax.enable_x64.value else FLOAT32
        return dtype, dtype, is_weak and weak

    return _elementwise(function, kinds, dtypes, passes)


def analytic(function: Function) -> Form:
    """`floating`, for complex operands too. NumPy keeps the signs of their zero parts."""
    form: Any = floating(function, "biufc")

    def shape_rule(*specs: Spec) -> Spec:
        result = form.shape_rule(*specs)
        require(len(specs) > 1 or not (result.weak and result.is_complex))  # Kernels differ there.
        return result

    return form._replace(shape_rule=shape_rule)


def predicate(function: Function | None = None, kinds: str = "biuf") -> Form:
    """Gives booleans."""
    return _elementwise(function, kinds, lambda specs: (promoted(specs)[0], BOOL, False), 0)


# Reductions, whose attributes are `axis` and `keepdims`

# NumPy adds pairwise only along the last axis. Along another, the error grows with the length.
_LONG_SUM = 2048


def summed_dtype(dtype: np.dtype) -> np.dtype:
    """JAX sums narrow integers in the default width."""
    if dtype.kind not in "biu":
        return dtype
    return np.dtype(f"u{default_int().itemsize}") if dtype.kind == "u" else default_int()


def reduction(
    ufunc: np.ufunc,
    kinds: str,
    result_dtype: Callable[[np.dtype], np.dtype] = unchanged,
    *,
    averages: bool = False,
) -> Form:
    def shape_rule(x: Spec, *, axis: Shape, keepdims: bool) -> Spec:
        require(kind_of(x.dtype) in kinds and (x.size or ufunc.identity is not None))
        return make_spec(reduced_shape(x.shape, axis, keepdims), result_dtype(x.dtype))

    def numpy(call: Call) -> Function:
        (x,), (out,) = call.inputs, call.outputs
        axis, keepdims = call.attrs["axis"], call.attrs["keepdims"]
        dtype = working_dtype(out.dtype)
        reduce: Function = ufunc.reduce
        count = x.size // out.size if out.size else 1
        if ufunc is np.add and count > _LONG_SUM and out.inexact and out.size > 1:
            dtype = np.promote_types(dtype, FLOAT64)
        if averages:
            divisor, result = dtype.type(count), out.dtype
            return lambda x: np.asarray(reduce(x, axis, dtype, None, keepdims) / divisor, result)
        if dtype != out.dtype:
            return giving([out], False, lambda x: reduce(x, axis, dtype, None, keepdims))
        return lambda x: reduce(x, axis, dtype, None, keepdims)

    def native(call: Call) -> Recipe | None:
        axis, dtype = call.attrs["axis"], working_dtype(call.outputs[0].dtype)

        def formula(x: Symbol) -> Symbol:
            total = x.astype(dtype).reduce(ufunc, axis, keepdims=True)
            return total / x.count(axis) if averages else total

        return traced(call, formula, "reduction")

    return Form(shape_rule, numpy, 2, shifted_axis, native=native)
