import numpy as np
import pytest

from tests.scipy.same_call import check, check_formula, check_slope, noise

A = np.array([2.0, -0.6, 0.3])


@pytest.mark.parametrize(("zeros", "poles", "length"), [(2, 3, 6), (4, 1, 6), (5, 2, 2), (1, 1, 3)])
def test_lfilter_with_a_state(zeros, poles, length):
    def call(sp, b, a, x, zi):
        return sp.signal.lfilter(b, a, x, 0), sp.signal.lfilter(b, a, x, 0, zi)

    arrays = noise(zeros), A[:poles], noise(length, 2), noise(max(zeros, poles) - 1, 2)
    (check if zeros == 2 else check_slope)(call, *arrays)
    check_formula(call, *arrays)


def test_complex_lfilter():
    check_slope(lambda sp, a, x: sp.signal.lfilter([1.0], a, x), A + 0.2j, noise(5))


@pytest.mark.parametrize("mode", ["interp", "mirror", "constant", "nearest", "wrap"])
@pytest.mark.parametrize(("window", "deriv"), [(5, 0), (4, 2)])
def test_savgol_filter(mode, window, deriv):
    def call(sp, x, p):
        return sp.signal.savgol_filter(x, window, 2, deriv, p[0], 0, mode, p[1])

    check_slope(call, noise(7, 2), np.array([0.8, 0.3]))
    if mode == "interp":
        check(call, noise(7, 2), np.array([0.8, 0.3]))


SECTIONS = np.array([[0.3, 0.2, 0.1, -0.5, 0.2], [1.0, -0.4, 0.3, 0.3, 0.1]])


def sos(rows):
    return np.concatenate([rows[:, :3], np.ones((2, 1)), rows[:, 3:]], 1)


@pytest.mark.parametrize("padtype", ["odd", "even", "constant", None])
def test_filtering_both_ways(padtype):
    def call(sp, b, a, rows, x):
        return (
            sp.signal.filtfilt(b, a, x, 0, padtype),
            sp.signal.sosfiltfilt(sos(rows), x, 0, padtype, 4),
            sp.signal.sosfiltfilt(sos(SECTIONS * [1, 1, 0, 1, 0]), x, 0, padtype),
        )

    check_slope(call, noise(2), A, SECTIONS, noise(12, 2))
    check_formula(call, noise(2), A, SECTIONS, noise(12, 2))


def test_sections_with_a_state():
    def call(sp, rows, x, zi):
        return sp.signal.sosfilt(sos(rows), x, 0, zi), sp.signal.lfilter_zi(rows[0], A)

    check_slope(call, SECTIONS, noise(5, 3), noise(2, 2, 3))
    check_formula(call, SECTIONS, noise(5, 3), noise(2, 2, 3))
