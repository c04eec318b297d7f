import re

import matplotlib.image
import numpy as np

import autotape as at


def test_the_gradient_matches_a_difference_and_the_misfit_falls(load_example, tmp_path, capsys):
    example = load_example("seismic")
    observed = example.seismograms(example.true_speed())
    speed = np.full(example.SIZE**2, example.BACKGROUND)
    direction = np.random.default_rng(0).normal(size=speed.shape)
    ends = [example.misfit(speed + step * direction, observed) for step in (1e-6, -1e-6)]
    slope = at.grad(example.misfit)(speed, observed) @ direction
    np.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-6, rtol=1e-5)

    example.main(["--iterations", "4", "--output", str(tmp_path / "found.png")])
    first, last = map(float, re.findall(r"(\S+) at", capsys.readouterr().out))
    assert last < first / 3 and matplotlib.image.imread(tmp_path / "found.png").std() > 0


def test_a_finer_grid_has_its_gradient_under_a_memory_limit(load_example):
    example = load_example("seismic")
    observed = example.seismograms(example.true_speed(2))
    speed = np.full((2 * example.SIZE) ** 2, example.BACKGROUND)
    ends = [example.misfit(speed + step, observed) for step in (1e-6, -1e-6)]
    gradient = at.grad(example.misfit, memory_limit=4e7)(speed, observed)  # It saves 190 MiB.
    np.testing.assert_allclose(gradient.sum(), (ends[0] - ends[1]) / 2e-6, rtol=1e-5)
