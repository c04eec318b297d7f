"""Top-level names."""

from autotape.gradients.declare import conj
from autotape.ops.arithmetic import (
    abs,
    cbrt as cbrt,
    divide,
    divmod as divmod,
    fabs as fabs,
    float_power as float_power,
    fmod as fmod,
    gcd as gcd,
    lcm as lcm,
    polyval as polyval,
    pow,
    remainder,
)
from autotape.ops.closeness import (
    allclose as allclose,
    array_equal as array_equal,
    isclose as isclose,
)
from autotape.ops.comparison import (
    bitwise_count as bitwise_count,
    bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_right_shift as bitwise_right_shift,
    iscomplex as iscomplex,
    isneginf as isneginf,
    isposinf as isposinf,
    isreal as isreal,
    signbit as signbit,
)
from autotape.ops.complex_parts import angle as angle, imag as imag, real as real
from autotape.ops.exponential import (
    exp2 as exp2,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    logaddexp2 as logaddexp2,
)
from autotape.ops.float_parts import (
    copysign as copysign,
    frexp as frexp,
    ldexp as ldexp,
    nan_to_num as nan_to_num,
    nextafter as nextafter,
)
from autotape.ops.rounding import modf as modf, rint as rint, round as round, trunc as trunc
from autotape.ops.selection import (
    fmax as fmax,
    fmin as fmin,
    heaviside as heaviside,
    select as select,
)
from autotape.ops.special.bessel import i0 as i0
from autotape.ops.special.removable import sinc as sinc
from autotape.ops.trigonometric import (
    acos as acos,
    acosh as acosh,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    cosh as cosh,
    deg2rad as deg2rad,
    hypot as hypot,
    rad2deg as rad2deg,
    sinh as sinh,
)

arcsin = asin
arccos = acos
arctan = atan
arcsinh = asinh
arccosh = acosh
arctanh = atanh
arctan2 = atan2
radians = deg2rad
degrees = rad2deg
around = round
fix = trunc
left_shift = bitwise_left_shift
right_shift = bitwise_right_shift
power = pow
absolute = abs
mod = remainder
true_divide = divide
conjugate = conj
invert = bitwise_invert
bitwise_not = bitwise_invert
