"""Tape-based automatic differentiation on JAX kernels. The names here are the public ones."""

import importlib as _importlib
from typing import Any as _Any

from autotape import (
    _old_pickles,
    _public_paths,
    distributed as distributed,
    errors as errors,
    fft as fft,
    linalg as linalg,
    nn as nn,
    random as random,
    special as special,
    testing as testing,
)
from autotape.backends.compile_log import log_compiles as log_compiles
from autotape.backends.xla.disk_cache import cache_compilations as cache_compilations
from autotape.debug.anomalies import detect_anomalies as detect_anomalies
from autotape.gradients.declare import conj as conj
from autotape.gradients.forward import ForwardAccumulator as ForwardAccumulator
from autotape.gradients.lift import lift as lift
from autotape.gradients.registry import (
    ForwardOperation as ForwardOperation,
    GradientRegistry as GradientRegistry,
    default_registry as default_registry,
)
from autotape.interface import methods as _methods  # noqa: F401
from autotape.interface.array_api import (
    __array_api_version__ as __array_api_version__,
    __array_namespace_info__ as __array_namespace_info__,
    can_cast as can_cast,
    finfo as finfo,
    from_dlpack as from_dlpack,
    iinfo as iinfo,
    isdtype as isdtype,
)
from autotape.libraries.hook import install_import_hook as install_import_hook
from autotape.models.functional_call import functional_call as functional_call
from autotape.models.lifted.model import lift_model as lift_model
from autotape.models.module import Module as Module
from autotape.models.optimizer import Optimizer as Optimizer
from autotape.models.saving import restore as restore, save as save
from autotape.ops.dtypes import (
    bfloat16 as bfloat16,
    bool as bool,
    complex64 as complex64,
    complex128 as complex128,
    e as e,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    inf as inf,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    nan as nan,
    newaxis as newaxis,
    pi as pi,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)
