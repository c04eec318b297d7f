import numpy as np

import autotape as at
from tests.ops.record import Record, Sample, binary, complex_uniform, unary, uniform


def safe_log(x):
    with at.Tape(nan_safe=True) as tape:
        tape.watch(x)
        y = at.log(x)
    return tape.gradient(y, x)


def slope_of_abs(x):
    return at.grad(lambda x: at.sum(at.abs(x)))(x)


def curvature_of_abs(x):
    slope = at.grad(lambda x: at.sum(at.abs(x) ** 2) / 2)
    return at.grad(lambda x: at.sum(slope(x)))(x)


RECORDS = [
    binary("add", "Add", np.add),
    binary("subtract", "Sub", np.subtract),
    binary("multiply", "Mul", np.multiply),
    binary("divide", "Div", np.divide, low=0.5),
    binary("floor_divide", "FloorDiv", np.floor_divide, complex=False, differentiable=False),
    binary("remainder", "Mod", np.remainder, low=0.5, complex=False),
    binary("pow", "Pow", np.power, low=0.5),
    Record(
        "pow(integer exponent)",
        "IntegerPow",
        np.power,
        [Sample(uniform(2, 3), n) for n in (2, 3, 4, 5, 0)] + [Sample(complex_uniform(2, 3), 3)],
        function=at.pow,
    ),
    unary("negative", "Neg", np.negative),
    unary("positive", "Pos", np.positive),
    unary("reciprocal", "Reciprocal", np.reciprocal, low=0.5),
    unary("square", "Square", np.square),
    unary("sqrt", "Sqrt", np.sqrt, low=0.5),
    unary("rsqrt", "Rsqrt", lambda x: 1 / np.sqrt(x), low=0.5),
    unary("abs", "Abs", np.abs),
    unary("sign", "Sign", np.sign),
    unary("conj", "Conj", np.conj),
    unary("floor", "Floor", np.floor, complex=False, differentiable=False),
    unary("ceil", "Ceil", np.ceil, complex=False, differentiable=False),
    unary("a nan_safe gradient", "MaskUnreached", np.reciprocal, 0.5, 2, False, function=safe_log),
    unary("the slope of abs", "Kink", np.sign, complex=False, function=slope_of_abs),
    unary("curvature", "NoCurvature", np.ones_like, complex=False, function=curvature_of_abs),
    binary("divmod", "", np.divmod, low=0.5, complex=False),
    binary("fmod", "Fmod", np.fmod, complex=False),
    binary("float_power", "", np.float_power, low=0.5),
    unary("cbrt", "Cbrt", np.cbrt, low=-3.0, high=-0.5, complex=False),
    unary("fabs", "", np.fabs, complex=False),
    Record("gcd", "Gcd", np.gcd, [Sample(np.array([12, -9, 0]), 6)], differentiable=False),
    Record("lcm", "Lcm", np.lcm, [Sample(np.array([12, -9, 0]), 6)], differentiable=False),
    Record(
        "polyval",
        "",
        np.polyval,
        [
            Sample(uniform(3), uniform(2, 3)),
            Sample(uniform(1), uniform(0, 3)),
            Sample(complex_uniform(3), uniform()),
        ],
    ),
]
