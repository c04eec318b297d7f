import functools

import numpy as np
import scipy.linalg
import scipy.special

from autotape.ops.linalg import matrix_functions
from autotape.ops.linalg.banded import banded_solve
from autotape.ops.linalg.linear_maps import linear_map
from autotape.ops.linalg.lu import packed_lu
from autotape.ops.special import tabulated
from autotape.ops.special.bessel_families import bessel
from autotape.ops.special.complex_error_function import complex_erf
from autotape.ops.special.exponential_integrals import exponential_integral
from autotape.ops.special.rounded_once import round_exactly, rounded_once
from autotape.scipy._scientific.sliding import Sliding
from tests.ops.record import Record, Sample as S, complex_uniform, uniform

A, Z = uniform(2, 2) / 2 + np.diag([3, 5]), complex_uniform(2, 2) / 2 + np.diag([3, 5])
BAND = uniform(3, 3) / 2 + np.array([[0], [4], [0]])


def record(name, ops, function, reference, samples, **options):
    return Record(
        f"scipy.{name}", ops, reference, samples, function, narrow_dtypes=("float32",), **options
    )


RECORDS = [
    record(
        "solve_sylvester",
        "Sylvester",
        matrix_functions.sylvester,
        scipy.linalg.solve_sylvester,
        [S(A, uniform(1, 1, low=1), uniform(2, 1))],
    ),
    record(
        "sqrtm",
        "Sqrtm",
        functools.partial(matrix_functions.square_root, as_complex=False),
        scipy.linalg.sqrtm,
        [S(A), S(Z)],
    ),
    record(
        "logm",
        "Logm",
        functools.partial(matrix_functions.logarithm, as_complex=False),
        scipy.linalg.logm,
        [S(A)],
    ),
    record(
        "polar",
        "PolarFactor",
        matrix_functions.polar_factor,
        lambda x: scipy.linalg.polar(x)[0],
        [S(A)],
    ),
    record(
        "complex_erf",
        "ComplexErf",
        functools.partial(complex_erf, name="erfc"),
        scipy.special.erfc,
        [S(uniform(2)), S(complex_uniform(2))],
    ),
    record(
        "fsum",
        "RoundedOnce",
        lambda x: rounded_once("fsum", x[0], x[1]),
        np.sum,
        [S(uniform(2))],
    ),
    record(
        "round_exactly",
        "RoundExactly",
        lambda x: round_exactly(x * 1.0, digits=2),
        lambda x: np.round(x, 2),
        [S(uniform(2))],
        differentiable=False,
    ),
    record(
        "exp1",
        "ExponentialIntegral",
        functools.partial(exponential_integral, name="exp1"),
        scipy.special.exp1,
        [S(uniform(2, low=0.5))],
    ),
    record(
        "correlate",
        "LinearMap",
        functools.partial(linear_map, by=Sliding()),
        np.correlate,
        [S(uniform(4), uniform(2))],
    ),
    record("lu_factor", "Lu RowOrder", packed_lu, scipy.linalg.lu_factor, [S(A[::-1].copy())]),
    record(
        "solve_banded",
        "SolveBanded",
        functools.partial(banded_solve, upper=1, transposed=False),
        functools.partial(scipy.linalg.solve_banded, (1, 1)),
        [S(BAND, uniform(3, 1))],
    ),
    record(
        "wrightomega",
        "Tabulated",
        functools.partial(tabulated.value, "wrightomega"),
        scipy.special.wrightomega,
        [S(uniform(2))],
    ),
    record(
        "jv",
        "Bessel",
        functools.partial(bessel, 2.0, name="jv"),
        functools.partial(scipy.special.jv, 2.0),
        [S(uniform(3))],
    ),
]
