"""Tape-based automatic differentiation on JAX kernels. The names here are the public ones."""

from autotape import (
    errors as errors,
    fft as fft,
    linalg as linalg,
    nn as nn,
    random as random,
    special as special,
    testing as testing,
)
from autotape._names_arrays import *  # noqa: F403
from autotape._names_math import *  # noqa: F403
from autotape._names_products import *  # noqa: F403
from autotape._names_statistics import *  # noqa: F403
from autotape.gradients.declare import conj as conj
from autotape.gradients.forward import ForwardAccumulator as ForwardAccumulator
from autotape.gradients.lift import lift as lift
from autotape.gradients.registry import (
    ForwardOperation as ForwardOperation,
    GradientRegistry as GradientRegistry,
    default_registry as default_registry,
)
from autotape.gradients.tape import GradientTape as GradientTape, Tape as Tape
from autotape.ops import methods as _methods  # noqa: F401
from autotape.ops.arithmetic import (
    abs as abs,
    add as add,
    ceil as ceil,
    divide as divide,
    floor as floor,
    floor_divide as floor_divide,
    multiply as multiply,
    negative as negative,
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
from autotape.ops.casts import (
    asarray as asarray,
    astype as astype,
    identity_n as identity_n,
    stop_gradient as stop_gradient,
)
from autotape.ops.comparison import (
    bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    equal as equal,
    greater as greater,
    greater_equal as greater_equal,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    not_equal as not_equal,
)
from autotape.ops.creation import (
    full as full,
    full_like as full_like,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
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
from autotape.ops.exponential import exp as exp, expm1 as expm1, log as log, log1p as log1p
from autotape.ops.joining import concat as concat, stack as stack
from autotape.ops.matmul import matmul as matmul
from autotape.ops.moments import std as std, var as var
from autotape.ops.reductions import (
    all as all,
    any as any,
    argmax as argmax,
    argmin as argmin,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    sum as sum,
)
from autotape.ops.selection import (
    clip as clip,
    maximum as maximum,
    minimum as minimum,
    where as where,
)
from autotape.ops.shapes import (
    broadcast_to as broadcast_to,
    expand_dims as expand_dims,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    permute_dims as permute_dims,
    ravel as ravel,
    reshape as reshape,
    squeeze as squeeze,
    swapaxes as swapaxes,
)
from autotape.ops.trigonometric import cos as cos, sin as sin, tan as tan, tanh as tanh
from autotape.runtime.control import execution_mode as execution_mode, stats as stats, sync as sync
from autotape.runtime.dispatch import define_op as define_op
from autotape.runtime.host_op import define_host_op as define_host_op
from autotape.runtime.tensor import Tensor as Tensor
from autotape.runtime.tensor_spec import TensorSpec as TensorSpec
from autotape.runtime.variable import Variable as Variable
from autotape.transforms.checkpoint import checkpoint as checkpoint
from autotape.transforms.control_flow.cond import cond as cond
from autotape.transforms.control_flow.scan import scan as scan
from autotape.transforms.control_flow.while_loop import while_loop as while_loop
from autotape.transforms.custom_gradient import custom_gradient as custom_gradient
from autotape.transforms.function import function as function
from autotape.transforms.functional import (
    grad as grad,
    hessian as hessian,
    hvp as hvp,
    jacobian as jacobian,
    jvp as jvp,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from autotape.transforms.optimizer import Optimizer as Optimizer
from autotape.transforms.vmap import vmap as vmap
