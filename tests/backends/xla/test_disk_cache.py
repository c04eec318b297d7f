import os
import pathlib
import subprocess
import sys

import pytest

import autotape as at

SCRIPT = """
import sys, jax, numpy as np, autotape as at
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
at.exp(1.0).item()  # JAX has now looked for a cache, and found none.
at.cache_compilations(sys.argv[1])
print(at.grad(lambda x: at.sum(at.sin(x) * x))(np.ones(5000)).numpy()[0])
print(events.count("cache_hits") > 0, events.count("cache_misses"), at.stats().interpreted_ops)
"""


def test_second_process_compiles_nothing(tmp_path):
    def run():
        return subprocess.check_output(
            [sys.executable, "-c", SCRIPT, tmp_path / "new" / "folder"],
            cwd=pathlib.Path(__file__).parents[3],
            env=os.environ | {"AUTOTAPE_EXECUTION": "compiled"},
            text=True,
        ).split()

    first, second = run(), run()
    assert first[0] == second[0] and float(first[0]) == pytest.approx(1.3817733)
    assert int(first[2]) > 0 and second[1:] == ["True", "0", "0"]


@pytest.mark.parametrize("folder", [__file__, "", None, 3])
def test_bad_folder_is_refused(folder):
    with pytest.raises(at.errors.InvalidArgumentError, match="folder that you can write to"):
        at.cache_compilations(folder)
