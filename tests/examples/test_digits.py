import pathlib
import re
import runpy

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples" / "digits.py"


def test_reaches_96_percent_on_held_out_images(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    accuracy = re.search(r"Held-out accuracy: ([\d.]+)%", capsys.readouterr().out)
    assert float(accuracy[1]) >= 96
