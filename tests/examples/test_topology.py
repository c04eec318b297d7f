import re

import matplotlib.image
import numpy as np

import autotape as at


def test_the_gradient_matches_a_difference_and_the_beam_stiffens(load_example, tmp_path, capsys):
    example = load_example("topology")
    beam = example.Beam(4, 12)
    design, direction = np.random.default_rng(0).uniform(0.2, 0.8, (2, 48))
    ends = [beam.compliance(design + step * direction) for step in (1e-5, -1e-5)]
    slope = at.grad(beam.compliance)(design) @ direction
    np.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-5, rtol=1e-5)
    # Only the three rigid motions cost no energy.
    assert np.linalg.matrix_rank(example.element_stiffness()) == 5

    example.main(["--height", "12", "--iterations", "15", "--output", str(tmp_path / "beam.png")])
    first, last = map(float, re.findall(r"(\S+) at", capsys.readouterr().out))
    assert last < first / 2 and matplotlib.image.imread(tmp_path / "beam.png").std() > 0
