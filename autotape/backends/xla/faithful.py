"""Keeps XLA's CPU backend from changing more than the rounding of a program's values.

No compiler option turns these rewrites off alone. So the program is traced, and each primitive that
one of them could reach is lowered in a form that it does not match. Working on the trace covers
users' kernels too, and leaves all other arithmetic as quick as it was.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Literal, Primitive
from jax.interpreters import mlir

from autotape.support.jax_trace import jaxpr_as_fun

# XLA hands reductions of 4,096 elements or more to YNNPACK, with the elementwise ops before them.
_LIBRARY_SIZE = 2**10
_PRODUCTS = {"mul", "square", "integer_pow"}
_MOVES = {"broadcast_in_dim", "convert_element_type", "reshape", "slice", "squeeze", "transpose"}
_HOLD_CODE = {"jit", "pjit", "scan", "while", "cond", "custom_jvp_call", "custom_vjp_call"}
# XLA's simplifier merges each of these with an operand that comes from one of those, as in
# log(exp(x)), and so loses an overflow or a NaN.
_MERGES = {
    "log": {"exp", "pow", "sqrt", "rsqrt"},
    "sqrt": _PRODUCTS,
    "mul": {"exp"},
    "pow": {"exp", "pow"},
}

Form = Callable[..., Any]  # Takes the primitive as a function, and then its operands


def _rounded(product: Any, *operands: Any) -> Any:
    """A fused multiply-add skips this rounding, and then `a * a - a * a` is not 0."""
    out = product(*operands)
    return lax.select(out == out, out, lax.full_like(out, math.nan))


def _true_quotient(divide: Any, x: Any, y: Any) -> Any:
    """XLA would multiply by the reciprocal of a broadcast divisor, and 49 / 49 would not be 1."""
    x, y = jnp.broadcast_arrays(x, y)
    return divide(x, lax.optimization_barrier(y))


def _unmerged(function: Any, *operands: Any) -> Any:
    return function(*map(lax.optimization_barrier, operands))


def _extreme_with_nan(extreme: Any, x: Any, y: Any) -> Any:
    """YNNPACK's maximum and minimum ignore NaN."""
    return jnp.where((x != x) | (y != y), math.nan, extreme(x, y))


def _reduction_with_nan(extreme: Any, x: Any) -> Any:
    """A sum of magnitudes is NaN only if a term is. That is quicker than doing without YNNPACK."""
    total = lax.reduce_sum(abs(x), extreme.keywords["axes"])
    return jnp.where(total == total, extreme(x), total)


def _lowering(is_cpu: bool) -> Any:
    def guarded(*operands: Any, original: Primitive, params: tuple, forms: tuple) -> Any:
        function = functools.partial(original.bind, **dict(params))
        for form in forms if is_cpu else ():
            function = functools.partial(form, function)
        return function(*operands)

    return mlir.lower_fun(guarded, multiple_results=False)


_GUARDED = Primitive("autotape_guarded")
_GUARDED.def_abstract_eval(
    lambda *avals, original, params, forms: original.abstract_eval(*avals, **dict(params))[0]
)
mlir.register_lowering(_GUARDED, _lowering(False))
mlir.register_lowering(_GUARDED, _lowering(True), "cpu")


def faithful(function: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """`function`, for `jax.jit` to compile as it is: it can no longer be transformed."""

    @functools.wraps(function)
    def guarded(*arguments: Any) -> list[Any]:
        # A new function each time, or JAX would keep the trace and reuse it in other contexts.
        traced = jax.make_jaxpr(lambda *arrays: function(*arrays))(*arguments)
        return list(jaxpr_as_fun(_with_guards(traced, {}))(*arguments))

    return guarded


def _with_guards(code: Any, done: dict[int, Any]) -> Any:
    """For a parameter of an equation. Code that is called twice stays shared, through `done`."""
    if type(code) is tuple:
        return tuple(_with_guards(branch, done) for branch in code)
    if not isinstance(code, ClosedJaxpr):
        return code
    if id(code) not in done:
        forms: dict[int, dict[Form, None]] = {}
        for equation, form in _needed_forms(code.jaxpr.eqns):
            forms.setdefault(id(equation), {})[form] = None
        equations = [_guarded(e, tuple(forms.get(id(e), ())), done) for e in code.jaxpr.eqns]
        is_same = all(new is old for new, old in zip(equations, code.jaxpr.eqns, strict=True))
        done[id(code)] = code if is_same else code.replace(jaxpr=code.jaxpr.replace(eqns=equations))
    return done[id(code)]


def _guarded(equation: Any, forms: tuple[Form, ...], done: dict[int, Any]) -> Any:
    primitive, params = equation.primitive, equation.params
    if forms:
        params = {"original": primitive, "params": tuple(params.items()), "forms": forms}
        return equation.replace(primitive=_GUARDED, params=params)
    if primitive.name in _HOLD_CODE:
        params = {name: _with_guards(value, done) for name, value in params.items()}
    return equation if params == equation.params else equation.replace(params=params)


def _needed_forms(equations: list[Any]) -> Iterator[tuple[Any, Form]]:
    makers: dict[Any, Any] = {}  # Of each variable's values, however they were moved since
    negated = set()
    for equation in equations:
        name, operands = equation.primitive.name, equation.invars
        if len(equation.outvars) != 1 or not operands:
            continue
        (out,) = equation.outvars
        sources = [None if isinstance(x, Literal) else makers.get(x) for x in operands]
        is_negated = any(x in negated for x in operands if not isinstance(x, Literal))
        if (name == "neg" or name in _MOVES) and not _is_mask_as_number(equation):
            makers[out] = sources[0] or equation
            if name == "neg" or is_negated:
                negated.add(out)
            continue
        makers[out] = equation
        dtype = getattr(out.aval, "dtype", jnp.dtype(bool))
        if not jnp.issubdtype(dtype, jnp.floating) or dtype.itemsize == 1:  # Some have no NaN.
            continue
        names = [source and source.primitive.name for source in sources]
        if name in ("add", "add_any", "sub"):
            products = [s for s, made in zip(sources, names, strict=True) if made in _PRODUCTS]
            if name == "sub" or is_negated or len(products) == 2:
                yield from ((product, _rounded) for product in products)
        elif name == "div":
            yield equation, _true_quotient
        elif name in ("max", "min") and out.aval.size >= _LIBRARY_SIZE:
            yield equation, _extreme_with_nan
        elif name in ("reduce_max", "reduce_min") and operands[0].aval.size >= _LIBRARY_SIZE:
            yield equation, _reduction_with_nan
        elif _MERGES.get(name, set()).issuperset(names if name == "mul" else names[:1]):
            yield equation, _unmerged
        elif name == "mul" and any(_is_another_ops_mask(s, equation) for s in sources if s):
            yield equation, _unmerged


def _is_mask_as_number(equation: Any) -> bool:
    is_cast = equation.primitive.name == "convert_element_type"
    return is_cast and equation.invars[0].aval.dtype == bool


def _is_another_ops_mask(source: Any, product: Any) -> bool:
    """XLA makes a product with a mask into a selection, in which 0 times NaN is 0.

    Within one op that is meant: it is how `multiply` treats booleans in every mode.
    """
    scopes = source.source_info.name_stack, product.source_info.name_stack
    return _is_mask_as_number(source) and scopes[0] != scopes[1]
