import re

import matplotlib.image
import numpy as np

from tests.libraries.differences import assert_differentiates


def test_the_gradient_matches_differences_and_the_mirror_improves(load_example, tmp_path, capsys):
    example = load_example("coating")
    assert_differentiates(example.error, [60, 90, 50])
    # One quarter wave of index n turns the glass into a medium of index n * n / glass.
    index = example.TITANIA**2 / example.GLASS
    quarter = example.reflectance([500 / 4 / example.TITANIA], 500)
    np.testing.assert_allclose(quarter, ((index - 1) / (index + 1)) ** 2)

    example.main(["--layers", "5", "--iterations", "6", "--output", str(tmp_path / "mirror.png")])
    first, last = map(float, re.findall(r"(\S+) at", capsys.readouterr().out))
    assert last < 0.7 * first and matplotlib.image.imread(tmp_path / "mirror.png").std() > 0
