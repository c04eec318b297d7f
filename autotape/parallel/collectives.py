"""The ops that move values onto, off and between the devices of a parallel device.

Each takes a plain operand as the same value on every device. They come in adjoint pairs: AllSum and
Replicate, AllGather and Shard, Pack and Unpack.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from autotape.gradients.core_ops import cast
from autotape.gradients.declare import op
from autotape.ir.call import Call
from autotape.ir.forms.rules import HALF_PRECISION
from autotape.ir.op import Form
from autotape.ir.spec import Spec, make_spec
from autotape.ir.weak_types import strongly_typed
from autotape.ops.elementwise.comparison import isnan
from autotape.ops.elementwise.selection import where
from autotape.parallel.layout import AXIS_NAME
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor

Pairs = tuple[tuple[int, int], ...]


def _apply(function: Any, operands: Sequence[Any], across: Any, **attrs: Any) -> Any:
    tensors = [to_tensor(x) for x in operands]
    for tensor in tensors:
        across.check_operand(function.op.name, tensor)
    return function(*tensors, across=across, **attrs)


def _outputs(kernel: Callable[..., Any], result: str, /, *specs: Spec, **attrs: Any) -> Any:
    across = attrs["across"]
    _, shapes = jax.make_jaxpr(
        functools.partial(kernel, **attrs), axis_env=[(AXIS_NAME, across.size)], return_shape=True
    )(*(spec.abstract() for spec in specs))
    axes = (across,) if result == "parallel" else ()
    outputs = jax.tree.map(lambda s: make_spec(s.shape, np.dtype(s.dtype), axes=axes), shapes)
    if result != "components":
        return outputs
    pairs = zip(outputs, across.layout.local_devices, strict=True)
    return tuple(spec.replace(device=device) for spec, device in pairs)


def _declare(
    name: str,
    rule: Any,
    result: Literal["parallel", "plain", "components"],
    *,
    joint: bool = False,
    collective: bool = True,
    runs_alone: bool = False,
    selects: bool = False,
) -> Callable[[Callable[..., Any]], Any]:
    """An op whose attribute `across` is the axis of the devices that its kernel runs on.

    "components" is one plain result on each local device.
    """

    def declare(kernel: Callable[..., Any]) -> Any:
        form = Form(functools.partial(_outputs, kernel, result), is_final=True)
        return op(
            name,
            None if joint else rule,
            joint=rule if joint else None,
            holomorphic=False,
            selects=selects,
            form=form,
            placement=lambda _: None,
            own_axis="across",
            collective=collective,
            runs_alone=runs_alone,
        )(kernel)

    return declare


def _accumulated(reduce: Callable[[Any], Any], x: Any) -> Any:
    """Half-precision values are added up in float32, and booleans are counted."""
    if x.dtype in HALF_PRECISION:
        return reduce(x.astype(np.float32)).astype(x.dtype)
    return strongly_typed(reduce(x.astype(np.int32) if x.dtype == bool else x))


def replicate(x: Any, across: Any) -> Tensor:
    return _apply(_REPLICATE, [x], across)


def all_sum(x: Any, across: Any) -> Tensor:
    return _apply(_ALL_SUM, [across.spread(to_tensor(x))], across)


def all_mean(x: Any, across: Any) -> Tensor:
    return _apply(_ALL_MEAN, [across.spread(to_tensor(x))], across)


def all_max(x: Any, across: Any) -> Tensor:
    return _apply(_ALL_MAX, [across.spread(to_tensor(x))], across)


def all_gather(x: Tensor, across: Any, axis: int) -> Tensor:
    return _apply(_ALL_GATHER, [across.spread(x)], across, axis=axis)


def shard(x: Tensor, across: Any, axis: int) -> Tensor:
    return _apply(_SHARD, [x], across, axis=axis)


def sum_scatter(x: Tensor, across: Any, axis: int) -> Tensor:
    return _apply(_SUM_SCATTER, [across.spread(x)], across, axis=axis)


def permute(x: Any, across: Any, pairs: Pairs) -> Tensor:
    return _apply(_PERMUTE, [across.spread(to_tensor(x))], across, pairs=pairs)


def device_ids(across: Any) -> Tensor:
    return _apply(_DEVICE_IDS, [], across)


def pack(components: Sequence[Tensor], across: Any) -> Tensor:
    """Of one component for each local device, or for each device of every process."""
    return _apply(_PACK, components, across)


def unpack(x: Tensor, across: Any) -> tuple[Tensor, ...]:
    return _apply(_UNPACK, [across.spread(x)], across)


@_declare("Replicate", lambda g, across: across.sum(g), "parallel", collective=False)
def _REPLICATE(x: Any, *, across: Any) -> Any:
    return strongly_typed(x)


@_declare("AllSum", lambda g, across: across.spread(g), "plain")
def _ALL_SUM(x: Any, *, across: Any) -> Any:
    return _accumulated(lambda x: jax.lax.psum(x, AXIS_NAME), x)


@_declare("AllMean", lambda g, across: across.spread(g / across.size), "plain")
def _ALL_MEAN(x: Any, *, across: Any) -> Any:
    x = x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(float)
    return _accumulated(lambda x: jax.lax.pmean(x, AXIS_NAME), x)


def _all_max_gradient(g: Tensor, x: Tensor, out: Tensor, across: Any) -> Tensor:
    wins = (x == out) | isnan(x)
    return where(wins, g / cast(all_sum(wins, across), g.dtype), 0)


@_declare("AllMax", _all_max_gradient, "plain", selects=True)
def _ALL_MAX(x: Any, *, across: Any) -> Any:
    if jnp.iscomplexobj(x):
        raise TypeError("complex numbers have no order")
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return jax.lax.pmax(x.astype(np.uint8) if x.dtype == bool else x, AXIS_NAME).astype(x.dtype)
    # Whether a backend's maximum keeps a NaN depends on which device holds it.
    largest, has_nan = jax.lax.pmax(jnp.stack([x, jnp.isnan(x).astype(x.dtype)]), AXIS_NAME)
    return strongly_typed(jnp.where(has_nan > 0, jnp.nan, largest))


@_declare("AllGather", lambda g, across, axis: shard(g, across, axis), "plain")
def _ALL_GATHER(x: Any, *, across: Any, axis: int) -> Any:
    return strongly_typed(jnp.concatenate(_gathered(x, across), axis))


def _gathered(x: Any, across: Any) -> Any:
    return jax.lax.all_gather(x, AXIS_NAME) if x.size else jnp.stack([x] * across.size)


@_declare(
    "Shard", lambda g, across, axis: all_gather(g, across, axis), "parallel", collective=False
)
def _SHARD(x: Any, *, across: Any, axis: int) -> Any:
    length = x.shape[axis] // across.size
    start = across.layout.component_index() * length
    return strongly_typed(jax.lax.dynamic_slice_in_dim(x, start, length, axis))


@_declare(
    "SumScatter", lambda g, across, axis: across.spread(all_gather(g, across, axis)), "parallel"
)
def _SUM_SCATTER(x: Any, *, across: Any, axis: int) -> Any:
    def scattered(x: Any) -> Any:
        if not x.size:
            return jnp.split(x, across.size, axis)[0]
        return jax.lax.psum_scatter(x, AXIS_NAME, scatter_dimension=axis, tiled=True)

    return _accumulated(scattered, x)


@_declare(
    "Permute",
    lambda g, across, pairs: permute(g, across, tuple((to, source) for source, to in pairs)),
    "parallel",
    selects=True,
)
def _PERMUTE(x: Any, *, across: Any, pairs: Pairs) -> Any:
    if not pairs or not x.size:
        return jnp.zeros(x.shape, x.dtype)
    # JAX's batching rule needs a full permutation, so idle devices exchange values and drop them.
    sources, targets = zip(*pairs, strict=True)
    idle = (sorted({*range(across.size)} - {*busy}) for busy in (sources, targets))
    moved = jax.lax.ppermute(x, AXIS_NAME, [*pairs, *zip(*idle, strict=True)])
    receives = jnp.isin(across.layout.component_index(), np.array(targets))
    return jnp.where(receives, moved, jnp.zeros(x.shape, x.dtype))


@_declare("DeviceIds", None, "parallel", collective=False)
def _DEVICE_IDS(*, across: Any) -> Any:
    return across.layout.component_index().astype(np.int32)


def _pack_gradient(g: Tensor, components_spec: Sequence[Spec], across: Any) -> Sequence[Tensor]:
    if len(components_spec) == len(across.layout.local_devices):
        return unpack(g, across)
    return list(all_gather(g[None], across, 0))


# These two kernels serve only inside traced control flow, which cannot be cut into programs.
@_declare("Pack", _pack_gradient, "parallel", joint=True, collective=False, runs_alone=True)
def _PACK(*components: Any, across: Any) -> Any:
    index = across.layout.component_index()
    if len(components) < across.size:
        index = jnp.searchsorted(np.array(across.layout.local_indices), index)
    return strongly_typed(jnp.stack(components)[index])


@_declare(
    "Unpack",
    lambda g, across: pack(g, across),
    "components",
    collective=False,
    runs_alone=True,
    selects=True,
)
def _UNPACK(x: Any, *, across: Any) -> Any:
    gathered = strongly_typed(_gathered(x, across))
    if jax.lax.axis_size(AXIS_NAME) < across.size:
        return tuple(gathered[i] for i in range(len(across.layout.local_indices)))
    return tuple(gathered[i] for i in across.layout.local_indices)


def mover_for(call: Call) -> Callable[[Sequence[Any]], list[Any]] | None:
    """What gives a call's results by sending each device only its part, if anything can."""
    if call.op not in (_PACK, _UNPACK, _SHARD):
        return None
    across, layout = call.attrs["across"], call.attrs["across"].layout
    if call.op is _UNPACK:
        return lambda values: [strongly_typed(x) for x in layout.components(values[0])]
    if call.axes or any(spec.across for spec in call.inputs):
        return None

    def packed(values: Sequence[Any]) -> list[Any]:
        if len(values) > len(layout.local_indices):
            values = [values[i] for i in layout.local_indices]
        return [layout.stacked([_array(x, call.outputs[0]) for x in values])]

    def sharded(values: Sequence[Any]) -> list[Any]:
        x, axis = _array(values[0], call.outputs[0]), call.attrs["axis"]
        x = x.reshape(*x.shape[:axis], across.size, *call.outputs[0].shape[axis:])
        return [layout.rows(x.transpose(axis, *range(axis), *range(axis + 1, x.ndim)))]

    return packed if call.op is _PACK else sharded


def _array(value: Any, spec: Spec) -> Any:
    if isinstance(value, jax.Array):
        return strongly_typed(value) if value.weak_type else value
    return np.asarray(value, spec.dtype)
