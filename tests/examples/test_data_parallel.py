import os
import pathlib
import re
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("option", "layout"),
    [("--devices=4", "Devices: 4, processes: 1"), ("--processes=2", "Devices: 2, processes: 2")],
)
def test_reaches_95_percent_on_held_out_images(option, layout):
    command = [sys.executable, ROOT / "examples" / "data_parallel.py", option, "--epochs=10"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            output, _ = process.communicate(timeout=180)
        finally:
            process.terminate()  # Unlike a kill, this lets it stop its workers.
    assert process.returncode == 0
    assert layout in output
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1]) >= 95
