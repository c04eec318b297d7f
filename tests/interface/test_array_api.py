"""Demands of the array API standard that the records do not reach."""

from math import inf, nan, pi

import numpy as np
import pytest

import autotape as at

COMPLEX_LIMITS = [
    ("exp", (-inf, nan), (0, 0)),
    ("expm1", (-inf, inf), (-1, 0)),
    ("log", (nan, inf), (inf, nan)),
    ("log1p", (-inf, nan), (inf, nan)),
    ("sqrt", (inf, nan), (inf, nan)),
    ("sinh", (0, inf), (0, nan)),
    ("cosh", (inf, inf), (inf, nan)),
    ("tanh", (inf, nan), (1, 0)),
    ("acos", (0, nan), (pi / 2, nan)),
    ("asinh", (nan, 0), (nan, 0)),
    ("acosh", (3, -inf), (inf, -pi / 2)),
    ("atanh", (nan, 3), (nan, nan)),
]


@pytest.mark.parametrize(("name", "x", "expected"), COMPLEX_LIMITS)
def test_complex_functions_at_infinity_and_nan(name, x, expected):
    out = getattr(at, name)(at.asarray([complex(*x)])).item()
    np.testing.assert_allclose((out.real, out.imag), expected, rtol=1e-6)


def test_linspace_keeps_whole_numbers_whole():
    for stop in (10, at.asarray(10.0)):
        np.testing.assert_array_equal(at.linspace(0, stop, 11), np.arange(11))


def test_where_needs_both_branches_or_neither():
    with pytest.raises(at.errors.InvalidArgumentError, match="Pass both"):
        at.where([True], 1.0)


def test_dlpack_serves_a_consumer_of_a_version_before_1():
    assert '"dltensor"' in repr(at.ones(2).__dlpack__(max_version=(0, 0)))


def test_the_namespace_lists_no_internals():
    assert {"sin", "linalg", "__array_api_version__"} <= set(dir(at))
    assert not {"ops", "runtime", "_methods"} & set(dir(at))
