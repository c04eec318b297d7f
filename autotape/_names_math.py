"""Top-level names."""

from autotape.ops.comparison import (
    bitwise_left_shift as bitwise_left_shift,
    bitwise_right_shift as bitwise_right_shift,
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
from autotape.ops.rounding import modf as modf, rint as rint, round as round, trunc as trunc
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
