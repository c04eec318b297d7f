"""NumPy versions of the JAX primitives that most kernels are made of."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special
from jax.dtypes import float0
from jax.lax import RoundingMethod

from autotape.backends import costs
from autotape.backends.interpreter import factorisations, indexing
from autotape.ir.caches import memoized
from autotape.ir.forms.contraction import contraction
from autotape.ir.forms.conversion import Function, caster
from autotape.ir.forms.rules import BOOL, FLOAT32, FLOAT64, HALF_PRECISION, kind_of, require


class Unsupported(Exception):
    """Only XLA can run this equation."""


def _sign(x: Any) -> Any:
    return np.where(x == 0, x, np.sign(x))


def _on_usual_values(ufunc: Function, has_cut: bool = False) -> Function:
    """XLA and NumPy differ on complex infinities and on a cut, so there the kernel must decide."""

    def function(x: Any, *others: Any) -> Any:
        result = ufunc(x, *others)
        require(all([np.isfinite(each).all() for each in (result, x, *others)]))
        require(not has_cut or ((x.imag != 0) | (x.real > 0)).all())
        return result

    return function


def _complex(real: Any, imag: Any) -> Any:
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real, 1j))
    result.real, result.imag = real, imag
    return result


def _quotient(x: Any, y: Any) -> Any:
    """Of integers. XLA rounds towards 0, and sets every bit where the divisor is 0."""
    return np.where(y == 0, ~y, (x - np.fmod(x, y)) // y)


def _of_positive_first(ufunc: np.ufunc) -> Function:
    """XLA and SciPy differ at poles and outside the domain, so there the kernel must decide."""
    usual = _on_usual_values(ufunc)

    def function(x: Any, *others: Any) -> Any:
        require((x > 0).all())
        return usual(x, *others)

    return function


def _rounded_away_from_zero(x: Any) -> Any:
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _shift(ufunc: np.ufunc, kind: str) -> Function:
    """The primitive, not the dtype, says whether the sign is kept."""

    def function(x: Any, by: Any) -> Any:
        dtype = f"{kind}{x.itemsize}"
        return ufunc(x.view(dtype), by.view(dtype)).view(x.dtype)

    return function


def _rank(x: Any) -> Any:
    """Integers in the total order of floats, in which -0 is below 0 and a NaN lies at an end."""
    bits = x.view(f"i{x.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _in_total_order(ufunc: np.ufunc) -> Function:
    return lambda x, y: ufunc(_rank(x), _rank(y)) if x.dtype.kind == "f" else ufunc(x, y)


# By the kinds of operand on which NumPy gives what XLA does
_ELEMENTWISE: dict[str, dict[str, Any]] = {
    "biufc": {"eq": np.equal, "ne": np.not_equal},
    "iufc": {
        "add": operator.add, "add_any": operator.add, "sub": operator.sub, "mul": operator.mul,
        "neg": operator.neg, "square": np.square, "abs": np.abs,
    },
    "biuf": {
        "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
        "max": np.maximum, "min": np.minimum,
        "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    },
    "iuf": {"sign": _sign},
    "iu": {"div": _quotient, "rem": lambda x, y: np.where(y == 0, x, np.fmod(x, y))},
    "biu": {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    "f": {
        "div": operator.truediv, "rem": np.fmod, "pow": np.power, "sqrt": np.sqrt, "cbrt": np.cbrt,
        "rsqrt": lambda x: 1 / np.sqrt(x), "logistic": lambda x: 1 / (1 + np.exp(-x)),
        "exp": np.exp, "exp2": np.exp2, "expm1": np.expm1, "log": np.log, "log1p": np.log1p,
        "sin": np.sin, "cos": np.cos, "tan": np.tan, "sinh": np.sinh, "cosh": np.cosh,
        "tanh": np.tanh, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
        "atan2": np.arctan2, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
        "floor": np.floor, "ceil": np.ceil, "is_finite": np.isfinite, "erf": scipy.special.erf,
        "erfc": scipy.special.erfc, "erf_inv": scipy.special.erfinv, "complex": _complex,
        "bessel_i0e": scipy.special.i0e, "bessel_i1e": scipy.special.i1e,
        "lgamma": lambda x: scipy.special.gammaln(np.where(x == -np.inf, -x, x)),
        "log2": np.log2, "one_minus_square": lambda x: (1 + x) * (1 - x),
    },
    "c": {
        "real": np.real, "imag": np.imag, "conj": np.conj, "div": _on_usual_values(np.divide),
        **{f.__name__: _on_usual_values(f) for f in (np.exp, np.sin, np.cos, np.sinh, np.cosh)},
        "pow": _on_usual_values(np.power, True), "log": _on_usual_values(np.log, True),
        "sqrt": _on_usual_values(np.sqrt, True), "sign": _on_usual_values(np.sign),
    },
}  # fmt: skip
# Likewise. These look at their operands' values or bits, so they cannot be part of a formula.
_UNFUSED: dict[str, tuple[str, Function]] = {
    "digamma": ("f", _of_positive_first(scipy.special.digamma)),
    "igamma": ("f", _of_positive_first(scipy.special.gammainc)),
    "igammac": ("f", _of_positive_first(scipy.special.gammaincc)),
    "shift_left": ("iu", _shift(np.left_shift, "u")),
    "shift_right_arithmetic": ("iu", _shift(np.right_shift, "i")),
    "shift_right_logical": ("iu", _shift(np.right_shift, "u")),
    "eq_to": ("biuf", _in_total_order(np.equal)),
    "le_to": ("biuf", _in_total_order(np.less_equal)),
    "lt_to": ("biuf", _in_total_order(np.less)),
}
_CUMULATIVE: dict[str, tuple[str, np.ufunc]] = {
    "cumsum": ("iufc", np.add),
    "cumprod": ("iuf", np.multiply),
    "cummax": ("iu", np.maximum),
    "cummin": ("iu", np.minimum),
}
_REDUCTIONS: dict[str, tuple[str, np.ufunc]] = {
    "reduce_sum": ("iufc", np.add),
    "reduce_prod": ("iuf", np.multiply),
    "reduce_max": ("biuf", np.maximum),
    "reduce_min": ("biuf", np.minimum),
    "reduce_and": ("b", np.logical_and),
    "reduce_or": ("b", np.logical_or),
}


def _integer_power(x: Any, exponent: int) -> Any:
    """By squaring, as XLA does. `np.power` takes many times as long."""
    if exponent < 0:
        return 1 / _integer_power(x, -exponent)
    if exponent < 2:
        return x if exponent else (x == x) | (x != x)
    root = _integer_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def numpy_dtype(aval: Any) -> np.dtype:
    dtype = getattr(aval, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype == float0:  # An integer's tangent, which is never read
        return BOOL
    if not isinstance(dtype, np.dtype) or kind_of(dtype) == "V":
        raise Unsupported
    return dtype


def _elementwise(name: str, kind: str) -> Any:
    tables = (table for kinds, table in _ELEMENTWISE.items() if kind in kinds and name in table)
    return next(tables, {}).get(name)


def elementwise_action(equation: Any) -> tuple | None:
    """The arguments of `elementwise_function`, if the equation can be part of a formula."""
    dtypes = [numpy_dtype(x.aval) for x in (*equation.invars, *equation.outvars)]
    if any([x.aval.dtype == float0 for x in (*equation.invars, *equation.outvars)]):
        return None
    if not equation.invars or len(equation.outvars) != 1:
        return None
    if any([dtype.kind == "c" or dtype in HALF_PRECISION for dtype in dtypes]):
        return None
    name, first, detail = equation.primitive.name, dtypes[0], 0
    if name == "select_n":
        fits = first.kind == "b" and len(dtypes) == 4
    elif name == "integer_pow":
        detail = int(equation.params["y"])
        fits = first.kind == "f" or detail >= 0
    else:
        is_alike = name == "pow" or len(set(dtypes[:-1])) == 1
        is_alike &= name != "mul" or dtypes[-1] == first
        fits = name == "convert_element_type" or is_alike and _elementwise(name, first.kind)
    return (name, detail, first.str, dtypes[-1].str) if fits else None


@memoized("elementwise primitives", 4096)
def elementwise_function(name: str, exponent: int, source: str, target: str) -> Function:
    """For arrays and a recipe's symbols. The dtypes are the first operand's and the result's."""
    dtype = np.dtype(target)
    if name == "convert_element_type":
        return caster(np.dtype(source), dtype)
    if name == "select_n":
        return _selected
    if name == "integer_pow":
        function = functools.partial(_integer_power, exponent=exponent)
    else:
        function = _elementwise(name, np.dtype(source).kind)
    return lambda *xs: function(*xs).astype(dtype, copy=False)


