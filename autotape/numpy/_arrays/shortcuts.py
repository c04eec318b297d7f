"""Tells the compiled core what it needs to work on arrays by itself."""

import functools
import operator
from typing import Any

import numpy as np

from autotape import core
from autotape.gradients import core_ops
from autotape.numpy._arrays import (  # noqa: F401  Some only bind methods or register versions.
    error_state,
    infinities,
    memory_order,
    operators,
    protocols,
    proxies,
)
from autotape.numpy._arrays.array import Array, Proxy, as_number, ndarray, of_numpy, scalar
from autotape.numpy._arrays.buffer import Buffer
from autotape.numpy._arrays.functions import routes
from autotape.numpy._arrays.host import adopted
from autotape.numpy._arrays.templates import trace_function
from autotape.numpy._arrays.ufuncs import ufunc_for
from autotape.ops.elementwise import arithmetic, casts, complex_parts
from autotape.ops.indexing import gather, slices
from autotape.ops.indexing.box import Box
from autotape.ops.shaping import shapes
from autotape.runtime.dispatch import STACK

_OPS: dict[str, Any] = {
    "slice": slices.read_slice, "slice_add": slices.slice_add, "slice_set": slices.slice_set,
    "gather": gather.gather, "reshape": core_ops._reshape, "broadcast": core_ops._broadcast_to,
    "transpose": shapes._transpose, "cast": core_ops._cast, "zeros": core_ops.zeros,
    "identity": casts.identity, "negative": arithmetic.negative,
    "integer_pow": arithmetic._integer_pow, "scatter_set": gather._scatter_distinct,
    "as_number": as_number,
}  # fmt: skip
_VIEW_METHODS = "diagonal ravel reshape squeeze swapaxes transpose"
_VIEWS = f"{_VIEW_METHODS} broadcast_to expand_dims flip fliplr flipud moveaxis"
_METHODS = """
all any argmax argmin argsort cumprod cumsum dot max mean min nonzero prod repeat round searchsorted
std sum take trace var
"""

hooks = core.hooks
hooks.array_type, hooks.scalar_type, hooks.proxy_type = ndarray, scalar, Proxy
hooks.buffer_type, hooks.box_type, hooks.ufunc_for = Buffer, Box, ufunc_for
hooks.array_ops = {name: function.op for name, function in _OPS.items()} | {"stack": STACK}
hooks.of_numpy, hooks.adopted, hooks.trace_function = of_numpy, adopted, trace_function
hooks.error_state, hooks.is_strict = error_state.ERROR_STATE, error_state.is_strict
hooks.in_numpys_order = memory_order.in_numpys_order
hooks.gathered_in_numpys_order = memory_order.gathered_in_numpys_order
hooks.giving_c_matrices = memory_order.GIVING_C_MATRICES
hooks.keeping_c_order = memory_order.KEEPING_C_ORDER

routes.update({getattr(np, name): ("view", getattr(np, name)) for name in _VIEWS.split()})
routes.update({real: ("layout", real) for real in (np.ndim, np.shape, np.size, np.ones_like)})
routes[np.zeros] = routes[np.empty] = ("zeros", np.zeros)
routes[np.zeros_like] = routes[np.empty_like] = ("layout", np.zeros_like, np.zeros)
routes[np.asarray] = routes[np.asanyarray] = ("asarray", np.array)
routes[np.array] = ("array", np.array)
routes[np.copy] = ("array", np.array, None, 1)


def _mirrored(general: Any, *route: Any) -> Any:
    return functools.update_wrapper(core.Mirror(general, *route).as_function(), general)


def _speed_up(name: str, route: str, *more: Any) -> None:
    setattr(Array, name, _mirrored(getattr(Array, name), route, getattr(np.ndarray, name), *more))


for _name in _METHODS.split():
    _speed_up(_name, "method", getattr(np, _name), 2)  # A later argument could be `out`.
for _name in _VIEW_METHODS.split():
    _speed_up(_name, "view")
_speed_up("copy", "copy")
for _name in ("astype", "flatten", "item", "tolist"):
    _speed_up(_name, "plain_method")
Array.T = property(_mirrored(vars(Array)["T"].fget, "view", operator.attrgetter("T")))  # type: ignore[attr-defined]
for _name in ("real", "imag"):
    _route = "part", operator.attrgetter(_name), None, 1, getattr(complex_parts, _name).op
    routes[getattr(np, _name)] = _route
    setattr(scalar, _name, property(_mirrored(vars(scalar)[_name].fget, *_route)))
core.bind_array_operators({name: ufunc_for(real) for name, real in operators.UFUNCS.items()})
