import re

import matplotlib.image
import numpy as np
import scipy.optimize


def oscillation(t, amplitude, decay, frequency, phase):
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


def test_matches_a_fit_by_finite_differences(load_example, tmp_path, capsys):
    example = load_example("curve_fit")
    example.main(["--output", str(tmp_path / "fit.png")])
    printed = np.array(re.findall(r"= (\S+) ± (\S+)", capsys.readouterr().out), float)
    values, covariance = scipy.optimize.curve_fit(
        oscillation, *example.measurements(), example.TRUE_PARAMETERS
    )
    np.testing.assert_allclose(printed.T, [values, np.sqrt(np.diag(covariance))], atol=2e-5)
    assert matplotlib.image.imread(tmp_path / "fit.png").std() > 0