def numpy_function(equation: Any) -> Function:
    """It gives the equation's result in its dtype, or a list if the primitive may have several."""
    avals = [x.aval for x in (*equation.invars, *equation.outvars)]
    dtypes = list(map(numpy_dtype, avals))
    name, params = equation.primitive.name, equation.params
    if any([aval.dtype == float0 for aval in avals]):
        raise Unsupported
    if name == "split":
        cuts = np.cumsum(params["sizes"][:-1], dtype=int)
        return lambda x: np.split(x, cuts, params["axis"])
    if name == "unstack":
        return lambda x: list(np.moveaxis(x, params["axis"], 0))
    if name == "sort" and all([dtype.kind in "biuf" for dtype in dtypes[: params["num_keys"]]]):
        return functools.partial(_sorted, params["dimension"], params["num_keys"])
    if name in factorisations.FACTORISATIONS and (found := factorisations.factorisation(equation)):
        return found
    if equation.primitive.multiple_results:
        raise Unsupported
    out = avals[-1]
    if name in _INDEXING and _can_index(name, avals, params):
        return _INDEXING[name](avals[:-1], out, **params)
    if name in _MOVES:
        return _MOVES[name](avals[:-1], out, **params)
    if name == "reduce_sum" and avals[0].size == out.size > 0:  # As in the gradient of a bias
        return operator.methodcaller("reshape", out.shape)
    kind = kind_of(avals[0].dtype)
    function = _arithmetic(name, kind, avals[:-1], out, params)
    if any(dtype in HALF_PRECISION for dtype in dtypes[:-1]):
        return lambda *xs: np.asarray(function(*[x.astype(FLOAT32) for x in xs]), out.dtype)
    if function in (operator.add, operator.sub, operator.mul) and len(set(dtypes)) == 1:
        return function
    dtype = out.dtype
    return lambda *xs: np.asarray(function(*xs), dtype)


