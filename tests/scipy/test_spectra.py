import numpy as np
import pytest

from tests.scipy.same_call import check_formula, check_slope, noise

CALLS = """
signal.freqz(x[:3, 0], x[3:5, 1], 5, fs=p)
signal.freqz(x[:3, :, None], 2, 4, True)
signal.freqz(x[:3, 0], worN=x[:, 1] * p, fs=3)
signal.freqz(x[:3, 0], worN=4, include_nyquist=True)
signal.hilbert(x, axis=0)
signal.hilbert(x.T, 6)
signal.detrend(x, 0, bp=[1, 5])
signal.detrend(x, 0, "constant")
signal.welch(x, p, nperseg=4, axis=0)
signal.welch(x.T, p, x[:5, 0], noverlap=3, nfft=7, detrend="linear", scaling="spectrum")
signal.welch(x[:, 0] + 1j * x[:, 1], nperseg=5, return_onesided=False, detrend=False)
signal.periodogram(x, p, axis=0)
signal.periodogram(x.T, p, "hann", 6)
signal.periodogram(x.T, nfft=12)
""".strip().splitlines()


@pytest.mark.parametrize("text", CALLS)
def test_values_and_slopes_are_scipys(text):
    def call(sp, x, p):
        return eval(text, {"signal": sp.signal, "x": x, "p": p[0]})

    check_slope(call, noise(9, 2), np.array([1.7]))
    check_formula(call, noise(9, 2), np.array([1.7]))
