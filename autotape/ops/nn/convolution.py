"""Convolution and its transpose, channels last: three bilinear ops whose rules are each other."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from autotape.errors import InvalidArgumentError
from autotape.gradients.core_ops import ones, sum_over
from autotape.gradients.declare import op
from autotape.ir.call import Call
from autotape.ops.arguments import integer
from autotape.ops.elementwise.casts import floating
from autotape.ops.nn import convolution_kernels as kernels, window_forms
from autotape.ops.nn.window_geometry import (
    Sizes,
    Window,
    explicit_padding,
    is_named,
    per_axis,
    placed,
)
from autotape.runtime.dispatch import to_tensor
from autotape.runtime.tensor import Tensor, spec_of

Function = TypeVar("Function", bound=Callable[..., Tensor])


def _uses(weights: Tensor, call: Call, position: int) -> Tensor:
    """A pixel's channels go into the same windows, so a convolution of one channel counts them."""
    last, window = weights.ndim - 1, call.attrs["window"]
    if position == 1:
        return sum_over(weights, tuple(range(last)))
    taps = ones(shape=(*window.shape, 1, 1), dtype=weights.dtype)
    shape = (*call.inputs[0].shape[:-1], 1)
    return _transpose(sum_over(weights, (last,), True), taps, shape=shape, window=window, groups=1)


@op(
    "Conv",
    lambda g, w, x_spec, window, groups: _transpose(
        g, w, shape=x_spec.shape, window=window, groups=groups
    ),
    lambda g, x, w_spec, window, groups: _weight_gradient(
        x, g, shape=w_spec.shape, window=window, groups=groups
    ),
    bilinear=True,
    uses=_uses,
    form=window_forms.FORWARD,
)
def _conv(x: Any, w: Any, *, window: Window, groups: int) -> Any:
    return kernels.forward(x, w, window, groups)


@op(
    "ConvTranspose",
    lambda g, w, window, groups: _conv(g, w, window=window, groups=groups),
    lambda g, y, w_spec, window, groups: _weight_gradient(
        g, y, shape=w_spec.shape, window=window, groups=groups
    ),
    bilinear=True,
    form=window_forms.INPUT_GRADIENT,
)
def _transpose(y: Any, w: Any, *, shape: Sizes, window: Window, groups: int) -> Any:
    return kernels.input_gradient(y, w, shape, window, groups)


@op(
    "ConvWeightGradient",
    lambda g, y, x_spec, window, groups: _transpose(
        y, g, shape=x_spec.shape, window=window, groups=groups
    ),
    lambda g, x, window, groups: _conv(x, g, window=window, groups=groups),
    bilinear=True,
    form=window_forms.WEIGHT_GRADIENT,
)
def _weight_gradient(x: Any, y: Any, *, shape: Sizes, window: Window, groups: int) -> Any:
    return kernels.weight_gradient(x, y, shape, window, groups)


def _operands(x: Any, kernel: Any) -> tuple[Tensor, Tensor]:
    x, kernel = to_tensor(x), to_tensor(kernel)
    return x if spec_of(kernel).inexact else floating(x), kernel


def _window(name: str, x: Tensor, kernel: Tensor, strides: Any, dilation: Any) -> Window:
    rank = x.ndim - 2
    if rank < 1 or kernel.ndim != x.ndim or 0 in kernel.shape[:-2]:
        raise InvalidArgumentError(
            f"{name} got x of shape {x.shape} and a kernel of shape {kernel.shape}. Pass x as "
            "(batch, *space, channels), and a kernel with as many axes and a non-empty window."
        )
    strides = per_axis(name, "strides", strides, rank)
    return Window(kernel.shape[:-2], strides, per_axis(name, "dilation", dilation, rank))