def _arithmetic(name: str, kind: str, inputs: list[Any], out: Any, params: dict) -> Function:
    if name == "dot_general" and out.dtype.kind == "c":  # One factor may be real.
        product = _dot_general(inputs[0], inputs[1], params["dimension_numbers"])
        return lambda *xs: product(*[x.astype(out.dtype, copy=False) for x in xs])
    if any(aval.dtype != inputs[0].dtype for aval in inputs) and name != "pow":
        raise Unsupported
    if name in ("mul", "dot_general") and out.dtype != inputs[0].dtype and kind != "f":
        raise Unsupported  # It multiplies in a wider dtype.
    if function := _elementwise(name, kind):
        return function
    if name in _UNFUSED and kind in _UNFUSED[name][0]:
        return _UNFUSED[name][1]
    if name in _REDUCTIONS and kind in _REDUCTIONS[name][0] and inputs[0].size:
        ufunc = _REDUCTIONS[name][1]
        dtype = FLOAT64 if ufunc is np.add and kind == "f" else None
        return lambda x: ufunc.reduce(x, tuple(params["axes"]), dtype)
    if name in ("argmax", "argmin") and kind in "biuf":
        return operator.methodcaller(name, *params["axes"])
    if name == "integer_pow" and (kind == "f" or kind in "iu" and params["y"] >= 0):
        return lambda x: x ** params["y"]
    if name == "reduce_prod" and kind == "c":
        return _on_usual_values(functools.partial(np.prod, axis=tuple(params["axes"])))
    if name == "round":
        is_to_even = params["rounding_method"] == RoundingMethod.TO_NEAREST_EVEN
        return np.rint if is_to_even else _rounded_away_from_zero
    if name in _CUMULATIVE and kind in _CUMULATIVE[name][0]:
        axis, step = params["axis"], -1 if params["reverse"] else 1
        order = (*[slice(None)] * axis, slice(None, None, step))
        return lambda x: _CUMULATIVE[name][1].accumulate(x[order], axis)[order]
    if name == "fft" and inputs[0].size and params["fft_lengths"]:
        transform, lengths = (
            getattr(scipy.fft, f"{params['fft_type'].name.lower()}n"),
            params["fft_lengths"],
        )
        return lambda x: transform(x, lengths)
    if name == "empty":
        return lambda: np.zeros(params["shape"], params["dtype"])
    if name == "dot_general" and kind in "iuf":
        return _dot_general(inputs[0], inputs[1], params["dimension_numbers"])
    raise Unsupported


