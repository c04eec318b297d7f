import numpy as np
import pytest

import autotape as at
import autotape.scipy as sp
from tests.scipy.against_scipy import recorded
from tests.scipy.same_call import check, check_slope, noise

X = noise(3, 4)
PERIODIC = {"diff": 0, "tilbert": 1, "itilbert": 1, "shift": 1}
PERIODIC |= dict.fromkeys(["cs_diff", "sc_diff", "ss_diff", "cc_diff"], 2)


def test_transforms_to_second_order():
    check(lambda sp, x: sp.fft.irfft(sp.fft.fftshift(sp.fft.rfft(x, workers=1))), X)


def test_fftpack_does_not_normalise_inverse_cosines():
    check_slope(lambda sp, x: [sp.fftpack.idct(x), sp.fft.idct(x)], X)


@pytest.mark.parametrize("n", [None, 3, 5])
def test_packed_real_transforms(n):
    check_slope(lambda sp, x: [sp.fftpack.rfft(x, n), sp.fftpack.irfft(x, n)], X)


@pytest.mark.parametrize("name", PERIODIC)
@pytest.mark.parametrize("length", [5, 6])
def test_periodic_operators_by_all_their_arguments(name, length):
    def call(sp, x, p):
        return getattr(sp.fftpack, name)(x, *p[: PERIODIC[name]], period=p[2])

    check_slope(call, noise(length), np.array([0.4, -0.7, 5.0]))


def test_orders_and_hilbert_transforms():
    def call(sp, x):
        pack = sp.fftpack
        return [pack.hilbert(x), pack.ihilbert(x), *(pack.diff(x, k) for k in (-1, 0, 2, 3))]

    check_slope(call, noise(6) + 1j * noise(6, seed=1))


def test_frequencies_by_the_spacing():
    def call(sp, d):
        return [sp.fft.fftfreq(4, d), sp.fft.rfftfreq(4, d), sp.fftpack.rfftfreq(4, d)]

    check_slope(call, np.array(0.3))


def test_hankel_transforms():
    check(lambda sp, x: [f(x, 0.3, 0.5, 0.1, 0.2) for f in (sp.fft.fht, sp.fft.ifht)], X)
    with pytest.raises(at.errors.UnimplementedError, match="recorded dln"):
        recorded(lambda dln: sp.fft.fht(X, dln, 0.5), 0.3)