def conv(
    x: Any,
    kernel: Any,
    strides: Any = 1,
    padding: Any = "VALID",
    *,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """Slides `kernel`, unflipped, over `x`.

    Args:
        x: Of shape `(batch, *space, channels)`.
        kernel: Of shape `(*window, channels / groups, output channels)`.
        strides, dilation: An integer, or one for each spatial axis.
        padding: Zeros to add: "VALID" for none, "SAME" for `ceil(size / stride)` outputs, an
            integer, or an integer or a (before, after) pair for each axis.
        groups: The channels are split into this many sets, which do not mix.

    >>> at.nn.conv(at.ones((1, 28, 28, 3)), at.ones((3, 3, 3, 16)), 2, "SAME").shape
    (1, 14, 14, 16)
    """
    (x, kernel), groups = _operands(x, kernel), integer("conv", groups)
    window = _window("conv", x, kernel, strides, dilation)
    if groups < 1 or x.shape[-1] != kernel.shape[-2] * groups or kernel.shape[-1] % groups:
        raise InvalidArgumentError(
            f"conv got x of shape {x.shape}, a kernel of shape {kernel.shape} and {groups} groups. "
            "Put channels last, and pass a kernel of (*window, channels / groups, output "
            "channels), where groups divides the output channels."
        )
    return _conv(x, kernel, window=placed("conv", window, padding, x.shape[1:-1]), groups=groups)


def _enlarged(window: Window, padding: Any, extra: Sizes, space: Sizes) -> Sizes:
    """The spatial shape that `conv` reduces to `space`."""
    same = is_named(padding, "SAME")
    if any(n >= (1 if same else s) for n, s in zip(extra, window.strides, strict=True)):
        raise InvalidArgumentError(
            f"conv_transpose got output_padding={extra} with strides {window.strides}. Keep it "
            'below the strides, and leave it out with "SAME".'
        )
    if same:
        return tuple(size * stride for size, stride in zip(space, window.strides, strict=True))
    pads = explicit_padding("conv_transpose", padding, len(space))
    axes = zip(space, window.strides, window.spans, pads, extra, strict=True)
    sizes = tuple((size - 1) * stride + span - sum(pad) + n for size, stride, span, pad, n in axes)
    if min(sizes) < 0 or 0 in space:
        raise InvalidArgumentError(
            f"conv_transpose has no output for spatial axes of size {space} and padding {pads}. "
            "Pass a larger input or less padding."
        )
    return sizes


def conv_transpose(
    x: Any,
    kernel: Any,
    strides: Any = 1,
    padding: Any = "VALID",
    *,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
) -> Tensor:
    """The transpose of `conv` with the same kernel and options: it maps outputs back to inputs.

    So `kernel` is (*window, output channels / groups, channels of x). "SAME" multiplies each size
    by its stride. Otherwise a size becomes (size - 1) * stride + span - padding + `output_padding`.
    """
    name = "conv_transpose"
    (x, kernel), groups = _operands(x, kernel), integer(name, groups)
    window = _window(name, x, kernel, strides, dilation)
    if groups < 1 or x.shape[-1] != kernel.shape[-1] or x.shape[-1] % groups:
        raise InvalidArgumentError(
            f"{name} got x of shape {x.shape}, a kernel of shape {kernel.shape} and {groups} "
            "groups. Put channels last, and pass a kernel of (*window, output channels / groups, "
            "channels of x), where groups divides the channels of x."
        )
    extra = per_axis(name, "output_padding", output_padding, x.ndim - 2, least=0)
    space = _enlarged(window, padding, extra, x.shape[1:-1])
    shape = (x.shape[0], *space, kernel.shape[-2] * groups)
    window = placed(name, window, padding, space)
    return _transpose(x, kernel, shape=shape, window=window, groups=groups)


def _of_rank(general: Function, rank: int) -> Function:
    name = f"{general.__name__}{rank}d"

    @functools.wraps(general)
    def function(x: Any, *args: Any, **options: Any) -> Tensor:
        x = to_tensor(x)
        if x.ndim != rank + 2:
            raise InvalidArgumentError(
                f"{name} got x of shape {x.shape}. Pass {rank + 2} axes: batch, space, channels."
            )
        return general(x, *args, **options)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{general.__name__}` in {rank}-D, with the same arguments."
    return cast(Function, function)


conv1d, conv2d, conv3d = (_of_rank(conv, rank) for rank in (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    _of_rank(conv_transpose, rank) for rank in (1, 2, 3)
)