def _sorted(axis: int, keys: int, *operands: Any) -> list[Any]:
    order = np.lexsort(operands[:keys][::-1], axis)
    return [np.take_along_axis(x, order, axis) for x in operands]


def _dot_general(x: Any, y: Any, numbers: Any) -> Function:
    (x_summed, y_summed), (x_batch, y_batch) = numbers
    pairs = dict(zip((*y_summed, *y_batch), (*x_summed, *x_batch), strict=True))
    left, right = tuple(range(x.ndim)), tuple(pairs.get(i, x.ndim + i) for i in range(y.ndim))
    free = [label for label in left + right if label not in pairs.values()]
    return contraction(x.shape, y.shape, left, right, (*x_batch, *free))


def transposed_product(equation: Any, permutation: Sequence[int]) -> Function | None:
    """A `dot_general` whose result is contiguous once permuted, if swapping its factors does so."""
    (summed, batch), (x, y) = equation.params["dimension_numbers"], equation.invars
    start, middle, end = len(batch[0]), x.aval.ndim - len(summed[0]), len(permutation)
    if list(permutation) != [*range(start), *range(middle, end), *range(start, middle)]:
        return None
    params = equation.params | {"dimension_numbers": (summed[::-1], batch[::-1])}
    swapped = numpy_function(equation.replace(invars=[y, x], params=params))
    inverse = np.argsort(permutation).tolist()
    return lambda x, y: swapped(y, x).transpose(inverse)


def _reshape(inputs: list[Any], out: Any, *, dimensions: Any, **_: Any) -> Function:
    if dimensions is not None:
        return lambda x: x.transpose(dimensions).reshape(out.shape)
    return lambda x: x.reshape(out.shape)


def _bitcast(inputs: list[Any], out: Any, **_: Any) -> Function:
    if inputs[0].shape != out.shape:
        raise Unsupported
    return lambda x: x.view(out.dtype)


def _platform_index(inputs: list[Any], out: Any, *, platforms: Any) -> Function:
    """None stands for every platform that is not named."""
    named = [at for at, names in enumerate(platforms) if names and "cpu" in names]
    if not named and None not in platforms:
        raise Unsupported
    index = np.asarray(named[0] if named else platforms.index(None), out.dtype)
    return index.copy


