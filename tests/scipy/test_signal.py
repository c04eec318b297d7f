import itertools

import pytest
import scipy.signal

from autotape.scipy import signal
from tests.ops.record import complex_uniform, uniform
from tests.scipy.against_scipy import assert_close, check, recorded

MODES = ("full", "same", "valid")
IMAGE, WINDOW = uniform(4, 5), uniform(2, 3)
Z, W = complex_uniform(4, 5), complex_uniform(2, 3)


def both(name, **options):
    return [
        lambda *xs, module=module: getattr(module, name)(*xs, **options)
        for module in (signal, scipy.signal)
    ]


@pytest.mark.parametrize(
    ("name", "a", "b", "options"),
    [
        ("convolve", uniform(3), uniform(6), {"mode": "same"}),
        ("convolve", uniform(3, 2, 3), uniform(2, 2, 2), {}),
        ("correlate", W, Z, {"mode": "valid"}),
        ("fftconvolve", IMAGE, WINDOW, {"mode": "same"}),
        ("convolve2d", IMAGE, WINDOW, {"mode": "same", "boundary": "symm"}),
    ],
)
def test_derivatives(name, a, b, options):
    check(*both(name, **options), a, b)


def test_the_fill_value_has_a_derivative():
    def of(module):
        return lambda fill: module.correlate2d(IMAGE, WINDOW, "same", fillvalue=fill)

    check(of(signal), of(scipy.signal), uniform(1))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "a", "b", "options"),
    [
        ("convolve", Z, W, {"method": "direct"}),
        ("correlate", Z, W, {"method": "direct"}),
        ("convolve", IMAGE, WINDOW, {"method": "fft"}),
        ("oaconvolve", Z[:, :3], W[:1], {"axes": 1}),
        ("convolve2d", Z, W, {"boundary": "wrap"}),
        ("correlate2d", Z, W, {"fillvalue": 2}),
    ],
)
def test_values_in_both_orders(name, a, b, options, mode):
    ours, theirs = both(name, mode=mode, **options)
    for pair in itertools.permutations([a, b]):
        assert_close(recorded(ours, *pair), theirs(*pair), 1e-12)


@pytest.mark.parametrize(
    ("name", "b", "options"),
    [
        ("convolve", uniform(3), {}),
        ("convolve", uniform(5, 2), {"mode": "valid"}),
        ("correlate", WINDOW, {"method": "quick"}),
        ("fftconvolve", WINDOW, {"axes": 0}),
        ("convolve2d", WINDOW, {"boundary": "edge"}),
    ],
)
def test_errors_are_scipys(name, b, options):
    ours, theirs = both(name, **options)
    with pytest.raises(ValueError) as expected:
        theirs(IMAGE, b)
    with pytest.raises(ValueError) as actual:
        recorded(ours, IMAGE, b)
    assert str(actual.value) == str(expected.value)