from autotape.ops.elementwise.arithmetic import (
    abs as abs,
    add as add,
    cbrt as cbrt,
    divide as divide,
    divmod as divmod,
    fabs as fabs,
    float_power as float_power,
    floor_divide as floor_divide,
    fmod as fmod,
    gcd as gcd,
    lcm as lcm,
    multiply as multiply,
    negative as negative,
    polyval as polyval,
    positive as positive,
    pow as pow,
    reciprocal as reciprocal,
    remainder as remainder,
    rsqrt as rsqrt,
    sign as sign,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
)
from autotape.ops.elementwise.casts import (
    asarray as asarray,
    astype as astype,
    identity_n as identity_n,
    stop_gradient as stop_gradient,
)
from autotape.ops.elementwise.closeness import (
    allclose as allclose,
    array_equal as array_equal,
    isclose as isclose,
)
from autotape.ops.elementwise.comparison import (
    bitwise_and as bitwise_and,
    bitwise_count as bitwise_count,
    bitwise_invert as bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or,
    bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor,
    equal as equal,
    greater as greater,
    greater_equal as greater_equal,
    iscomplex as iscomplex,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    isneginf as isneginf,
    isposinf as isposinf,
    isreal as isreal,
    less as less,
    less_equal as less_equal,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    not_equal as not_equal,
    signbit as signbit,
)
from autotape.ops.elementwise.complex_parts import angle as angle, imag as imag, real as real
from autotape.ops.elementwise.exponential import (
    exp as exp,
    exp2 as exp2,
    expm1 as expm1,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    logaddexp2 as logaddexp2,
)
from autotape.ops.elementwise.float_parts import (
    copysign as copysign,
    frexp as frexp,
    ldexp as ldexp,
    nan_to_num as nan_to_num,
    nextafter as nextafter,
)
from autotape.ops.elementwise.numerics import check_numerics as check_numerics
from autotape.ops.elementwise.rounding import (
    ceil as ceil,
    floor as floor,
    modf as modf,
    rint as rint,
    round as round,
    trunc as trunc,
)
from autotape.ops.elementwise.selection import (
    clip as clip,
    fmax as fmax,
    fmin as fmin,
    heaviside as heaviside,
    maximum as maximum,
    minimum as minimum,
    select as select,
)
from autotape.ops.elementwise.trigonometric import (
    acos as acos,
    acosh as acosh,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    cos as cos,
    cosh as cosh,
    deg2rad as deg2rad,
    hypot as hypot,
    rad2deg as rad2deg,
    sin as sin,
    sinh as sinh,
    tan as tan,
    tanh as tanh,
)
from autotape.ops.exports import admit_mutables as _admit_mutables
from autotape.ops.indexing.taking import (
    choose as choose,
    compress as compress,
    take as take,
    take_along_axis as take_along_axis,
)
from autotape.ops.linalg.einsum import einsum as einsum
from autotape.ops.linalg.matmul import matmul as matmul
from autotape.ops.linalg.tensor_products import (
    cross as cross,
    dot as dot,
    inner as inner,
    kron as kron,
    matvec as matvec,
    outer as outer,
    tensordot as tensordot,
    vdot as vdot,
    vecdot as vecdot,
    vecmat as vecmat,
)
from autotape.ops.promotion import result_type as result_type
from autotape.ops.reductions.basic import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    ptp as ptp,
    sum as sum,
)
from autotape.ops.reductions.covariance import average as average, corrcoef as corrcoef, cov as cov
from autotape.ops.reductions.cumulative import (
    cumprod as cumprod,
    cumsum as cumsum,
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    vander as vander,
)
from autotape.ops.reductions.moments import std as std, var as var
from autotape.ops.reductions.nan_reductions import (
    nanargmax as nanargmax,
    nanargmin as nanargmin,
    nancumprod as nancumprod,
    nancumsum as nancumsum,
    nanmax as nanmax,
    nanmean as nanmean,
    nanmin as nanmin,
    nanprod as nanprod,
    nanstd as nanstd,
    nansum as nansum,
    nanvar as nanvar,
)
from autotape.ops.reductions.running_extremes import (
    cummax as cummax,
    cummin as cummin,
    logcumsumexp as logcumsumexp,
)
from autotape.ops.reductions.segments import (
    bincount as bincount,
    segment_max as segment_max,
    segment_mean as segment_mean,
    segment_min as segment_min,
    segment_sum as segment_sum,
)
from autotape.ops.shaping.creation import (
    array as array,
    copy as copy,
    full as full,
    full_like as full_like,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
from autotape.ops.shaping.diagonals import (
    diag as diag,
    diagflat as diagflat,
    diagonal as diagonal,
    trace as trace,
    tril as tril,
    triu as triu,
)
from autotape.ops.shaping.joining import concat as concat, stack as stack
from autotape.ops.shaping.padding import pad as pad
from autotape.ops.shaping.ranges import (
    arange as arange,
    eye as eye,
    identity as identity,
    meshgrid as meshgrid,
    tril_indices as tril_indices,
    triu_indices as triu_indices,
)
from autotape.ops.shaping.rearranging import (
    delete as delete,
    flip as flip,
    fliplr as fliplr,
    flipud as flipud,
    insert as insert,
    repeat as repeat,
    roll as roll,
    rot90 as rot90,
    tile as tile,
)
from autotape.ops.shaping.shapes import (
    atleast_1d as atleast_1d,
    atleast_2d as atleast_2d,
    atleast_3d as atleast_3d,
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    broadcast_to as broadcast_to,
    expand_dims as expand_dims,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    ndim as ndim,
    permute_dims as permute_dims,
    ravel as ravel,
    reshape as reshape,
    shape as shape,
    size as size,
    squeeze as squeeze,
    swapaxes as swapaxes,
)
from autotape.ops.shaping.spacing import (
    geomspace as geomspace,
    linspace as linspace,
    logspace as logspace,
)
from autotape.ops.shaping.stacking import (
    append as append,
    array_split as array_split,
    block as block,
    column_stack as column_stack,
    dsplit as dsplit,
    dstack as dstack,
    hsplit as hsplit,
    hstack as hstack,
    split as split,
    unstack as unstack,
    vsplit as vsplit,
    vstack as vstack,
)
from autotape.ops.signal.correlation import convolve as convolve, correlate as correlate
from autotape.ops.signal.differences import (
    diff as diff,
    ediff1d as ediff1d,
    gradient as gradient,
    trapezoid as trapezoid,
)
from autotape.ops.signal.interpolation import interp as interp
from autotape.ops.sorting.quantiles import (
    median as median,
    nanmedian as nanmedian,
    nanpercentile as nanpercentile,
    nanquantile as nanquantile,
    percentile as percentile,
    quantile as quantile,
)
from autotape.ops.sorting.searching import (
    argwhere as argwhere,
    digitize as digitize,
    flatnonzero as flatnonzero,
    nonzero as nonzero,
    searchsorted as searchsorted,
    where as where,
)
from autotape.ops.sorting.sets import (
    isin as isin,
    unique as unique,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from autotape.ops.sorting.sorts import (
    argpartition as argpartition,
    argsort as argsort,
    partition as partition,
    sort as sort,
    top_k as top_k,
)
from autotape.ops.special.bessel import i0 as i0
from autotape.ops.special.removable import sinc as sinc
from autotape.parallel.device import ParallelDevice as ParallelDevice
from autotape.runtime.control import execution_mode as execution_mode, stats as stats, sync as sync
from autotape.runtime.host_op import define_host_op as define_host_op
from autotape.runtime.tensor import Tensor as Tensor
from autotape.runtime.tensor_spec import TensorSpec as TensorSpec
from autotape.runtime.user_op import define_op as define_op
from autotape.runtime.variable import Variable as Variable
from autotape.tape import GradientTape as GradientTape, Tape as Tape
from autotape.transforms.control_flow.cond import cond as cond
from autotape.transforms.control_flow.scan import scan as scan
from autotape.transforms.control_flow.while_loop import while_loop as while_loop
from autotape.transforms.custom.gradient import custom_gradient as custom_gradient
from autotape.transforms.functional import (
    grad as grad,
    hessian as hessian,
    hvp as hvp,
    jacobian as jacobian,
    jvp as jvp,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from autotape.transforms.sparsity.functions import (
    sparse_hessian as sparse_hessian,
    sparse_jacobian as sparse_jacobian,
)
from autotape.transforms.tracing.checkpoint import checkpoint as checkpoint
from autotape.transforms.tracing.function import function as function
from autotape.transforms.vmap import vmap as vmap

# NumPy's spellings, and other aliases.
absolute = abs
amax = max
amin = min
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
around = round
bitwise_not = bitwise_invert
concatenate = concat
conjugate = conj
degrees = rad2deg
empty = zeros
empty_like = zeros_like
fix = trunc
invert = bitwise_invert
left_shift = bitwise_left_shift
mod = remainder
power = pow
radians = deg2rad
right_shift = bitwise_right_shift
transpose = permute_dims
true_divide = divide

_admit_mutables(globals())

# These look ops up by name, so they come last. They give every Tensor NumPy's protocols, and give
# the transforms the arrays that they pass in place of NumPy's own.
from autotape import numpy as _numpy, scipy as _scipy  # noqa: E402, F401

# Importing from a subpackage binds its name here too.
_INTERNAL = """
backends core debug gradients interface ir libraries models numpy ops parallel runtime scalars
scipy support tape transforms
""".split()
__all__ = [name for name in dir() if not name.startswith("_") and name not in _INTERNAL]

_public_paths.assign_public_paths(globals())
_old_pickles.install()


# These load when they are first used. `import *` leaves them out, since they would hide Python's.
_ON_DEMAND = ["cmath", "math"]


def __getattr__(name: str) -> _Any:
    if name in _ON_DEMAND:
        return _importlib.import_module(f"autotape.{name}")
    raise AttributeError(f"module 'autotape' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__ + _ON_DEMAND + [name for name in globals() if name.startswith("__")]