def _select(inputs: list[Any], out: Any) -> Function:
    if inputs[0].dtype != bool or len(inputs) != 3:
        raise Unsupported
    return _selected


def _selected(which: Any, otherwise: Any, chosen: Any) -> Any:
    return np.where(which, chosen, otherwise)


def _slice(inputs: list[Any], out: Any, **params: Any) -> Function:
    strides = params["strides"] or [1] * out.ndim
    return operator.itemgetter(
        tuple(map(slice, params["start_indices"], params["limit_indices"], strides))
    )


def _box(shape: Any, starts: Any, sizes: Any) -> tuple[slice, ...]:
    """XLA moves a box that sticks out until it fits."""
    corner = [
        max(0, min(int(i), n - size)) for i, n, size in zip(starts, shape, sizes, strict=True)
    ]
    return tuple(slice(low, low + size) for low, size in zip(corner, sizes, strict=True))


def _updated(x: Any, update: Any, *starts: Any) -> Any:
    result = np.array(x)
    result[_box(x.shape, starts, update.shape)] = update
    return result


def _pad(inputs: list[Any], out: Any, *, padding_config: Any) -> Function:
    if any(min(low, high) < 0 for low, high, _ in padding_config):
        raise Unsupported
    pairs = zip(padding_config, out.shape, strict=True)
    inside = tuple(slice(low, size - high, gap + 1) for (low, high, gap), size in pairs)

    def padded(x: Any, value: Any) -> Any:
        result = np.full(out.shape, value, out.dtype)
        result[inside] = x
        return result

    return padded


def _iota(inputs: list[Any], out: Any, *, dimension: int, **_: Any) -> Function:
    aligned = [size if axis == dimension else 1 for axis, size in enumerate(out.shape)]
    return lambda: np.full(out.shape, np.arange(aligned[dimension]).reshape(aligned), out.dtype)


# Primitives that do no arithmetic. Each makes a function from the avals and the parameters.
_MOVES: dict[str, Callable[..., Function]] = {
    "bitcast_convert_type": _bitcast,
    "concatenate": lambda _, out, dimension: lambda *parts: np.concatenate(parts, dimension),
    "convert_element_type": lambda inputs, out, **_: caster(inputs[0].dtype, out.dtype),
    "dynamic_slice": lambda _, out, **params: lambda x, *at: x[_box(x.shape, at, out.shape)],
    "dynamic_update_slice": lambda _, out: _updated,
    "iota": _iota,
    "lu_pivots_to_permutation": factorisations.permutations,
    "pad": _pad,
    "platform_index": _platform_index,
    "reshape": _reshape,
    "rev": lambda _, out, dimensions: functools.partial(np.flip, axis=tuple(dimensions)),
    "select_n": _select,
    "slice": _slice,
    "squeeze": lambda _, out, **params: lambda x: x.reshape(out.shape),
    "stack": lambda _, out, axis: lambda *parts: np.stack(parts, axis),
    "transpose": lambda _, out, permutation: lambda x: x.transpose(permutation),
}


_INDEXING: dict[str, Callable[..., Function]] = {
    "gather": indexing.gather,
    "scatter": functools.partial(indexing.scatter, None),
    "scatter-add": functools.partial(indexing.scatter, np.add),
}


def saving_on(equation: Any) -> float:
    if equation.primitive.name in factorisations.FACTORISATIONS:
        return factorisations.saving(equation)
    is_indexing = equation.primitive.name in _INDEXING
    return costs.of_primitive(equation) + (indexing.saving(equation) if is_indexing else 0)


def _can_index(name: str, avals: list[Any], params: dict) -> bool:
    if not all(aval.size for aval in avals) or not avals[0].ndim or avals[1].dtype == np.uint64:
        return False
    if name == "scatter-add":
        return avals[0].dtype.kind != "b" and avals[0].dtype not in HALF_PRECISION
    return params.get("update_jaxpr") is None  # As in `x.at[i].apply(f)`
